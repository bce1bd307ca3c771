"""Room for many connections."""

import resource
from contextlib import suppress

_WANTED = 65_536


def raise_descriptor_limit() -> None:
    """Each request in flight holds a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED if hard == resource.RLIM_INFINITY else min(_WANTED, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower ceiling than the one that it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
