"""One job that outlasts many leases, while everything but its own worker fails around it."""

import signal
import time

from modelfleet.testing import Provider, Reply
from tests.support.fleet import Fleet, until
from tests.support.servers import Server
from tests.support.settings import one_model


def run_long_job(folder, *, seconds, lease):
    """Asserts that a local and a cloud job were each started once."""
    timeouts = f"timeouts = {{ first_token = {seconds + 60}, total = {seconds + 60} }}"
    with Provider(reply=lambda request: Reply("done", delay=seconds * (request.prompt == "long"))) as provider:
        settings = one_model(provider, route=timeouts, top=f"limits = {{ lease = {lease} }}")
        far = one_model(provider, runtime="cloud", route=timeouts).replace(".m]", ".far]").replace(".r]", ".far]")
        settings += far.replace('primary = "m"', 'primary = "far"')
        with Server(folder) as server, Fleet(settings, redis=server.url) as fleet:
            client = fleet.client()
            jobs = [client.submit(route, "long") for route in ("r", "far")]
            until(lambda: provider.active == 2)
            for role in ("host", "cloud"):
                fleet.start_worker(role)  # idle, and so ready to start it again
            server.kill()
            time.sleep(lease * 1.5)
            server.start()
            fleet.kill("route")
            for role in ("host", "cloud"):
                fleet.kill(role, signal.SIGTERM)  # a drain must go on renewing its leases
            assert [job.result(seconds + 60).text for job in jobs] == ["done", "done"]
            assert sum(request.prompt == "long" for request in provider.requests) == 2
