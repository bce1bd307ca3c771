"""Lua scripts, read from `lua/`. A line `-- uses: a b` puts `lua/lib/a.lua`, `b.lua` and what they use in front."""

import hashlib
import re
from functools import cached_property
from pathlib import Path

from modelfleet.store import keys

_FOLDER = Path(__file__).with_name("lua")
_KEYS = {name: key for name, key in vars(keys).items() if name.isupper()}


class Script:
    """A script may write while Redis is out of memory, so that accepted work can finish, unless it is an `intake`."""

    def __init__(self, name: str, *, intake: bool = False) -> None:
        self._name = name
        self._shebang = "#!lua" if intake else "#!lua flags=allow-oom"

    @cached_property
    def source(self) -> str:
        parts: dict[str, str] = {}
        _gather(self._name, parts)
        body = "\n".join(parts.values())
        names = [f"local {name} = '{key}'" for name, key in _KEYS.items() if re.search(rf"\b{name}\b", body)]
        return "\n".join([self._shebang, *names, body])

    @cached_property
    def sha(self) -> str:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


def _gather(name: str, parts: dict[str, str]) -> None:
    if name not in parts:
        text = (_FOLDER / f"{name}.lua").read_text(encoding="utf-8")
        for used in " ".join(re.findall(r"^-- uses: (.*)", text, re.MULTILINE)).split():
            _gather(f"lib/{used}", parts)
        parts[name] = text
