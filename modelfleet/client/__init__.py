"""What producers import."""
