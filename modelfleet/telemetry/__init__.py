"""Logs, spans and metrics, from allow-listed fields only."""
