"""Programs that the machine lacks, installed from conda-forge into the user's cache. Needs no root and no conda."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from modelfleet.domain.errors import FleetError


def cache_folder() -> Path:
    return platformdirs.user_cache_path("modelfleet", ensure_exists=True)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Wait until no other process is changing this part of the cache."""
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def install(program: str, spec: str) -> Path:
    """The path of `program`, from the conda-forge package that `spec` matches. Downloads only the first time."""
    prefix = cache_folder() / "programs" / program
    prefix.parent.mkdir(exist_ok=True)
    complete = prefix / ".complete"
    with exclusive(prefix):
        if not complete.exists():
            print(f"Installing {program} from conda-forge into {prefix}", file=sys.stderr, flush=True)
            shutil.rmtree(prefix, ignore_errors=True)
            # In a process of its own, because the installer leaves threads behind and our callers fork.
            if subprocess.run([sys.executable, "-Pm", __name__, spec, prefix], check=False).returncode:
                raise FleetError(
                    "install_failed", f"Could not install {program}. Check the network, or put {program} on PATH"
                )
            complete.touch()
    return prefix / "bin" / program


async def _install(spec: str, prefix: str) -> None:
    import rattler

    cache = cache_folder() / "conda"
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, cache_dir=cache / "packages", show_progress=True)


if __name__ == "__main__":
    try:
        asyncio.run(_install(*sys.argv[1:]))
    except Exception as error:  # the installer's errors share no base class
        sys.exit(str(error))
    os._exit(0)  # its threads may crash an interpreter that shuts down in order
