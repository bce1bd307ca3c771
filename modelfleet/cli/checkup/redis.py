"""Whether Redis keeps what it is given, and keeps it to itself."""

import ipaddress
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from redis.exceptions import ResponseError

from modelfleet.cli.checkup.findings import Finding, or_fine
from modelfleet.store.address import Address
from modelfleet.store.connection import UNREACHABLE, Store
from modelfleet.workers.embedded import DURABLE

_AT_STAKE = {
    "appendonly": "a restart loses accepted jobs and forgets spent money",
    "appendfsync": "a power cut loses accepted jobs and forgets spent permits",
    "maxmemory-policy": "Redis throws jobs away when it is full",
    "no-appendfsync-on-rewrite": "writes are not synced while the file is rewritten",
}


async def check_redis(store: Store) -> list[Finding]:
    try:
        info = await store.redis.info()
        config = await _config(store)
    except UNREACHABLE as error:
        raise store.unavailable(error) from None
    findings = [*_durability(config), *_condition(info), *_exposure(store.address)]
    if store.address.sentinel and not info.get("connected_slaves"):
        findings.append(Finding("redis", "fault", "The master has no replica, so no job is accepted", "Start one"))
    return or_fine("redis", findings, f"{store.address} syncs every write and evicts nothing")


async def _config(store: Store) -> dict[str, Any] | None:
    with suppress(ResponseError):  # managed servers forbid it
        return {str(name): value for name, value in (await store.redis.config_get(*DURABLE)).items()}
    return None


def _durability(config: dict[str, Any] | None) -> Iterator[Finding]:
    if config is None:
        wanted = ", ".join(f"{name} {value}" for name, value in DURABLE.items())
        yield Finding("redis", "warning", "This server does not show its settings", f"Check that it has: {wanted}")
        return
    for name, value in DURABLE.items():
        if config.get(name) != value:
            fix = f"Run `CONFIG SET {name} {value}`, and put `{name} {value}` in its config file"
            yield Finding("redis", "fault", f"{name} is {config.get(name)}: {_AT_STAKE[name]}", fix)


def _condition(info: dict[str, Any]) -> Iterator[Finding]:
    if info["role"] != "master":
        yield Finding("redis", "fault", "This server is a replica", "Point --redis at the master, or at Sentinel")
    if info.get("aof_last_write_status", "ok") != "ok":
        yield Finding("redis", "fault", "Redis cannot write to its disk", "Free space there, and read its log")
    if info.get("maxmemory") and info["used_memory"] > 0.6 * info["maxmemory"]:
        text = f"Redis has used {info['used_memory_human']} of {info['maxmemory_human']}, and intake stops at 70%"
        yield Finding("redis", "warning", text, "Raise its maxmemory, or lower `limits.retention`")


def _exposure(address: Address) -> Iterator[Finding]:
    if not address.local and not address.password:
        fix = "Set requirepass, and use redis://:PASSWORD@HOST"
        yield Finding("redis", "warning", "Whoever reaches Redis can change jobs, budgets and settings", fix)
    if not address.local and not address.secure and not all(map(_loopback, address.hosts)):
        fix = "Unless the network is private, turn TLS on and use rediss://"
        yield Finding("redis", "warning", "Its password and the jobs' metadata cross the network in the clear", fix)


def _loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
