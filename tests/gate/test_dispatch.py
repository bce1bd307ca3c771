"""The gate, between a real store and a server that logs every byte."""

import asyncio
import hashlib
import multiprocessing
import os
import sys
from dataclasses import dataclass, field

import pytest
from msgspec.structs import replace

from modelfleet import AsyncClient
from modelfleet.adapters import adapter_for
from modelfleet.config.routes import Timeouts
from modelfleet.config.settings import Settings
from modelfleet.config.site import Site
from modelfleet.domain.plans import AttemptError, Node
from modelfleet.gate import manifests, permits
from modelfleet.gate.dispatch import dispatch
from modelfleet.gate.notary import Notary, Signature, verify
from modelfleet.gate.refusals import Refusal
from modelfleet.store import audit, issuing, moves
from modelfleet.store.attempts import Claim
from modelfleet.store.connection import Store
from modelfleet.store.secret_files import SecretFiles
from modelfleet.store.secrets import Secrets
from modelfleet.store.settings import publish
from modelfleet.testing import Fault, Provider
from tests.support.servers import embedded_server

MARKER = "zebra-marker"
SPENT = 7
NODE = Node("n", "first_try", model="big", cloud=True, max_output=8)


def settings_for(url, boundary="cloud"):
    big = {"adapter": "openai", "runtime": "cloud", "url": url, "model": "big", "price": {"request": "0.01"}}
    small = big | {"runtime": "local"}
    route = {"primary": "big" if boundary == "cloud" else "small", "boundary": boundary}
    return Settings.model_validate({"models": {"big": big, "small": small}, "routes": {"r": route}})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    site = Site(folder / "fleet.toml", folder / "data", None)
    Secrets.ensure(site)
    with embedded_server(site):
        yield site


@dataclass
class Published:
    """A cloud attempt as the router leaves it. `go` takes it to the gate, with any argument changed."""

    site: Site
    store: Store
    provider: Provider
    settings: Settings
    arguments: dict = field(default_factory=dict)

    async def submit(self, **options):
        async with AsyncClient.at(self.site) as fleet:
            job = await fleet.submit("r", MARKER, **options)
            self.record = await job.record()
        body = self.record.content().body
        encoded = adapter_for("openai").encode(self.settings.models["big"], "chat", body, max_output=8, stream=False)
        self.encoded, attempt = encoded, f"{job.id}.{self.record.standing.fence}.n"
        self.arguments = {"attempt": attempt, "path": encoded.path, "body": encoded.body}

    async def issue(self, *, site=None, settings=None, node=NODE, age=0):
        router, now = Secrets.load(site or self.site, "route"), self.store.now() - age
        return await permits.issue(
            Notary(router), self.record, settings or self.settings, node=node, now=now, **self.arguments
        )

    async def publish(self, pass_):
        self.pass_ = pass_
        attempt = moves.Attempt(self.arguments["attempt"], "n", "big", "cloud.big", "1", pass_.permit.id)
        move = moves.Move(self.record.job.id, self.record.standing.fence, attempts=[attempt])
        assert (await moves.advance(self.store, move, {}))[0] == "moved"

    async def go(self, pass_=None, *, store=None, worker="one", secrets=None, **changes):
        store, pass_ = store or self.store, pass_ or self.pass_
        given = self.arguments | {"node_id": "n", "model_name": "big", "model": self.settings.models["big"]} | changes
        claim = Claim(store, given["attempt"], worker, 60)

        async def send(path, body):
            connection = adapter_for("openai").connect(given["model"])
            try:
                return await connection.call("chat", replace(self.encoded, path=path, body=body), Timeouts(), None)
            finally:
                await connection.close()

        given.setdefault("consume", lambda permit: claim.spend(permit, pass_.permit.manifest.hex(), len(given["body"])))
        return await dispatch(secrets or Secrets.load(self.site, "cloud"), store, pass_, send=send, **given)

    async def log(self):
        return [entry async for entry in audit.entries(self.store)]


@pytest.fixture
async def attempt(site, store):
    await store.call("FLUSHALL")
    with Provider() as provider:
        made = Published(site, store, provider, settings_for(provider.url))
        await publish(store, made.settings)
        await moves.set_capacity(store, "epoch", {"cloud.big": 10})
        await made.submit()
        await made.publish(await made.issue())
        yield made


async def refused(attempt, reason, /, *args, **changes):
    with pytest.raises(Refusal) as raised:
        await attempt.go(*args, **changes)
    assert (raised.value.code, raised.value.reason) == ("dispatch_refused", reason)
    assert attempt.provider.connections == 0
    last = (await attempt.log())[-1]
    assert (last["event"], last["reason"]) == ("refusal", reason)


async def test_a_permit_lets_its_exact_bytes_out_once(attempt):
    await attempt.go()
    assert [request.raw for request in attempt.provider.requests] == [attempt.arguments["body"]]
    attempt.provider.clear()
    await refused(attempt, "spent", worker="another")
    log = await attempt.log()
    assert [entry["event"] for entry in log] == ["dispatch", "refusal"]
    assert log[0]["permit"] == attempt.pass_.permit.id
    assert MARKER not in str(log)
    assert [entry async for entry in audit.entries(attempt.store, after=log[0]["id"])] == log[1:]


def race(attempt, start):
    """One worker, in a process of its own. Exits with 0 if it sent, and with SPENT if it was told so."""

    async def run():
        async with await Store.open(attempt.site) as store:
            secrets = Secrets.load(attempt.site, "cloud")
            start.wait(120)
            await attempt.go(store=store, worker=str(os.getpid()), secrets=secrets)

    try:
        asyncio.run(run())
    except Refusal as refusal:
        sys.exit(SPENT if refusal.reason == "spent" else 1)


async def test_of_100_workers_that_race_for_a_permit_one_sends(attempt):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__])
    carried = Published(attempt.site, None, None, attempt.settings, attempt.arguments)
    carried.pass_, carried.encoded, start = attempt.pass_, attempt.encoded, processes.Barrier(100)
    racers = [processes.Process(target=race, args=(carried, start), daemon=True) for _ in range(100)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join(120)
    assert sorted(racer.exitcode for racer in racers) == [0] + [SPENT] * 99
    assert (attempt.provider.connections, len(attempt.provider.requests)) == (1, 1)


async def test_an_expired_permit_is_refused(attempt):
    await attempt.submit()
    await attempt.publish(await attempt.issue(age=permits.LIFETIME))
    await refused(attempt, "expired")


async def test_a_forged_permit_is_refused(attempt, tmp_path):
    real, other = attempt.pass_, Site(tmp_path, tmp_path / "other", None)
    Secrets.ensure(other)
    await refused(attempt, "forged", await attempt.issue(site=other))
    for signed in (b"", real.signature.signed[:4] + bytes(64), real.signature.signed[:-1]):
        await refused(attempt, "forged", replace(real, signature=replace(real.signature, signed=signed)))
    own = replace(real.permit, expires=9e9)
    listed = real.signature.digests + hashlib.sha256(permits.signed_bytes(own)).digest()
    await refused(attempt, "forged", replace(real, permit=own, signature=replace(real.signature, digests=listed)))
    changes = {"id": "0", "attempt": "0", "node": "0", "model": "0", "endpoint": (), "expires": 9e9, "manifest": b""}
    assert set(changes) == set(real.permit.__struct_fields__)
    for name, value in changes.items():
        await refused(attempt, "forged", replace(real, permit=replace(real.permit, **{name: value})))
    path, body = real.manifest.parts
    rewritten = replace(real.manifest, parts=(path, manifests.part_of("body", body.scope, b"{}", real.manifest.salt)))
    await refused(attempt, "forged", replace(real, manifest=rewritten), body=b"{}")


async def test_a_permit_cannot_be_aimed_elsewhere(attempt):
    big = attempt.settings.models["big"]
    with Provider() as elsewhere:
        for change in ({"url": elsewhere.url}, {"model": "dearer"}, {"adapter": "ollama"}, {"api_key_env": "OTHER"}):
            await refused(attempt, "other_endpoint", model=big.model_copy(update=change))
        assert elsewhere.connections == 0
    await refused(attempt, "other_endpoint", model_name="small")
    await refused(attempt, "other_attempt", attempt="another.0.n")
    await refused(attempt, "other_attempt", node_id="m")
    await refused(attempt, "changed", path="/embeddings")


async def test_any_changed_byte_is_refused_and_spends_nothing(attempt):
    body = attempt.arguments["body"]
    for at in range(len(body)):
        await refused(attempt, "changed", body=body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :])
    await refused(attempt, "changed", body=body[:-1])
    await attempt.go()
    assert len(attempt.provider.requests) == 1


async def test_an_undeclared_part_is_refused(attempt):
    await refused(attempt, "changed", body=attempt.arguments["body"][:-1] + b',"user":"more"}')
    await refused(attempt, "changed", path=attempt.arguments["path"] + "?more")
    manifest = replace(attempt.pass_.manifest, parts=attempt.pass_.manifest.parts[:1])
    permit = replace(attempt.pass_.permit, manifest=permits.fingerprint(manifest))
    signature = await Notary(Secrets.load(attempt.site, "route")).sign(permits.signed_bytes(permit))
    await refused(attempt, "undeclared_part", permits.Pass(manifest, permit, signature))


async def test_sizes_are_checked_before_anything_else(attempt):
    unsigned, full = replace(attempt.pass_, signature=Signature(b"", b"")), bytes(manifests.PART_CAP)
    await refused(attempt, "too_large", unsigned, body=bytes(manifests.PART_CAP + 1))
    await refused(attempt, "too_large", unsigned, body=full, path="/" * 2**13)
    await refused(attempt, "forged", unsigned, body=full)


async def test_the_gate_refuses_on_an_error_of_its_own(attempt):
    async def broken(_permit):
        raise OSError

    await refused(attempt, "error", consume=broken)
    await refused(attempt, "error", secrets=Secrets.load(attempt.site, "producer"))
    await refused(attempt, "error", replace(attempt.pass_, signature=None))


async def test_no_redirect_is_followed(attempt):
    with Provider() as elsewhere:
        attempt.provider.model("big", fault=Fault("redirect", location=f"{elsewhere.url}/chat/completions"))
        with pytest.raises(AttemptError):
            await attempt.go()
        assert elsewhere.connections == 0


async def test_no_permit_is_issued_past_a_boundary_whatever_the_plan_says(attempt):
    with pytest.raises(Refusal, match="may not leave"):
        await attempt.issue(settings=settings_for(attempt.provider.url, boundary="fleet"))
    with pytest.raises(Refusal, match="may not leave"):
        await attempt.issue(node=replace(NODE, release="unknown"))
    with pytest.raises(Refusal, match="may not leave"):
        await attempt.issue(node=replace(NODE, cloud=False))
    for options in ({"classification": "confidential"}, {"classification": "restricted"}, {"boundary": "fleet"}):
        await attempt.submit(**options)
        with pytest.raises(Refusal, match="may not leave"):
            await attempt.issue()


async def test_a_permit_outlives_a_rotation_but_not_its_keys_retirement(attempt):
    files, worker = SecretFiles.under(attempt.site.data), Secrets.load(attempt.site, "cloud")
    issuing.rotate(files, "signing")
    await attempt.go()
    before = attempt.pass_
    await attempt.submit()
    await attempt.publish(await attempt.issue())
    await attempt.go(secrets=worker)  # which has yet to hear of the new key
    issuing.retire(files, "signing")
    attempt.provider.clear()
    await refused(attempt, "forged", before)


async def test_permits_issued_together_share_a_signature_that_covers_no_other(site):
    notary, cloud = Notary(Secrets.load(site, "route")), Secrets.load(site, "cloud")
    signatures = await asyncio.gather(*(notary.sign(b"%d" % number) for number in range(20)))
    assert len(set(signatures)) == 2
    assert all(verify(cloud, b"%d" % number, signature) for number, signature in enumerate(signatures))
    assert not verify(cloud, b"19", signatures[0])
