"""What producers import."""

from modelfleet.client.asynchronous import AsyncClient
from modelfleet.client.blocking import Client, JobHandle
from modelfleet.client.job import AsyncJob

__all__ = ["AsyncClient", "AsyncJob", "Client", "JobHandle"]
