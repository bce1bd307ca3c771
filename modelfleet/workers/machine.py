"""A whole fleet on one machine: the store, every role and the HTTP front, under one supervisor."""

import asyncio
import fcntl
import gc
import math
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import httpx
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from modelfleet.adapters import check_adapters
from modelfleet.config.settings import Settings, read_settings
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.store import membership
from modelfleet.store.connection import Store, embedded_socket
from modelfleet.store.secret_files import SecretFiles
from modelfleet.store.secrets import Holder, Secrets
from modelfleet.workers import embedded, roles
from modelfleet.workers.supervisor import Child, Supervisor, run_apart

_ROLES: tuple[Holder, ...] = ("route", "host", "cloud", "vet")
_LOCK_WAIT = 2  # the processes of a fleet that was just killed take a moment to go
_GRACE = 30


def run_machine(
    site: Site, *, serve: Callable[[], object], host: str, port: int, say: Callable[[str], None], ready: str
) -> None:
    """Block until asked to stop, then drain. Says `ready` once the fleet takes jobs."""
    settings = read_settings(site.config)
    check_adapters(settings)
    with _sole_use(site) as lock:
        _require_free(host, port)
        run_apart(partial(_prepare, site))  # so that no role inherits another's keys
        store = None if site.redis else embedded.embedded_command(site)
        gc.freeze()  # the children then share the imported code's pages for good
        supervisor = Supervisor(say)
        try:
            if store:
                supervisor.add(Child("store", partial(_become, store, lock), _withheld(settings, "store")))
                _await_store(site, supervisor)
            for role in _ROLES:
                run, heartbeat = partial(roles.run, site, role), site.data / f"{role}.heartbeat"
                supervisor.add(Child(role, run, _withheld(settings, role), heartbeat))
            supervisor.add(Child("serve", serve, _withheld(settings, "serve")))
            if _await_ready(supervisor, host, port):
                supervisor.say(ready)
            while not supervisor.stopping:
                supervisor.tend(1)
            supervisor.say("Finishing the attempts that have started; queued jobs are kept. Ctrl-C again stops at once")
        finally:
            # Callers on the line need the workers, and the workers' outcomes need the router.
            supervisor.stop(["serve", "vet"], grace=_GRACE)
            supervisor.stop(["host", "cloud"], grace=math.inf)  # each attempt has its own time-out
            supervisor.stop(["route"], grace=_GRACE)
            supervisor.stop(["store"], grace=_GRACE)


@contextmanager
def _sole_use(site: Site) -> Iterator[int]:
    """Every child inherits the lock, so it holds while any of them lives."""
    try:
        with suppress(FileExistsError):
            site.data.mkdir(mode=0o700, parents=True)
            (site.data / ".gitignore").write_text("*\n")  # it will hold keys, and often lies in a repository
        lock = (site.data / "up.lock").open("w")
    except OSError as error:
        raise FleetError("invalid_config", f"Cannot write to {site.data}: {error.strerror}. Pass --data") from None
    with lock:
        deadline = time.monotonic() + _LOCK_WAIT
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise FleetError("conflict", f"A fleet already runs on {site.data}. Stop it, or pass another --data")
            time.sleep(0.1)
        yield lock.fileno()


def _require_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown address"
        raise FleetError(
            "conflict", f"Cannot listen on {host}:{port}: {reason}. Pass another --port or --host"
        ) from None


def _prepare(site: Site) -> None:
    files = SecretFiles.under(site.data)

    async def holds_a_fleet() -> bool:
        async with await Store.open(site) as store:
            return await membership.check(store, files)

    used = asyncio.run(holds_a_fleet()) if site.redis else embedded.store_folder(site).exists()
    if used and not files.inventory():  # new keys would open none of its jobs
        raise FleetError(
            "conflict",
            f"The store belongs to a fleet whose keys are not in {files.path}. Pass that fleet's --data, or restore "
            "them. To start afresh, use an empty store",
        )
    Secrets.ensure(site)


def _withheld(settings: Settings, role: str) -> frozenset[str]:
    """The variables that hold other roles' keys."""
    held = [("cloud" if model.cloud else "host", model.api_key_env) for model in settings.models.values()]
    held += [("route", name) for notice in settings.notices.values() for name in (notice.secret_env, notice.broker_env)]
    held.append(("serve", "MODELFLEET_API_KEY"))
    own = {name for holder, name in held if holder == role}
    return frozenset(name for _, name in held if name and name not in own)


def _become(command: list[str], lock: int) -> None:
    os.set_inheritable(lock, True)
    os.umask(0o077)
    os.execv(command[0], command)


def _await_store(site: Site, supervisor: Supervisor) -> None:
    with redis.Redis(unix_socket_path=str(embedded_socket(site)), retry=Retry(NoBackoff(), 0)) as connection:
        while not supervisor.stopping:
            with suppress(redis.RedisError):
                connection.ping()
                return
            if not supervisor.children["store"].pid:
                log = embedded.store_folder(site) / embedded.LOG
                tail = "\n".join(log.read_text(errors="replace").splitlines()[-3:]) if log.exists() else ""
                raise FleetError("store_unavailable", f"The embedded server did not start. From {log}:\n{tail}")
            time.sleep(0.02)


def _await_ready(supervisor: Supervisor, host: str, port: int) -> bool:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = httpx.URL(scheme="http", host=host, port=port, path="/readyz")
    with httpx.Client(trust_env=False, timeout=1) as http:
        while not supervisor.stopping:
            with suppress(httpx.TransportError):
                if http.get(url).status_code == 200:
                    return True
            supervisor.tend(0.1)
    return False
