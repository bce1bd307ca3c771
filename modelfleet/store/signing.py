"""Ed25519 signatures. Each starts with its key's id, so that keys can rotate and a check is still one operation."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

_KEY_ID = 4


def _id_of(public: bytes) -> bytes:
    return hashlib.sha256(public).digest()[:_KEY_ID]


class Signer:
    def __init__(self, secret: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(secret)
        self.public = self._key.public_key().public_bytes_raw()
        self._id = _id_of(self.public)

    def sign(self, message: bytes) -> bytes:
        return self._id + self._key.sign(message)


class Verifier:
    def __init__(self, publics: Iterable[bytes]) -> None:
        self._keys = {_id_of(public): Ed25519PublicKey.from_public_bytes(public) for public in publics}
        self.verify = lru_cache(32)(self._verify)  # permits that were issued together share a signature

    def knows(self, signature: bytes) -> bool:
        return signature[:_KEY_ID] in self._keys

    def _verify(self, message: bytes, signature: bytes) -> bool:
        try:
            self._keys[signature[:_KEY_ID]].verify(signature[_KEY_ID:], message)
        except (KeyError, InvalidSignature):
            return False
        return True
