"""The HTTP front and the status page."""
