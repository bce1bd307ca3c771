"""JSON schemas, compiled so that one from a caller can neither fetch an address nor backtrack."""

import functools
import math
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_MOST_BYTES = 100_000
_MOST_EXPANDED = 5000


def compile_schema(schema: object) -> "Validator":
    """Raises ValueError."""
    encoded = msgspec.json.encode(schema)
    if len(encoded) > _MOST_BYTES:
        raise ValueError(f"a JSON schema may take {_MOST_BYTES} bytes at most")
    return _compiled(encoded)


def explicable(schema: object) -> bool:
    """Whether it is safe to ask why a value fails. That walks every path of references, of which there may be 2**n."""
    top = schema if isinstance(schema, dict) else {}
    tables = {at: top[at] for at in ("$defs", "definitions") if isinstance(top.get(at), dict)}
    defined = {f"#/{at}/{name}": part for at, table in tables.items() for name, part in table.items()}
    sizes: dict[str, float] = {}

    def size(part: object) -> float:
        if not isinstance(part, dict):
            return sum(map(size, part)) if isinstance(part, list) else 1
        if part.keys() & {"$dynamicRef", "$recursiveRef"} or (part is not top and "$id" in part):
            return math.inf
        if isinstance(target := part.get("$ref"), str) and target not in sizes:
            sizes[target] = math.inf  # what a cycle finds
            sizes[target] = size(defined[target]) if target in defined else math.inf
        return 1 + sum(map(size, part.values())) + (sizes[target] if isinstance(target, str) else 0)

    try:
        return size(schema) <= _MOST_EXPANDED
    except RecursionError:
        return False


@functools.lru_cache(maxsize=256)
def _compiled(schema: bytes) -> "Validator":
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(
            msgspec.json.decode(schema),
            offline=True,
            validate_formats=True,
            pattern_options=jsonschema_rs.RegexOptions(),
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"not a JSON schema that can be used: {str(error).splitlines()[0][:200]}") from None
