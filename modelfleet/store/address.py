"""A Redis URL, as redis-py and as Celery need it."""

import ssl
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio import Redis, Sentinel
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from modelfleet.domain.errors import FleetError

_SCHEMES = ("redis", "rediss", "unix", "sentinel", "sentinels")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


class Address:
    """`redis://`, `rediss://`, `unix://`, or `sentinel://` URLs joined by `;` and ending in `?master=NAME`.

    `rediss://` and `sentinels://` verify the server's certificate and name.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        try:
            self._parts = [urlsplit(part) for part in url.split(";")]
            self._hosts = [(part.hostname or "localhost", part.port) for part in self._parts]
            last = self._parts[-1]
            self._query = dict(parse_qsl(last.query))
            self.local = last.scheme == "unix"
            self._db = int(self._query.get("db", 0) if self.local else last.path.strip("/") or 0)
        except ValueError:
            raise FleetError("invalid_config", "The Redis URL is malformed. Write it as redis://HOST:PORT/0") from None
        if last.scheme not in _SCHEMES:
            raise FleetError("invalid_config", f"The Redis URL must start with one of {'://, '.join(_SCHEMES)}://")
        self.sentinel = last.scheme.startswith("sentinel")
        self.secure = last.scheme in ("rediss", "sentinels")
        self.password = bool(self._parts[0].password or self._query.get("password"))
        self.hosts = [] if self.local else [host for host, _ in self._hosts]
        if self.sentinel and "master" not in self._query:
            raise FleetError("invalid_config", "A Sentinel URL must end in ?master=NAME")

    def __str__(self) -> str:
        """Without the password."""
        return self._parts[0].path if self.local else ", ".join(part.netloc.rpartition("@")[2] for part in self._parts)

    def client(self, *, silence: float | None) -> Redis:
        # No retries here: only the caller knows whether a command is safe to repeat.
        options: dict[str, Any] = {
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "socket_connect_timeout": 2,
            "socket_timeout": silence,
            "max_connections": 10_000,
        }
        if not self.sentinel:
            return Redis.from_url(self._url, **options, **self._tls)
        login = self._sentinel_login
        hosts = [(host, port or 26379) for host, port in self._hosts]
        sentinels = Sentinel(hosts, sentinel_kwargs=options | login | {"socket_timeout": 1})
        master: Redis = sentinels.master_for(self._query["master"], db=self._db, **options, **login)
        return master

    def celery_settings(self) -> dict[str, Any]:
        transport: dict[str, Any] = {"socket_timeout": 5, "socket_connect_timeout": 2, "health_check_interval": 2}
        if self.local:
            url = f"redis+socket://{self._parts[0].netloc}{self._parts[0].path}?virtual_host={self._db}"
        else:
            scheme = "sentinel" if self.sentinel else "redis"
            login = "".join(self._parts[0].netloc.rpartition("@")[:2])
            url = ";".join(f"{scheme}://{login}{part.netloc.rpartition('@')[2]}/{self._db}" for part in self._parts)
            transport["socket_keepalive"] = True
        if self.sentinel:
            transport["master_name"] = self._query["master"]
            transport["sentinel_kwargs"] = self._sentinel_login | {"socket_timeout": 1}
        return {"broker_url": url, "broker_transport_options": transport, "broker_use_ssl": self._tls or False}

    @property
    def _sentinel_login(self) -> dict[str, Any]:
        first = self._parts[0]
        given = {"username": first.username, "password": first.password}
        login = {name: unquote(value) for name, value in given.items() if value}
        return login | self._tls | ({"ssl": True} if self.secure else {})

    @property
    def _tls(self) -> dict[str, Any]:
        if not self.secure:
            return {}
        files = {name: self._query[name] for name in _TLS_FILES if name in self._query}
        return {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True, **files}
