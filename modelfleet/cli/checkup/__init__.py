"""What `modelfleet doctor` checks. It changes nothing, and calls no cloud API."""
