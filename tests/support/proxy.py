"""A loopback TCP proxy whose connections fail on request."""

import asyncio
import threading


class Proxy:
    def __init__(self, target):
        self._target = target
        self._ends = set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        listening = self._loop.create_server(self._accept, "127.0.0.1", 0)
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self.drop()
        self._loop.call_soon_threadsafe(self._loop.call_later, 0.01, self._loop.stop)
        self._thread.join()
        self._loop.close()

    def drop(self):
        """Cut every open connection."""
        self._loop.call_soon_threadsafe(lambda: [end.transport.abort() for end in list(self._ends)])

    def silence(self):
        """Every open connection swallows all that it is sent, for ever, and passes on no close. New ones work."""
        self._loop.call_soon_threadsafe(lambda: [setattr(end, "silent", True) for end in self._ends])

    def _accept(self):
        return _End(self._ends, self._connect)

    async def _connect(self, near):
        try:
            _, near.peer = await self._loop.create_connection(
                lambda: _End(self._ends, peer=near), "127.0.0.1", self._target
            )
        except OSError:
            return near.transport.abort()
        if near.transport.is_closing():
            return near.peer.transport.close()
        return near.transport.resume_reading()


class _End(asyncio.Protocol):
    def __init__(self, ends, connect=None, peer=None):
        self._ends, self._connect = ends, connect
        self.peer = peer
        self.silent = False

    def connection_made(self, transport):
        self.transport = transport
        self._ends.add(self)
        if self._connect:
            transport.pause_reading()
            self._connecting = asyncio.ensure_future(self._connect(self))

    def data_received(self, data):
        if not self.silent and not self.peer.transport.is_closing():
            self.peer.transport.write(data)

    def connection_lost(self, _error):
        self._ends.discard(self)
        if self.peer and not self.silent:
            self.peer.transport.close()
