"""Frozen values and errors shared by every layer."""
