"""Finding the models that a server holds, for a first fleet.toml."""

import re
from dataclasses import dataclass

import httpx
import msgspec
from msgspec import Struct

# Ollama, llama-server, vLLM and LM Studio.
USUAL_ADDRESSES = tuple(f"http://127.0.0.1:{port}" for port in (11434, 8080, 8000, 1234))
# What those servers call the owner of a model. A gateway to the cloud answers at the same addresses, under other names.
_LOCAL_OWNERS = frozenset({"llamacpp", "vllm", "organization_owner"})
_ENDPOINT = re.compile(r"/(v1(/(models|completions|chat/completions|embeddings))?|api/(chat|generate|tags))/*$")


@dataclass(frozen=True)
class Found:
    adapter: str
    url: str
    model: str
    local: bool  # known to run on that server, and not to be passed on
    size: int = 0


class _Tag(Struct):
    name: str
    size: int = 0
    remote_host: str | None = None


class _Entry(Struct):
    id: str
    owned_by: str | None = None


class _Listing(Struct):
    models: list[_Tag] = []
    data: list[_Entry] = []


def discover(url: str) -> list[Found]:
    """Empty where nothing answers as a model server. `url` may be any of its endpoints, and may lack its scheme."""
    root = _ENDPOINT.sub("", url.strip()).rstrip("/")
    root = root if "://" in root else f"http://{root}"
    with httpx.Client(trust_env=False, timeout=2) as http:
        # llama-server imitates Ollama's listing, so its own word for itself is heard first.
        entries = _listing(http, f"{root}/v1/models").data
        known = any(entry.owned_by in _LOCAL_OWNERS for entry in entries)
        if not known and (tags := _listing(http, f"{root}/api/tags").models):
            return [Found("ollama", root, tag.name, not _remote(tag), tag.size) for tag in tags]
        return [Found("openai", f"{root}/v1", entry.id, entry.owned_by in _LOCAL_OWNERS) for entry in entries]


def _remote(tag: _Tag) -> bool:
    return bool(tag.remote_host) or tag.name.endswith((":cloud", "-cloud"))


def _listing(http: httpx.Client, url: str) -> _Listing:
    try:
        return msgspec.json.decode(http.get(url).raise_for_status().content, type=_Listing)
    except (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError):
        return _Listing()
