"""Seeded runs of real fleets through faults."""
