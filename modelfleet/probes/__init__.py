"""Evidence about a host and its runtimes."""
