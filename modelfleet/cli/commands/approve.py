"""Grant a challenge, or all that wait in a job or a batch.

The job is then routed again, and asks anew if its plan has changed.
"""

from modelfleet.cli.verdicts import command_for

command = command_for("granted")
