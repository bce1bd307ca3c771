"""The Celery app, each role's start-up and shutdown, and the one-machine supervisor."""
