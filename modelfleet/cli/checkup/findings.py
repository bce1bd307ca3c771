"""What a check has to say."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True, omit_defaults=True):
    area: str
    level: Literal["ok", "warning", "fault"]  # a fault breaks a promise, or stops work
    text: str
    fix: str | None = None


def or_fine(area: str, findings: list[Finding], text: str) -> list[Finding]:
    return findings or [Finding(area, "ok", text)]
