"""One module per command. Its docstring is its help, and `command` is its entry point."""
