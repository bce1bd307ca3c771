"""Numbers from Linux's sysfs files."""

from pathlib import Path

from modelfleet.probes.devices import Unreadable


def number(path: Path) -> int:
    try:
        return int(path.read_bytes())
    except OSError as error:
        raise Unreadable(f"{path.name}: {error.strerror}") from None
    except ValueError:
        raise Unreadable(f"{path.name} holds no number") from None
