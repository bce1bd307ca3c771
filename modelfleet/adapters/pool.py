"""HTTP to one server: pooled, bounded, and with no redirect or retry of its own."""

import contextlib
import ipaddress
import urllib.request
from collections.abc import AsyncIterator, Mapping
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from modelfleet.adapters import failures
from modelfleet.config.models import ModelSettings
from modelfleet.domain.plans import AttemptError

_CONNECT_SECONDS = 5
_LARGEST_REPLY = 256 * 2**20


class Response:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self._content = response.content

    async def read(self) -> bytes:
        """All that has arrived, so that a burst of chunks costs one turn of the loop. Empty at the end."""
        data = await self._content.readany()
        if self._content.total_bytes > _LARGEST_REPLY:
            raise failures.malformed()
        return data

    async def body(self) -> bytes:
        pieces = []
        while data := await self.read():
            pieces.append(data)
        return b"".join(pieces)


class Pool:
    def __init__(self, model: ModelSettings, headers: Mapping[str, str], size: int) -> None:
        self._origin = URL(model.url).origin()
        self._urls: dict[str, URL] = {}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=size),
            headers={"Content-Type": "application/json", "User-Agent": "modelfleet", **headers},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            proxy=_proxy(model),
        )

    @contextlib.asynccontextmanager
    async def request(self, path: str, body: bytes | None = None) -> AsyncIterator[Response]:
        """POST a body, or GET. Leaving the block before the reply's end closes the socket, which stops the model."""
        url = self._urls.get(path) or self._urls.setdefault(path, URL(f"{self._origin}{path}"))
        method = "GET" if body is None else "POST"
        try:
            async with self._session.request(method, url, data=body, allow_redirects=False) as response:
                yield Response(response)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
            message = f"The model's server cannot be reached ({type(error).__name__})."
            raise AttemptError("transient", "provider_unreachable", message, billable=False) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            raise failures.cut() from None

    async def close(self) -> None:
        await self._session.close()


def _proxy(model: ModelSettings) -> str | None:
    """The environment's proxy, for the cloud alone: local content must not leave by way of one."""
    url = urlsplit(model.url)
    host = url.hostname or ""
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
    if not model.cloud or loopback or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(url.scheme)
