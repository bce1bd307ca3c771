import re
import subprocess
import sys

from tests.support.fleet import ROOT


def run(example):
    done = subprocess.run([sys.executable, "-m", f"examples.{example}"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_contracts():
    printed = run("contracts")
    assert "it cites agreement §7.4, which does not exist" in printed
    assert "checker turned it down: The cap on liability is missing." in printed
    assert "8% a year" not in printed and "[agreement §3.1]" in printed
    assert "Candidate for a person to decide on: True. Reviewed by: checker." in printed
    assert "Requests that the cloud model received: 0" in printed
    assert "cloud: the content may not go there" in printed


def test_triage():
    printed = run("triage")
    assert re.findall(r"(\w+) +by (\w+)", printed) == [
        *[("billing", "fast"), ("delivery", "fast"), ("account", "fast")],
        *[("billing", "large")] * 2,
    ]
    assert "The large model saw: ['It never came, yet you took my money.', 'Give me my money back.']" in printed


def test_consultant():
    told, _, received = run("consultant").partition("Every byte that the outside server received")
    assert "recommended: Fix the database first. (by outside)" in told
    assert "sees only design#Architecture, redacted and released as public by rule outline" in told
    assert "two gateways and one queue" in received
    for secret in ("nordwind", "kestrel", "2.4 million", "orders-db", "10.20.0.7", "dba@", "horse", "what must we"):
        assert secret not in received.lower()


def test_vision():
    printed = run("vision")
    assert re.findall(r"\((\d+) of 500\)", printed) == ["499", "387"]
    assert "sharp is better, at 95% confidence. Neither model was activated." in printed
    assert len(re.findall(r"^(?:sharp|blurry) +local .* - *$", printed, re.MULTILINE)) == 2
