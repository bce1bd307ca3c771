"""Check the settings, Redis, keys, workers, clocks, runtimes and prices.

Says how to fix each finding, and exits with 1 if one is a fault. It changes nothing, and calls no cloud API.
"""

import click
from rich.table import Table
from rich.text import Text

from modelfleet.cli.checkup.examine import examine
from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, print_json, printable
from modelfleet.config.site import Site

_STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}


@click.command()
@json_option
@at_site
async def command(site: Site, as_json: bool) -> None:
    findings = await examine(site)
    if as_json:
        print_json(findings)
    else:
        grid = Table.grid(padding=(0, 2))
        for _ in range(3):
            grid.add_column(overflow="fold")
        for finding in findings:
            text = f"{finding.text}\nFix: {finding.fix}" if finding.fix else finding.text
            grid.add_row(Text(finding.level, _STYLES[finding.level]), finding.area, printable(text))
        console.print(grid)
    if any(finding.level == "fault" for finding in findings):
        raise click.exceptions.Exit(1)
