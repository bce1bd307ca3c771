"""Serve a simulated model on loopback, for trials and benchmarks.

It speaks OpenAI's, Anthropic's and Ollama's formats, and answers to any model name.
"""

import contextlib
import itertools
import threading
from typing import get_args

import click

from modelfleet.domain.errors import FleetError
from modelfleet.testing import Fault, Provider, Request
from modelfleet.testing.script import FaultKind

_SECONDS = click.FloatRange(min=0)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8760, show_default=True, help="0 takes a free one.")
@click.option("--model", default="test", show_default=True, help="The name that it lists.")
@click.option("--reply", default="Hello from the test provider.", help="The answer. Each word is a token.")
@click.option("--tokens", type=click.IntRange(min=1), help="Repeat the answer's words up to this many tokens.")
@click.option("--first-token", type=_SECONDS, default=0.0, metavar="SECONDS", help="The wait for the first token.")
@click.option("--inter-token", type=_SECONDS, default=0.0, metavar="SECONDS", help="The wait between tokens.")
@click.option("--fault", type=click.Choice(get_args(FaultKind)), help="Misbehave in this way.")
@click.option("--every", type=click.IntRange(min=1), default=1, metavar="N", help="Misbehave on every Nth call only.")
@click.option("--retry-after", type=_SECONDS, metavar="SECONDS", help="The wait that an error asks for.")
def command(
    port: int,
    model: str,
    reply: str,
    tokens: int | None,
    first_token: float,
    inter_token: float,
    fault: FaultKind | None,
    every: int,
    retry_after: float | None,
) -> None:
    text = " ".join(itertools.islice(itertools.cycle(reply.split()), tokens)) if tokens else reply
    calls = itertools.count(1)

    def answer(_: Request) -> str:
        behaviour.fault = Fault(fault, retry_after=retry_after) if fault and next(calls) % every == 0 else None
        return text

    provider = Provider(port=port, record=False)
    behaviour = provider.default = provider.model(model, reply=answer, first_token=first_token, inter_token=inter_token)
    try:
        with provider, contextlib.suppress(KeyboardInterrupt):
            click.echo(f"Listening on {provider.url}")
            threading.Event().wait()
    except OSError as error:
        raise FleetError("port_in_use", f"Cannot listen on port {port}: {error.strerror}. Try --port.") from None
