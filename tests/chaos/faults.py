"""What can go wrong. Each fault returns once the harm is done and its cause is gone."""

import signal
import time
from pathlib import Path

from modelfleet.store import keys
from tests.chaos.traffic import TIMEOUT
from tests.support.waiting import until


def kill(role):
    return lambda arena: arena.fleet.kill(role)


def kill_everything(arena):
    arena.server.kill()
    arena.fleet.kill_all()
    arena.server.start()
    arena.fleet.start()


def freeze(role):
    """Past its leases: it wakes with work in hand that is now another's."""

    def fault(arena):
        arena.fleet.kill(role, signal.SIGSTOP)
        time.sleep(arena.lease * 1.5 + 0.5)
        arena.fleet.kill(role, signal.SIGCONT)

    return fault


def kill_redis(arena):
    arena.server.kill()
    time.sleep(arena.chance.uniform(0, arena.lease))
    arena.server.start()


def pause_redis(arena):
    arena.server.process.send_signal(signal.SIGSTOP)
    time.sleep(arena.lease + 1)
    arena.server.process.send_signal(signal.SIGCONT)


def starve_redis(arena):
    """Redis stays out of memory until all that it has accepted has ended."""
    client = arena.server.client
    client.config_set("maxmemory", 1)
    until(lambda: client.zcard(keys.DEADLINES) == 0)
    client.config_set("maxmemory", 0)


def silence_provider(arena):
    arena.to_provider.silence()
    time.sleep(TIMEOUT + 0.5)
    arena.to_provider.drop()  # those that were idle would time out in some later wave


def skew_clocks(arena):
    """From here on, a second set of workers lives an hour or a day away from the store."""
    path = f"{Path(__file__).with_name('skewed')}:{arena.fleet.env['PYTHONPATH']}"
    for role, skew in (("route", 86400), ("host", -3600), ("cloud", -3600)):
        arena.fleet.start_worker(role, env={"PYTHONPATH": path, "SKEW_SECONDS": str(skew)})
    until(lambda: sum(abs(report["clock"]) > 3000 for report in arena.reports()) == 3)


def kill_master(arena):
    arena.replicated.fail_over(signal.SIGKILL)
    arena.replicated.rejoin()


def freeze_master(arena):
    """It wakes after the failover, and for a while takes itself for the master still."""
    arena.replicated.fail_over(signal.SIGSTOP)
    arena.replicated.replica.process.send_signal(signal.SIGCONT)
    time.sleep(3)
    arena.replicated.rejoin()


DEATHS = {f"kill {role}": kill(role) for role in ("route", "host", "cloud", "vet", "serve")}
ONE_REDIS = {
    **DEATHS,
    "kill everything": kill_everything,
    **{f"freeze {role}": freeze(role) for role in ("route", "host", "cloud")},
    "kill Redis": kill_redis,
    "pause Redis": pause_redis,
    "starve Redis": starve_redis,
    "drop Redis connections": lambda arena: arena.to_redis.drop(),
    "silence Redis connections": lambda arena: arena.to_redis.silence(),
    "drop provider connections": lambda arena: arena.to_provider.drop(),
    "silence provider connections": silence_provider,
}
SENTINEL = {"kill the master": kill_master, "freeze the master": freeze_master}
