"""The status page, in headless Chromium."""

import os
import re
import shutil
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from modelfleet.api.chart import running_total
from modelfleet.domain.money import DOLLAR
from modelfleet.telemetry.wording import dollars
from modelfleet.testing import Provider
from tests.support.fleet import Fleet, until

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=2</script>'
SETTINGS = """
[models]
small = {{ adapter = "openai", runtime = "local", url = "{url}", model = "small" }}
big = {{ adapter = "openai", runtime = "cloud", url = "{url}", model = "big", price.request = "0.01" }}

[routes]
vetted = {{ primary = "big", secondaries = ["small"], boundary = "cloud" }}

[routes.asking]
primary = "small"
fallbacks = ["big"]
boundary = "cloud"
scopes.big = '{hostile}'
"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def fleet():
    with Provider() as provider:
        provider.model("small")
        with Fleet(SETTINGS.format(url=provider.url, hostile=HOSTILE)) as fleet:
            yield fleet


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "Chromium is missing"
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=Path(chromium))


@pytest.fixture
def page(browser, fleet):
    """Signed in. Whatever a test does, the page loads nothing from elsewhere and breaks no rule of its own."""
    with browser.new_context(base_url=fleet.url) as context:
        page, loaded, complaints = context.new_page(), [], []
        page.on("request", lambda request: loaded.append(request.url))
        page.on("console", lambda message: "status of 4" in message.text or complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.clock.install()
        page.goto("/")
        page.get_by_label("The administrator's key").fill(fleet.api_key)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#summary")).to_be_visible()
        yield page
        assert (page.title(), complaints) == ("modelfleet", [])
        assert [url for url in loaded if not url.startswith(f"{fleet.url}/")] == []


def test_it_needs_the_administrators_key(fleet):
    other = fleet.json("keys", "create", "other")["key"]
    with httpx.Client(base_url=fleet.url) as visitor:
        cookie = f"modelfleet-{fleet.port}=99999999999.{'0' * 64}"
        refused = [
            visitor.get("/"),
            visitor.get("/", headers={"cookie": cookie}),
            visitor.get("/", headers={"authorization": f"Bearer {other}"}),
            visitor.post("/", data={"key": other}),
            visitor.post("/", data={"action": "grant", "approval": "any"}),
        ]
        assert [(reply.status_code, "vetted" in reply.text) for reply in refused] == [(401, False)] * 5
        assert visitor.post("/", data={"key": "k" * 5000}).status_code == 413


def test_approvals_are_granted_and_denied_but_not_by_another_page(fleet, page):
    granted, denied = jobs = [fleet.client().submit("asking", "Hello") for _ in range(2)]
    assert [job.wait(60, approval=True).state for job in jobs] == ["awaiting_approval"] * 2
    forged = page.request.post("/", form={"action": "grant", "approval": denied.id, "token": "guess"})
    assert (forged.status, denied.status().state) == (403, "awaiting_approval")
    page.reload()
    expect(page.locator("#approvals")).to_contain_text(HOSTILE)
    for job, button in ((granted, "Grant"), (denied, "Deny")):
        page.locator("#approvals tr", has_text=job.id[:12]).get_by_role("button", name=button).click()
        expect(page.locator("#approvals tr", has_text=job.id[:12])).to_have_count(0)
    assert (granted.wait(60).state, denied.wait(60).error.code) == ("succeeded", "approval_denied")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_it_refreshes_itself_with_savings_classes_and_plans(fleet, page):
    client = fleet.client()
    prompts = [f"Say which number follows {number}, and nothing else." for number in range(150)]
    until(lambda: any(result.model == "small" for result in list(client.map("vetted", prompts, label="sums"))))
    until(lambda: float(fleet.json("status")["saved"]) > 0)
    job = client.submit("vetted", prompts[0], label="sums")
    job.result(60)
    page.clock.run_for(5000)
    expect(page.locator("#routes tr", has_text="sums")).to_contain_text("small offloaded")
    expect(page.locator("#summary polyline")).to_have_attribute("points", re.compile(r"\d"))
    expect(page.locator("#queues tr", has_text="small")).to_contain_text("ready")
    expect(page.locator("#hosts")).to_contain_text("route")
    page.get_by_role("link", name=job.id).click()
    expect(page.locator("#plan")).to_contain_text("first try, small (local)")
    page.get_by_text("Estimates, exclusions and approvals").click()
    page.locator("main").evaluate("main => main.id = 'old'")
    until(lambda: page.clock.run_for(5000) or not page.locator("#old").count())
    expect(page.get_by_text("Dearest cost")).to_be_visible()
    page.get_by_label("A job's id").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator("#plan")).to_contain_text(HOSTILE)


def test_the_chart_dips_stays_level_and_ends_at_the_total():
    chart = running_total([(0, -DOLLAR), (7200, 4 * DOLLAR)], 3 * DOLLAR, 14400)
    assert chart.points == [(0, 75), (25, 100), (50, 100), (75, 0), (100, 0)]
    assert [dollars(amount) for _, amount in chart.amounts] == ["-$1.00", "$0.00", "$1.00", "$2.00", "$3.00"]
    assert chart.times == [(0, "00:00"), (25, "01:00"), (50, "02:00"), (75, "03:00"), (100, "04:00")]
    assert running_total([(60, 0)], 0, 210).times == [(0, "00:01"), (40, "00:02"), (80, "00:03")]
    assert running_total([(0, 0)], 0, 0).points == [(0, 100)]
    assert dollars(DOLLAR * 34 // 100_000) == "$0.00034"
