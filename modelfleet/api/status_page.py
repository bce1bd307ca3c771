"""The status page. It is one document, with its style and script inside, and may load nothing else."""

import secrets
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from starlette.responses import HTMLResponse, RedirectResponse, Response

from modelfleet import routing
from modelfleet.api import login
from modelfleet.api.chart import running_total
from modelfleet.api.endpoints import Call, endpoint
from modelfleet.domain.approvals import Verdict
from modelfleet.domain.errors import FleetError
from modelfleet.store import approvals
from modelfleet.tasks import explanations
from modelfleet.tasks.overview import overview, pending_approvals, recent_jobs
from modelfleet.telemetry.wording import dollars, duration, percent, words

if TYPE_CHECKING:
    from jinja2 import Environment

_LARGEST_FORM = 4096
_VERDICTS: dict[str, Verdict] = {"grant": "granted", "deny": "denied"}
_POLICY = (
    "default-src 'none'; style-src 'nonce-{0}'; script-src 'nonce-{0}'; connect-src 'self'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)


@endpoint("GET", "/", access="anyone", query={"job": "A job whose plan to show."})
async def status_page(call: Call) -> Response:
    """The status page, for the administrator. It answers 401 with a login form."""
    return await _status(call) if login.signed_in(call) else _page("login.html", 401)


@endpoint("POST", "/", access="anyone")
async def status_form(call: Call) -> Response:
    """The status page's forms: sign in or out, and grant or deny an approval."""
    form, back = await _form(call), RedirectResponse("./", 303)
    if "key" in form:
        if not call.is_admin_key(form["key"].strip()):
            return _page("login.html", 401, problem="That is not the administrator's key.")
        login.start(call, back)
        return back
    if not login.signed_in(call):
        return _page("login.html", 401)
    try:
        login.check_form(call, form.get("token", ""))
        if verdict := _VERDICTS.get(form.get("action", "")):
            await approvals.decide(call.fleet.store, form.get("approval", ""), verdict)
        else:
            login.end(call, back)
    except FleetError as error:
        return await _status(call, error)
    return back


routes = [status_page, status_form]


async def _form(call: Call) -> dict[str, str]:
    body = b""
    async for part in call.stream():
        if len(body := body + part) > _LARGEST_FORM:
            raise FleetError("request_too_large", f"A form takes {_LARGEST_FORM} bytes at most")
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


async def _status(call: Call, problem: FleetError | None = None) -> Response:
    fleet = call.fleet
    try:
        seen = await overview(fleet)
    except FleetError as error:
        return _page("base.html", error.status, problem=error.message, live=True)
    jobs = await recent_jobs(fleet.store)
    asked = call.query_params.get("job", "").strip()
    shown, plan = asked or next((job.id for job in jobs if job.final), None), None
    if shown:
        try:
            plan = routing.render(await explanations.of_job(fleet, await fleet.job(shown).record()))
        except FleetError as error:
            plan = error.message
    return _page(
        "status.html",
        problem.status if problem else 200,
        problem=problem and problem.message,
        live=True,
        fleet=seen,
        chart=running_total(seen.savings, seen.saved, seen.time),
        approvals=await pending_approvals(fleet.store),
        jobs=jobs,
        shown=shown,
        plan=plan,
        token=login.form_token(call),
    )


def _page(template: str, status: int, **values: object) -> Response:
    nonce = secrets.token_urlsafe(16)
    headers = {
        "content-security-policy": _POLICY.format(nonce),
        "cache-control": "no-store",
        "referrer-policy": "no-referrer",
        "x-content-type-options": "nosniff",
    }
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    return HTMLResponse(_templates().get_template(template).render(nonce=nonce, **values), status, headers)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader

    made = Environment(loader=PackageLoader("modelfleet.api"), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    made.filters |= {"dollars": dollars, "duration": duration, "percent": percent, "words": words}
    made.filters["number"] = "{:,}".format
    made.filters["clock"] = lambda time: f"{datetime.fromtimestamp(time, UTC):%H:%M:%S}"
    return made
