"""The `modelfleet` command."""

import ast
import difflib
import functools
import gc
import importlib
from pathlib import Path
from types import ModuleType

import click

from modelfleet.domain.errors import FleetError

_COMMANDS = Path(__file__).with_name("commands")
_SHARED = {"--config": 2, "--data": 2, "--redis": 2, "--json": 1}  # and the words that each takes up


class _Commands(click.Group):
    """Imports only the command that runs, so that start-up and `--help` stay quick."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The options that commands share may come before the command too."""
        lead = 0
        while lead < len(args) and args[lead].partition("=")[0] in _SHARED:
            lead += _SHARED.get(args[lead], 1)
        end = args.index("--") if "--" in args else len(args)
        return super().parse_args(ctx, [*args[lead:end], *args[:lead], *args[end:]])

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(path.stem.replace("_", "-") for path in _COMMANDS.glob("[!_]*.py"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (names := self.list_commands(ctx)):
            if not ctx.resilient_parsing and (close := difflib.get_close_matches(cmd_name[:100].lower(), names, n=1)):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
            return None
        module = _imported(f"modelfleet.cli.commands.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        command.help = module.__doc__
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(name)) for name in self.list_commands(ctx)])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except FleetError as error:
            raise click.ClickException(error.message) from None


@functools.cache
def _imported(name: str) -> ModuleType:
    """What an import makes lives until the exit, so the collector need not walk it, then or later."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _summary(name: str) -> str:
    source = (_COMMANDS / f"{name.replace('-', '_')}.py").read_text(encoding="utf-8")
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="modelfleet")
def main() -> None:
    """A worker fleet for model requests. Start with `modelfleet init`, then `modelfleet up`."""
