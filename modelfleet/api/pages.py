"""Lists of files or batches, a page at a time, as OpenAI's clients read them."""

from collections.abc import Awaitable, Callable

from starlette.responses import Response

from modelfleet.api.endpoints import Call
from modelfleet.api.replies import reply
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json
from modelfleet.store import listing

PAGE_QUERY = {
    "after": "The last id of the page before.",
    "limit": "The most entries on a page.",
    "order": "`desc` (newest first, the default) or `asc`.",
}


async def page(call: Call, prefix: str, load: Callable[[str], Awaitable[Json | None]]) -> Response:
    limit, order = int(call.number("limit", 100, 1, 10_000)), call.query_params.get("order", "desc")
    if order not in ("asc", "desc"):
        raise FleetError("invalid_request", "`order` must be asc or desc")
    owner, after = call.key.name if call.key else listing.EVERYONE, call.query_params.get("after")
    found = await listing.page(
        call.fleet.store, prefix, owner, load, after=after, most=limit + 1, oldest_first=order == "asc"
    )
    data = found[:limit]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return reply({"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": len(found) > limit})
