"""What Celery tasks do: load, call the pure core, store."""
