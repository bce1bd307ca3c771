"""Real Redis servers."""

import random
import socket
import subprocess
from contextlib import contextmanager, suppress

import redis
from modelfleet.store.connection import embedded_socket

from modelfleet.workers.embedded import embedded_command
from modelfleet.workers.processes import die_with_parent
from tests.support.waiting import until

_PORTS = iter(random.SystemRandom().sample(range(20000, 32000), 12000))


def free_port():
    """From below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no free port")


def answers(connection):
    with suppress(redis.RedisError):
        return connection.ping()
    return False


def connect(site, **options):
    """A blocking client of a site's store, for a test to look inside it."""
    return redis.Redis.from_url(site.redis or f"unix://{embedded_socket(site)}", **options)


@contextmanager
def embedded_server(site):
    server = subprocess.Popen(embedded_command(site), preexec_fn=die_with_parent())
    try:
        with connect(site) as connection:
            until(lambda: answers(connection), every=0.005)
        yield server
    finally:
        server.kill()
        server.wait()
