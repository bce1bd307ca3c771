"""Authenticated encryption (AES-256-GCM) of everything that holds content."""

import hashlib
import hmac
import os
from collections.abc import Callable, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from modelfleet.domain.errors import FleetError

_NONCE = 12
_KEY_ID = 4


class Key:
    """`place` names where sealed bytes belong, so that they do not open if they are moved."""

    def __init__(self, secret: bytes | None = None) -> None:
        self.secret = secret or os.urandom(32)
        self._cipher = AESGCM(self.secret)

    def seal(self, plain: bytes, place: str, prefix: bytes = b"") -> bytes:
        nonce = os.urandom(_NONCE)
        return prefix + nonce + self._cipher.encrypt(nonce, plain, place.encode())

    def open(self, sealed: bytes | memoryview, place: str) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE], memoryview(sealed)[_NONCE:], place.encode())
        except (InvalidTag, ValueError):
            raise FleetError("internal_error", "Sealed content is damaged, or was sealed for another place.") from None

    def derive(self, purpose: str) -> "Key":
        return Key(hmac.digest(self.secret, purpose.encode(), "sha256"))


class Keyring:
    """Seals with the first secret that `read` returns, and opens with any, so that rotation loses nothing."""

    def __init__(self, name: str, read: Callable[[], Sequence[bytes]]) -> None:
        self._name = name
        self._read = read
        self.reload()

    def reload(self) -> None:
        self._keys = {hashlib.sha256(secret).digest()[:_KEY_ID]: Key(secret) for secret in self._read()}

    def seal(self, plain: bytes, place: str, prefix: bytes = b"") -> bytes:
        key_id, key = next(iter(self._keys.items()))
        return key.seal(plain, place, prefix + key_id)

    def open(self, sealed: bytes | memoryview, place: str) -> bytes:
        key_id = bytes(sealed[:_KEY_ID])
        if key_id not in self._keys:
            self.reload()
        if key_id not in self._keys:
            raise FleetError(
                "permission_denied", f"This was sealed with a {self._name} key that this process does not hold."
            )
        return self._keys[key_id].open(memoryview(sealed)[_KEY_ID:], place)
