"""From fleet.toml to validated, frozen settings."""
