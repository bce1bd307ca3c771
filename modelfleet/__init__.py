"""A worker fleet for model requests, on Celery and Redis."""
