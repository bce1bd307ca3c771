"""modelfleet beside other gateways, against one pre-encoded provider on loopback."""
