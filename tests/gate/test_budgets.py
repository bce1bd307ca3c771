"""Budgets and the ledger, through a real fleet."""

import asyncio
import csv
import secrets
import threading

import httpx
import pytest

from modelfleet.config.base import Budget
from modelfleet.domain.money import Usage, format_money, parse_money
from modelfleet.store import ledger
from modelfleet.store.connection import Store
from modelfleet.testing import Fault, Provider
from tests.support.commands import report, run
from tests.support.fleet import Fleet, until


def model(name, price, adapter="openai"):
    return (
        f'[models.{name}]\nadapter = "{adapter}"\nruntime = "cloud"\nurl = "URL"\nmodel = "{name}"\nprice = {price}\n'
    )


def route(name, primary, limit=None, more=""):
    budget = f'budget = {{ limit = "{limit}", per = "total" }}' if limit else ""
    return f'[routes.{name}]\nprimary = "{primary}"\nboundary = "cloud"\n{budget}\n{more}\n'


RATES = '{ input = "3", output = "15", cached_input = "0.30", cache_write = "3.75" }'
CONFIG = "".join(
    [
        model("cent", '{ request = "0.01" }'),
        model("dollar", '{ request = "1" }'),
        model("tokens", RATES),
        model("claude", RATES, "anthropic"),
        model("rising", '{ request = "0.001" }'),
        route("ten", "cent", "0.10"),
        route("kept", "cent", "0.02"),
        route("open", "cent"),
        route("tight", "cent", "0.02", 'fallbacks = ["dollar"]'),
        route("turns", "tokens", "0.10", "retries = 0"),
        route("silent", "tokens", more="retries = 0"),
        route("gpt", "tokens"),
        route("claude", "claude"),
        route("rising", "rising", "0.05"),
    ]
)


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def fleet(provider):
    with Fleet(CONFIG.replace("URL", provider.url)) as fleet:
        yield fleet


@pytest.fixture(autouse=True)
def _afresh(provider):
    provider.clear()
    provider.models.clear()


def chat(http, route):
    return http.post("/v1/chat/completions", json={"model": route, "messages": [{"role": "user", "content": "hi"}]})


def spend(fleet, name, by="route"):
    told = report(fleet.site, "spend", "--by", by)
    row = next(row for row in told["rows"] if row[by] == name)
    return row, next((budget for budget in told["budgets"] if (budget["scope"], budget["name"]) == (by, name)), None)


def test_200_concurrent_jobs_at_a_cent_against_ten_cents(fleet, provider):
    provider.model("cent", first_token=0.05)

    async def all_at_once():
        limits = httpx.Limits(max_connections=200, max_keepalive_connections=0)
        options = {"headers": fleet.http().headers, "limits": limits, "timeout": 60, "trust_env": False}
        async with httpx.AsyncClient(base_url=fleet.url, **options) as http:
            return await asyncio.gather(*(chat(http, "ten") for _ in range(200)))

    replies = asyncio.run(all_at_once())
    assert sorted(reply.status_code for reply in replies) == [200] * 10 + [402] * 190
    assert {reply.json()["error"]["code"] for reply in replies if reply.is_error} == {"budget_exceeded"}
    assert len(provider.requests) == 10
    row, budget = spend(fleet, "ten")
    assert (row["calls"], row["cost"], row["estimated"]) == (10, "0.10", "0.00")
    assert (budget["spent"], budget["held"], budget["left"]) == ("0.10", "0.00", "0.00")


def test_a_keys_budget_binds_that_key_alone(fleet):
    http = fleet.http(report(fleet.site, "keys", "create", "thrifty", "--budget", "0.03", "--per", "total")["key"])
    assert [chat(http, "open").status_code for _ in range(4)] == [200, 200, 200, 402]
    assert chat(fleet.http(), "open").status_code == 200
    row, budget = spend(fleet, "thrifty", "key")
    assert (row["cost"], budget["left"]) == ("0.03", "0.00")


def test_a_job_waits_for_other_reservations_to_settle(fleet, provider):
    hold = threading.Event()
    provider.model("tokens", hold=hold, usage=Usage(10, 10))
    client = fleet.client()
    jobs = [client.submit("turns", "hi") for _ in range(3)]  # each reserves over 0.06
    until(lambda: provider.requests)
    assert parse_money("0.06") < parse_money(report(fleet.site, "spend")["budgets"][3]["held"]) < parse_money("0.07")
    hold.set()
    assert [format_money(job.result(60).cost) for job in jobs] == ["0.00018"] * 3
    assert provider.peak == 1
    _, budget = spend(fleet, "turns")
    assert (budget["spent"], budget["held"]) == ("0.00054", "0.00")


def test_retries_and_fallbacks_that_cannot_be_paid_for_are_dropped_and_explained(fleet, provider):
    provider.model("cent", faults=["server_error"] * 2)
    job = fleet.client().submit("tight", "hi")
    assert job.wait(60).error.code == "provider_error"
    assert [request.model for request in provider.requests] == ["cent", "cent"]
    explanation = run(fleet.site, "explain", job.id)
    assert "budget" in explanation and "dollar" in explanation


def test_each_token_is_billed_once_at_its_own_rate(fleet, provider):
    provider.model("tokens", usage=Usage(input=10, output=20, cached_input=30))
    provider.model("claude", usage=Usage(input=10, output=20, cached_input=30, cache_write=40))
    costs = [chat(fleet.http(), route).headers["x-modelfleet-cost"] for route in ("gpt", "claude")]
    assert costs == ["0.000339", "0.000489"]
    row, _ = spend(fleet, "claude")
    assert [row[f"{kind}_tokens"] for kind in ("input", "output", "cached_input", "cache_write")] == [10, 20, 30, 40]


def test_missing_usage_is_charged_at_its_reservation_and_marked(fleet, provider):
    provider.model("tokens", fault="no_usage")
    result = fleet.client().submit("silent", "hi").result(60)
    assert result.estimated
    assert result.cost > parse_money("0.06144")  # the output cap alone
    row, _ = spend(fleet, "silent")
    assert row["cost"] == row["estimated"] == format_money(result.cost)


def test_the_report_adds_up_however_it_is_cut(fleet):
    chat(fleet.http(), "open")
    run(fleet.site, "spend", "--by", "Model; KEY", "--csv", fleet.folder / "spend.csv")
    rows = list(csv.DictReader((fleet.folder / "spend.csv").open()))
    told = report(fleet.site, "spend")
    assert list(rows[0])[:4] == ["model", "key", "calls", "cost"]
    assert list(told["rows"][0])[:4] == ["day", "route", "model", "key"]
    assert format_money(sum(parse_money(row["cost"]) for row in rows)) == told["total"]["cost"]
    assert told["total"]["cost"] in run(fleet.site, "spend")
    assert report(fleet.site, "spend", "--until", "2020/01/31")["rows"] == []
    assert "Did you mean 'model'?" in run(fleet.site, "spend", "--by", "models", fails=True)


def test_budgets_and_jobs_survive_a_rotation_and_the_death_of_every_process(fleet, provider):
    job = fleet.client().submit("kept", "hi")
    answer = job.result(60).text
    run(fleet.site, "keys", "rotate")
    fleet.kill_all()
    fleet.start()
    assert fleet.client().job(job.id).result(60).text == answer
    assert [chat(fleet.http(), "kept").status_code for _ in range(2)] == [200, 402]
    assert len(provider.requests) == 2


def reconfigure(fleet, provider, toml):
    mark = secrets.token_hex(4)
    fleet.configure((toml + route(mark, "cent")).replace("URL", provider.url))
    until(lambda: mark in fleet.http().get("/v1/models").text)


@pytest.mark.parametrize(
    ("first", "price", "ending"),
    [
        ("no", "1", ("budget_exceeded", "0.001")),
        (Fault("server_error"), "1", ("budget_exceeded", "0.00")),
        (Fault("server_error"), "0.002", (None, "0.002")),  # it had cost nothing, so it is planned afresh
    ],
)
def test_a_price_that_rises_under_a_job_passes_no_reservation(fleet, provider, first, price, ending):
    def reply(_request):
        return first if len(provider.requests) == 1 else "yes"

    reconfigure(fleet, provider, CONFIG)
    provider.model("rising", reply=reply, hold=(hold := threading.Event()))
    job = fleet.client().submit("rising", "hi", validate={"pattern": "yes"})
    until(lambda: provider.requests)
    reconfigure(fleet, provider, CONFIG.replace('"0.001"', f'"{price}"'))
    hold.set()
    result = job.wait(60)
    assert (result.error and result.error.code, format_money(result.cost)) == ending


async def test_an_hourly_budget_that_is_set_later_counts_its_own_hour(fleet):
    async with await Store.open(fleet.site) as store:
        assert chat(fleet.http(), "open").is_success
        row = next(row for row in reversed(await ledger.spending(store)) if (row.route, row.key) == ("open", "admin"))
        budget = Budget(limit="1", per="hour")
        scopes = [ledger.scope_of("route", "open", budget, (row.last_hour + later) * 3600) for later in (0, 1)]
        this, following = await ledger.balances(store, scopes)
    assert (this.spent >= parse_money("0.01"), following.spent) == (True, 0)


def test_a_fleet_budget_that_is_set_later_counts_what_was_already_spent(fleet, provider):
    limit = format_money(parse_money(report(fleet.site, "spend")["total"]["cost"]) + parse_money("0.01"))
    reconfigure(fleet, provider, f'budget = {{ limit = "{limit}", per = "total" }}\n{CONFIG}')
    assert [chat(fleet.http(), "open").status_code for _ in range(2)] == [200, 402]
