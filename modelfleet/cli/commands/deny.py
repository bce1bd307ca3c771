"""Deny a challenge, or all that wait in a job or a batch. Their jobs fail."""

from modelfleet.cli.verdicts import command_for

command = command_for("denied")
