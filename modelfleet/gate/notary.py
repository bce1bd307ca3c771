"""Signs permits. Those that are issued at the same moment share a signature, over the list of their digests."""

import asyncio
import hashlib

from msgspec import Struct

from modelfleet.store.secrets import Secrets

_CONTEXT = b"modelfleet permits 1\0"
_DIGEST = 32  # bytes
_MOST = 16  # each permit travels with the whole list


class Signature(Struct, frozen=True, array_like=True):
    digests: bytes
    signed: bytes


class Notary:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._waiting: list[tuple[bytes, asyncio.Future[Signature]]] = []

    def sign(self, permit: bytes) -> asyncio.Future[Signature]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._sign_waiting)
        self._waiting.append((hashlib.sha256(permit).digest(), signature := loop.create_future()))
        return signature

    def _sign_waiting(self) -> None:
        waiting, self._waiting = [entry for entry in self._waiting if not entry[1].done()], []
        for start in range(0, len(waiting), _MOST):
            group = waiting[start : start + _MOST]
            digests = b"".join([digest for digest, _ in group])
            try:
                signature = Signature(digests, self._secrets.sign_permit(_CONTEXT + digests))
            except Exception as error:
                for _, future in group:
                    future.set_exception(error)
            else:
                for _, future in group:
                    future.set_result(signature)


def verify(secrets: Secrets, permit: bytes, signature: Signature) -> bool:
    listed = hashlib.sha256(permit).digest() in (
        signature.digests[start : start + _DIGEST] for start in range(0, _MOST * _DIGEST, _DIGEST)
    )
    return secrets.verify_permit(_CONTEXT + signature.digests, signature.signed) and listed
