"""JSON schemas, compiled so that one from a caller can neither fetch an address nor backtrack."""

import functools
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_MOST_BYTES = 100_000


def compile_schema(schema: object) -> "Validator":
    """Raises ValueError."""
    encoded = msgspec.json.encode(schema)
    if len(encoded) > _MOST_BYTES:
        raise ValueError(f"a JSON schema may take {_MOST_BYTES} bytes at most")
    return _compiled(encoded)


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
