"""The demo: two small real models, and a fleet that learns which prompts the smaller can take."""
