"""The test provider's server."""

import asyncio
import socket
import threading
import time
from typing import Any, Self

import msgspec

from modelfleet.domain.evidence import PROBE_MARK
from modelfleet.domain.jobs import Json
from modelfleet.domain.money import Usage
from modelfleet.testing import answers, delivery
from modelfleet.testing.script import Behaviour, Fault, Reply, Request
from modelfleet.testing.wire import Wire, response

_CALLS = {
    "/chat/completions": ("openai", "chat"),
    "/embeddings": ("openai", "embedding"),
    "/rerank": ("openai", "rerank"),
    "/messages": ("anthropic", "chat"),
    "/api/chat": ("ollama", "chat"),
    "/api/embed": ("ollama", "embedding"),
}


class Provider:
    """Serves on loopback from its own thread, for the length of a `with` block.

    Any model name is answered, by `default` unless `model` has scripted it. Ollama's listing holds scripted ones only.
    """

    def __init__(self, *, port: int = 0, record: bool = True, **default: Any) -> None:
        self.default = Behaviour(**default)
        self.models: dict[str, Behaviour] = {}
        self.requests: list[Request] = []  # calls for an answer; listings and probes are left out
        self.probes: list[Request] = []  # those by which a host qualifies a model, answered at once
        self.received = bytearray()  # every byte that came in
        self.connections = 0  # ever opened
        self.active = 0  # calls being answered
        self.peak = 0  # the most at once
        self.up = True  # when False, everything is answered with an error
        self.port = port
        self._record = record
        self._wires: set[Wire] = set()

    @property
    def url(self) -> str:
        """The address for the ollama and anthropic adapters. For openai, `/v1` may be added."""
        return f"http://127.0.0.1:{self.port}"

    def model(self, name: str, **behaviour: Any) -> Behaviour:
        """Script a model afresh, with the fields of `Behaviour`."""
        self.models[name] = Behaviour(**behaviour)
        return self.models[name]

    def calls(self, model: str) -> list[Request]:
        return [request for request in self.requests if request.model == model]

    def clear(self) -> None:
        """Forget what was recorded."""
        self.requests.clear()
        self.received.clear()
        self.connections, self.peak = 0, self.active

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", self.port), backlog=4096)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(listener,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def _run(self, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            server = runner.run(self._loop.create_server(self._accept, sock=listener, backlog=4096))
            runner.run(self._stop.wait())
            server.close()
            for wire in list(self._wires):
                wire.transport.abort()

    def _accept(self) -> Wire:
        self.connections += 1
        return Wire(self._serve, self.received.extend if self._record else None, self._wires)

    async def _serve(self, wire: Wire, path: str, headers: dict[str, str], raw: bytes) -> None:
        endpoint = path.partition("?")[0].removeprefix("/v1")
        dialect, kind = _CALLS.get(endpoint, ("openai", None))
        try:
            request = Request(path, headers, raw, msgspec.json.decode(raw or b"{}", type=Json), time.time(), wire.port)
        except msgspec.DecodeError:
            return delivery.refuse(wire, dialect, "bad_request")
        if not self.up:
            return delivery.refuse(wire, dialect, "server_error")
        if kind is None:
            facts = self._describe(endpoint, request.model)
            if facts is None:
                return delivery.refuse(wire, dialect, "not_found")
            return wire.write(response(200, msgspec.json.encode(facts)))
        if PROBE_MARK.encode() in raw:
            return await self._answer_probe(wire, dialect, kind, request)
        if self._record:
            self.requests.append(request)
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            await _answer(wire, dialect, kind, request, self.models.get(request.model, self.default))
        except asyncio.CancelledError:
            request.abandoned = True
            raise
        except Exception:
            wire.reset()  # a broken reply function must not leave its caller waiting
            raise
        finally:
            self.active -= 1
            request.ended = time.time()

    async def _answer_probe(self, wire: Wire, dialect: str, kind: str, request: Request) -> None:
        """A host that measures the model uses up none of its script."""
        if self._record:
            self.probes.append(request)
        context, tokens = self.models.get(request.model, self.default).context, request.tokens
        await _answer(wire, dialect, kind, request, Behaviour("ok", Usage(tokens, 1), context=context))

    def _describe(self, endpoint: str, name: str) -> Json | None:
        models = self.models.copy()
        match endpoint:
            case "/models":
                data = [{"id": name, "object": "model", "max_model_len": m.context} for name, m in models.items()]
                return {"object": "list", "data": data}
            case "/api/tags":
                return {"models": [_listed(name, model) for name, model in models.items()]}
            case "/api/ps":
                return {"models": [_listed(name, model) for name, model in models.items() if model.loaded]}
            case "/api/show":
                model = models.get(name, self.default)
                return _listed(name, model) | {"template": model.template, "capabilities": model.capabilities}
            case "/api/version":
                return {"version": "0.24.0"}
            case "/api/status":
                return {"cloud": {"disabled": True}}
        return None


async def _answer(wire: Wire, dialect: str, kind: str, request: Request, behaviour: Behaviour) -> None:
    reply = behaviour.reply(request) if callable(behaviour.reply) else behaviour.reply
    fault = behaviour.next_fault()
    if behaviour.context and request.tokens > behaviour.context:
        fault = Fault("overflow")
    if isinstance(reply, Fault):
        fault, reply = reply, "An answer that breaks off before its end."
    if isinstance(reply, str):
        reply = Reply(reply, usage=behaviour.usage)
    await delivery.released(behaviour.hold)
    if delay := behaviour.first_token + reply.delay:
        await asyncio.sleep(delay)
    if fault and await delivery.fail_outright(wire, dialect, fault):
        return
    if kind == "chat":
        answer = answers.chat(dialect, request, reply, counted=not fault or fault.kind != "no_usage")
    else:
        answer = answers.rerank(request) if kind == "rerank" else answers.embedding(dialect, request)
    streamed = kind == "chat" and request.body.get("stream", dialect == "ollama")
    send = delivery.send_stream if streamed else delivery.send_whole
    await send(wire, dialect, answer, fault, behaviour.inter_token)


def _listed(name: str, model: Behaviour) -> Json:
    return {
        "name": name if ":" in name else f"{name}:latest",
        "digest": model.digest,
        "size": model.size,
        "details": {"quantization_level": model.quantisation},
        "context_length": model.context,
        "remote_host": model.remote_host,
    }
