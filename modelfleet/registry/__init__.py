"""Model records, health, qualification and certification."""
