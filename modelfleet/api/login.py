"""The status page's login: the administrator's key, traded for a signed cookie that expires."""

import hmac
import time

from starlette.responses import Response

from modelfleet.api.endpoints import Call
from modelfleet.domain.errors import FleetError

_LIFETIME = 12 * 3600


def _signed(call: Call, text: str) -> str:
    return hmac.new(call.front.admin_key.encode(), f"status page {text}".encode(), "sha256").hexdigest()


def _cookie(call: Call) -> str:
    """Browsers share cookies among a host's ports, so fleets that run side by side need a name each."""
    return f"modelfleet-{call.url.port or 0}"


def start(call: Call, response: Response) -> None:
    expires = int(time.time()) + _LIFETIME
    secure = "https" in (call.url.scheme, call.headers.get("x-forwarded-proto"))
    value = f"{expires}.{_signed(call, f'until {expires}')}"
    response.set_cookie(_cookie(call), value, _LIFETIME, secure=secure, httponly=True, samesite="strict")


def end(call: Call, response: Response) -> None:
    response.delete_cookie(_cookie(call))


def signed_in(call: Call) -> bool:
    scheme, _, secret = call.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return call.is_admin_key(secret.strip())
    expires, _, signature = call.cookies.get(_cookie(call), "").partition(".")
    return _same(signature, _signed(call, f"until {expires}")) and int(expires) > time.time()


def form_token(call: Call) -> str:
    """SameSite does not keep out a page on another port of the same host, so each form carries this as well."""
    return _signed(call, f"form {call.cookies.get(_cookie(call), '')}")


def check_form(call: Call, token: str) -> None:
    if not (signed_in(call) and _same(token, form_token(call))):
        raise FleetError("permission_denied", "This page is out of date. Sign in, and try again.")


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
