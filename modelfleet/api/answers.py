"""The endpoints that answer in place: a job like any other, whose caller stays on the line."""

import asyncio
from collections.abc import AsyncGenerator, Callable

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from modelfleet.api.anthropic import Anthropic, chat_request
from modelfleet.api.dialects import Dialect, OpenAI
from modelfleet.api.endpoints import Call, endpoint
from modelfleet.api.jobs import headers_of, submit, succeeded
from modelfleet.api.replies import reply
from modelfleet.api.streams import send_events, while_connected
from modelfleet.client import AsyncJob
from modelfleet.domain.jobs import Json, Kind


@endpoint("POST", "/v1/chat/completions", takes="ChatRequest", gives="ChatCompletion")
async def create_chat_completion(call: Call) -> ASGIApp:
    """Answer a chat request, in OpenAI's format."""
    body = await call.document()
    options = body.get("stream_options")
    usage = isinstance(options, dict) and options.get("include_usage") is True
    return await _answer(call, body, "chat", lambda _: OpenAI(usage=usage))


@endpoint("POST", "/v1/messages", takes="MessagesRequest", gives="Message")
async def create_message(call: Call) -> ASGIApp:
    """Answer a chat request, in Anthropic's format."""
    return await _answer(call, chat_request(await call.document()), "chat", Anthropic)


@endpoint("POST", "/v1/embeddings", takes="EmbeddingRequest", gives="Embeddings")
async def create_embeddings(call: Call) -> ASGIApp:
    """Embed texts."""
    return await _answer(call, await call.document(), "embedding", lambda _: OpenAI())


@endpoint("POST", "/v1/rerank", takes="RerankRequest", gives="Ranking")
async def rerank(call: Call) -> ASGIApp:
    """Rank documents by their relevance to a query."""
    return await _answer(call, await call.document(), "rerank", lambda _: OpenAI())


async def _answer(call: Call, body: Json, kind: Kind, dialect_for: Callable[[str], Dialect]) -> ASGIApp:
    streamed = kind == "chat" and body.get("stream") is True
    job = await submit(call, body, kind, waiting=True)
    dialect = dialect_for(job.id)

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if streamed:
                await send_events(receive, send, job.id, _events(job, dialect), dialect.error)
            else:
                async with while_connected(receive):
                    result = succeeded(await job.wait(None, approval=True))
                await reply(dialect.whole(result), headers=headers_of(result))(scope, receive, send)
        except (ClientDisconnect, asyncio.CancelledError):
            # A caller who gave the job a key means to come back for it.
            if not call.headers.get("idempotency-key"):
                await job.cancel()
            raise

    return respond


async def _events(job: AsyncJob, dialect: Dialect) -> AsyncGenerator[bytes]:
    async for _, frames in job.frames(approval=True):
        yield dialect.events(frames)
    yield dialect.ending(succeeded(await job.status()))


routes = [create_chat_completion, create_message, create_embeddings, rerank]
