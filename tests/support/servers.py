"""Real Redis servers."""

import random
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import redis

from modelfleet.store.connection import embedded_socket
from modelfleet.workers.embedded import embedded_command, server_command, server_program
from modelfleet.workers.processes import die_with_parent
from tests.support.waiting import until

PASSWORD = "a-test-password"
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
    server = subprocess.Popen(embedded_command(site), preexec_fn=die_with_parent(signal.SIGKILL))
    try:
        with connect(site) as connection:
            until(lambda: answers(connection), every=0.005)
        yield server
    finally:
        server.kill()
        server.wait()


class Server:
    """A durable server on a loopback port, with a password. Started again, it has the same port and files."""

    def __init__(self, folder, **options):
        self.folder = folder
        self.port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, retry=None, socket_timeout=10, decode_responses=True)
        self.options = {"bind": "127.0.0.1", "port": str(self.port), "requirepass": PASSWORD, "masterauth": PASSWORD}
        self.options |= {name.replace("_", "-"): str(value) for name, value in options.items()}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()

    def command(self):
        return server_command(self.folder, self.options)

    def start(self):
        self.process = subprocess.Popen(self.command(), preexec_fn=die_with_parent(signal.SIGKILL))
        until(lambda: answers(self.client), every=0.01)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Sentinel(Server):
    def __init__(self, folder, master):
        super().__init__(folder)
        self._master = master

    def command(self):
        self.folder.mkdir(exist_ok=True)
        config = self.folder / "sentinel.conf"
        config.write_text(
            f"bind 127.0.0.1\nport {self.port}\nrequirepass {PASSWORD}\nlogfile {self.folder}/log\n"
            f"sentinel monitor fleet 127.0.0.1 {self._master.port} 1\nsentinel auth-pass fleet {PASSWORD}\n"
            "sentinel down-after-milliseconds fleet 3000\nsentinel failover-timeout fleet 5000\n"
        )
        return [server_program(), config, "--sentinel"]


class Replicated:
    """A master, one replica and a Sentinel. The URL names a dead Sentinel first, which clients must pass over."""

    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        with ExitStack() as stack:
            self.master = stack.enter_context(Server(self._folder / "a", repl_diskless_sync_delay=0))
            following = {"replicaof": f"127.0.0.1 {self.master.port}", "repl_diskless_sync_delay": 0}
            self.replica = stack.enter_context(Server(self._folder / "b", **following))
            until(self.in_step)
            self.sentinel = stack.enter_context(Sentinel(self._folder / "sentinel", self.master))
            until(self._replica_known)
            self._stack = stack.pop_all()
        addresses = (f"sentinel://:{PASSWORD}@127.0.0.1:{port}" for port in (free_port(), self.sentinel.port))
        self.url = ";".join(addresses) + "/0?master=fleet"
        return self

    def __exit__(self, *_):
        self._stack.close()

    def in_step(self):
        return self.master.client.info("replication").get("slave0", {}).get("state") == "online"

    def fail_over(self, harm):
        """Send the master a signal, and wait for Sentinel to promote the replica."""
        until(self._replica_known)
        self.master.process.send_signal(harm)
        self.master, self.replica = self.replica, self.master
        until(lambda: self.sentinel.client.sentinel_master("fleet", return_responses=True)["port"] == self.master.port)

    def rejoin(self):
        """Restart the old master as a replica, which is quicker than leaving that to Sentinel."""
        self.replica.kill()
        self.replica.options["replicaof"] = f"127.0.0.1 {self.master.port}"
        self.replica.start()
        until(self.in_step)

    def _replica_known(self):
        replicas = self.sentinel.client.sentinel_slaves("fleet")
        return any(replica.get("master-link-status") == "ok" and not replica["is_sdown"] for replica in replicas)
