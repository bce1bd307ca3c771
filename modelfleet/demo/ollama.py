"""A private Ollama server on loopback, with models from Hugging Face kept in the user's cache."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from modelfleet.domain.errors import FleetError
from modelfleet.workers.install import cache_folder, exclusive, install
from modelfleet.workers.processes import die_with_parent, free_port

SMALL = "smollm2:135m"
LARGE = "smollm2:360m"
_SOURCES = {SMALL: "HuggingFaceTB/SmolLM2-135M-Instruct", LARGE: "HuggingFaceTB/SmolLM2-360M-Instruct"}
_MODELFILE = '''FROM .
TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
'''
_START_SECONDS = 60


@dataclass(frozen=True)
class Ollama:
    url: str
    program: str
    environment: dict[str, str]

    def provide(self, model: str) -> None:
        """Download and import SMALL or LARGE, unless an earlier run has."""
        with exclusive(cache_folder() / "ollama"):
            if self._run("show", model).returncode == 0:
                return
            with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
                print(f"Downloading {_SOURCES[model]}", file=sys.stderr, flush=True)
                _download(_SOURCES[model], folder)
                print(f"Importing it into Ollama as {model}", file=sys.stderr, flush=True)
                modelfile = Path(folder, "Modelfile")
                modelfile.write_text(_MODELFILE)
                created = self._run("create", model, "--quantize", "q8_0", "--file", str(modelfile))
            if created.returncode:
                raise FleetError("install_failed", f"Ollama could not import {model}: {created.stderr[-300:]}")

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [self.program, *arguments]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, check=False)


@contextmanager
def ollama_server(log: Path, **settings: str) -> Iterator[Ollama]:
    """`settings` are Ollama's own variables, such as OLLAMA_NUM_PARALLEL."""
    program = shutil.which("ollama") or str(install("ollama", "ollama * cpu*"))
    url = f"http://127.0.0.1:{free_port()}"
    home = cache_folder() / "ollama"
    home.mkdir(exist_ok=True)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "OLLAMA_HOST": url,
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_KEEP_ALIVE": "-1",
    } | settings
    with ExitStack() as stack:
        # A server that starts deletes the files of no model, such as those that another is importing.
        with exclusive(home), log.open("ab") as output:
            server = subprocess.Popen(
                [program, "serve"],
                env=environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=die_with_parent(),
            )
            stack.enter_context(server)
            stack.callback(server.terminate)
            _await_answer(url, server, log)
        yield Ollama(url, program, environment)


def _await_answer(url: str, server: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(trust_env=False) as http:
        while server.poll() is None and time.monotonic() < deadline:
            try:
                http.get(f"{url}/api/version")
                return
            except httpx.TransportError:
                time.sleep(0.1)
    raise FleetError("install_failed", f"Ollama did not start:\n{log.read_text(errors='replace')[-600:]}")


def _download(source: str, folder: str) -> None:
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise FleetError("install_failed", "The demo needs an extra: pip install huggingface_hub") from None
    try:
        snapshot_download(
            source, local_dir=folder, allow_patterns=["model.safetensors", "config.json", "*token*.json", "generation*"]
        )
    except Exception as error:  # the hub's errors and its HTTP library's share no base class
        raise FleetError("install_failed", f"Could not download {source}: {error}") from None
