"""A worker as Celery knows it: remote control, heartbeats and task events, on a thread beside the event loop."""

import base64
import threading
from collections.abc import Callable
from typing import Any

from celery.app.trace import setup_worker_optimizations
from celery.worker import state
from celery.worker.control import inspect_command
from kombu import Queue
from kombu.message import Message
from msgspec import json

from modelfleet.store.address import Address
from modelfleet.workers.app import Pool, configure


class Node:
    def __init__(self, address: Address, name: str, queues: Callable[[], list[str]]) -> None:
        app = configure(address)
        self.ready = False
        self._controller: Any = app.WorkController(
            hostname=name,
            pool_cls=Pool,
            concurrency=1,
            queues=[f"node.{name}"],  # Celery's own consumer needs one, and nothing is sent to it
            without_mingle=True,
            without_gossip=True,
            ready_callback=self._on_ready,
        )
        setup_worker_optimizations(app, name)
        self._thread = threading.Thread(target=self._controller.start, name="celery", daemon=True)

        @inspect_command()
        def active_queues(_: object) -> list[dict[str, Any]]:
            return [Queue(queue, routing_key=queue).as_dict(recurse=True) for queue in queues()]

    def start(self) -> None:
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def show_slots(self, slots: int) -> None:
        self._controller.pool.slots = slots

    def deliver(self, raw: bytes) -> None:
        """Run a message's task to its end, with Celery's events, signals and bookkeeping."""
        sent = json.decode(raw)
        body, properties = sent["body"], sent["properties"]
        # Decoded here, since Celery would do it twice, and slowly.
        message = Message(
            body=json.decode(base64.b64decode(body) if properties.get("body_encoding") else body),
            content_encoding="binary",
            headers=sent["headers"],
            properties=properties,
            delivery_info=properties["delivery_info"],
        )
        self._controller.consumer.strategies[sent["headers"]["task"]](message, None, _nothing, _nothing, ())

    def stop(self) -> None:
        """Blocks for up to a few seconds, while Celery tells Flower."""
        state.should_stop = 0  # type: ignore[assignment]
        self._thread.join(3)

    def _on_ready(self, _: object) -> None:
        self.ready = True


def _nothing(*_: object) -> None:
    """A message is off its queue once it is popped, so there is nothing to acknowledge."""
