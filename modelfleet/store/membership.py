"""Whether a folder's keys are those that the store's fleet uses. A worker with others would take jobs and fail them.

mf:keys   hash: `fleet`, its id, and by key's name the number of the version that routers use
"""

from modelfleet.domain.errors import FleetError
from modelfleet.store import issuing
from modelfleet.store.connection import Store, pairs
from modelfleet.store.secret_files import SecretFiles
from modelfleet.store.settings import WRITE

_KEYS = "mf:keys"
_IN_USE = ("content", "outgoing", "signing")


async def declare(store: Store, files: SecretFiles) -> None:
    """For routers. The first binds the store to its fleet, and any other fleet's is refused."""
    used = {name: files.versions(name)[0] for name in _IN_USE}
    if not (declared := await _declared(store)):
        await store.run(WRITE, "HSETNX", _KEYS, "fleet", used["content"].fleet)
        declared = await _declared(store)
    _check_fleet(store, files, declared)
    for name, version in used.items():
        if declared.get(name) != str(version.number):
            await store.run(WRITE, "HSET", _KEYS, name, version.number)


async def check(store: Store, files: SecretFiles) -> bool:
    """Raises a `conflict` for keys that do not fit. False while no router has declared any."""
    declared = await _declared(store)
    _check_fleet(store, files, declared)
    for name in _IN_USE:
        held = [version.number for version in files.versions(name) or files.versions(f"{name}.pub")]
        if held and max(held) < int(declared.get(name, 0)):
            raise FleetError(
                "conflict",
                f"{files.path} lacks version {declared[name]} of the {name!r} key, which the routers use. After a "
                "rotation, run `modelfleet keys issue ROLE FOLDER` for every role, and copy the files over",
            )
    return bool(declared)


async def check_producer(store: Store, files: SecretFiles) -> None:
    """An older content key will do, but no router could open what another fleet's has sealed."""
    _check_fleet(store, files, await _declared(store))


def _check_fleet(store: Store, files: SecretFiles, declared: dict[str, str]) -> None:
    fleets = {version.fleet for name in issuing.SHARED for version in files.versions(name)}
    if declared and fleets - {declared["fleet"]}:
        raise FleetError(
            "conflict",
            f"{files.path} holds another fleet's keys than the one at {store.address}. Check --redis, or get this "
            "machine its keys with `modelfleet keys issue` or `keys enrol`, run where that fleet's were made",
        )


async def _declared(store: Store) -> dict[str, str]:
    return {name: value.decode() for name, value in pairs(await store.call("HGETALL", _KEYS))}
