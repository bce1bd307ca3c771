"""What leaves for the cloud: a size, a digest and a scope for each part."""

import hashlib

from msgspec import Struct

# Above anything that a provider takes, and low enough that hashing never stalls a worker for long.
PART_CAP = 128 * 2**20
TOTAL_CAP = PART_CAP + 2**12


class Part(Struct, frozen=True):
    name: str
    scope: str  # what it holds, in words from fleet.toml alone
    size: int
    digest: str  # salted, so that it confirms no guess at the content


def digest_of(salt: bytes, data: bytes) -> str:
    digest = hashlib.sha256(salt)
    digest.update(data)
    return digest.hexdigest()


def part_of(name: str, scope: str, data: bytes, salt: bytes) -> Part:
    return Part(name, scope, len(data), digest_of(salt, data))


def within_caps(parts: dict[str, bytes]) -> bool:
    sizes = [len(data) for data in parts.values()]
    return max(sizes, default=0) <= PART_CAP and sum(sizes) <= TOTAL_CAP
