"""Pure: validators, and weighing several models' answers."""
