import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from modelfleet import AsyncClient
from modelfleet.config.settings import Settings
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.domain.routing_plan import Template
from modelfleet.store import vetting_plans
from modelfleet.store.batches import Batches, Order
from modelfleet.store.files import File
from modelfleet.store.secrets import Secrets, admin_key
from modelfleet.store.settings import publish
from tests.support.commands import run


def at(folder):
    return Site(folder / "fleet.toml", folder, None)


def keys(folder, *arguments, **options):
    return run(at(folder), "keys", *arguments, **options)


@pytest.fixture
def fleet(tmp_path):
    keys(tmp_path / "fleet", "init")
    return tmp_path / "fleet"


@pytest.mark.parametrize(
    ("role", "files"),
    [
        ("producer", {"content", "operator.pub"}),
        ("front", {"content", "operator.pub", "admin-key"}),
        ("route", {"content", "outgoing", "signing", "operator.pub"}),
        ("host", {"content", "operator.pub"}),
        ("cloud", {"outgoing", "signing.pub"}),
        ("vet", {"content", "operator.pub"}),
    ],
)
def test_a_role_is_issued_its_own_secrets_and_no_others(fleet, tmp_path, role, files):
    keys(fleet, "issue", role, tmp_path / role)
    assert {path.name for path in (tmp_path / role / "secrets").iterdir()} == files
    assert Secrets.load(at(tmp_path / role), "producer" if role == "front" else role).device is None
    assert all(path.stat().st_mode & 0o077 == 0 for path in (tmp_path / role).rglob("*"))


def test_on_one_machine_a_role_still_reads_only_its_own(fleet):
    uses = {
        "content": lambda held: held.content,
        "outgoing": lambda held: held.outgoing,
        "device": lambda held: held.keyring(device=True),
        "signing": lambda held: held.sign_permit(b""),
        "host": lambda held: held.sign_as_host(b""),
    }
    allowed = {
        "producer": {"content", "device"},
        "route": {"content", "outgoing", "signing"},
        "host": {"content", "device", "host"},
        "cloud": {"outgoing"},
        "vet": {"content"},
    }
    for role, names in allowed.items():
        held = Secrets.load(at(fleet), role)
        for name, use in uses.items():
            if name in names:
                assert use(held)
            else:
                with pytest.raises(FleetError, match=f"holds no '{name}' key"):
                    use(held)
    assert all(path.stat().st_mode & 0o077 == 0 for path in fleet.rglob("*"))


def test_rotation_loses_nothing(fleet):
    running = Secrets.load(at(fleet), "route")
    old = running.content.seal(b"job", "place")
    keys(fleet, "rotate")
    new = Secrets.load(at(fleet), "producer").content.seal(b"job", "place")
    assert new[:4] != old[:4]
    assert running.content.open(old, "place") == running.content.open(new, "place") == b"job"

    keys(fleet, "retire", "content", "--yes", fails=True)  # with no store to seal anew, nothing is destroyed
    assert Secrets.load(at(fleet), "producer").content.open(old, "place") == b"job"


async def test_a_retired_key_opens_nothing_and_nothing_is_lost(site, store):
    model = {"adapter": "openai", "runtime": "local", "url": "http://127.0.0.1:1", "model": "m"}
    await publish(store, Settings.model_validate({"models": {"m": model}, "routes": {"r": {"primary": "m"}}}))
    async with AsyncClient.at(site) as client:
        ids = [(await client.submit("r", label, classification=label)).id for label in ("internal", "restricted")]
    leaked, chunks = Secrets.load(site, "producer").content, [b"%02d" % number for number in range(40)]
    batches, file = Batches(store, leaked), File("file-1", "admin", "in.jsonl", "batch", 80, 0, 2**32)
    for chunk in chunks:
        await batches.files.append(file.id, chunk, room=100)
    await batches.files.keep(file, retention=60)
    order = Order("batch_1", "admin", "/", file, "out", "errors", "24h", None, 0, 2**32, 2**32, 60)
    await batches.create(order, lifetime=60)
    template = Template("c", b"", (), ())
    await store.call("RPUSH", vetting_plans.key("r", "templates"), vetting_plans.seal_template(leaked, "r", template))
    before = leaked.seal(b"", "place")

    await asyncio.to_thread(run, site, "keys", "rotate")
    assert "sealed anew: 44." in await asyncio.to_thread(run, site, "keys", "retire", "content", "--yes")
    ring = Secrets.load(site, "producer").content
    with pytest.raises(FleetError, match="does not hold"):
        ring.open(before, "place")
    async with AsyncClient.at(site) as client:
        contents = [(await client.job(id).record()).content() for id in ids]
    assert [content.body["messages"][0]["content"] for content in contents] == ["internal", "restricted"]
    batches = Batches(store, ring)
    assert (await batches.find(order.id)).order == order
    assert [chunk async for chunk in batches.files.read(await batches.files.find(file.id))] == chunks
    assert await store.call("TTL", f"mf:file:{file.id}") > 0
    assert await vetting_plans.read_templates(store, ring, "r") == ([template], 1)


def test_a_staged_key_is_known_everywhere_before_it_is_used(fleet, tmp_path):
    for role in ("vet", "cloud"):
        keys(fleet, "issue", role, tmp_path / role)
    vet, cloud = Secrets.load(at(tmp_path / "vet"), "vet"), Secrets.load(at(tmp_path / "cloud"), "cloud")

    def understood():
        router = Secrets.load(at(fleet), "route")
        sealed = router.content.seal(b"job", "place")
        assert vet.content.open(sealed, "place") == b"job"
        assert cloud.outgoing.open(router.outgoing.seal(b"call", "place"), "place") == b"call"
        assert cloud.verify_permit(b"permit", router.sign_permit(b"permit"))
        return sealed[:4]

    first = understood()
    keys(fleet, "rotate", "--stage")
    assert understood() == first
    listed = json.loads(keys(fleet, "show", "--json"))
    assert [key["state"] for key in listed if key["name"] == "content"] == ["in use", "staged"]
    for role in ("vet", "cloud"):
        keys(fleet, "issue", role, tmp_path / role)
    keys(fleet, "rotate")
    assert understood() != first


def test_only_an_enrolled_key_speaks_for_a_host(fleet, tmp_path):
    keys(fleet, "enrol", "gpu-1", tmp_path / "gpu")
    Secrets.ensure(at(tmp_path / "rogue"), "gpu-1")
    host, rogue = Secrets.load(at(tmp_path / "gpu"), "host"), Secrets.load(at(tmp_path / "rogue"), "host", "gpu-1")
    router = Secrets.load(at(fleet), "route")
    assert host.host == "gpu-1"
    assert router.verify_host(host.enrolment, "gpu-1", b"well", host.sign_as_host(b"well"))
    assert not router.verify_host(host.enrolment, "gpu-1", b"unwell", host.sign_as_host(b"well"))
    assert not router.verify_host(host.enrolment, "gpu-2", b"well", host.sign_as_host(b"well"))
    for enrolment in (rogue.enrolment, host.enrolment, replace(host.enrolment, key=rogue.enrolment.key)):
        assert not router.verify_host(enrolment, "gpu-1", b"well", rogue.sign_as_host(b"well"))
    assert not (fleet / "secrets" / "hosts" / "gpu-1").exists()


def test_retiring_the_operators_key_shuts_out_the_hosts_that_were_not_enrolled_again(fleet, tmp_path):
    for name in ("kept", "lost"):
        keys(fleet, "enrol", name, tmp_path / name)
    sealed = Secrets.load(at(tmp_path / "kept"), "producer").device.seal(b"job", "place")
    keys(fleet, "rotate", "operator")
    keys(fleet, "enrol", "kept", tmp_path / "kept")
    keys(fleet, "retire", "operator", "--yes")
    router = Secrets.load(at(fleet), "route")
    hosts = [Secrets.load(at(folder), "host") for folder in (tmp_path / "kept", fleet, tmp_path / "lost")]
    assert [router.verify_host(h.enrolment, h.host, b"", h.sign_as_host(b"")) for h in hosts] == [True, True, False]
    assert hosts[0].device.open(sealed, "place") == b"job"


def test_processes_that_start_together_agree_on_one_set(tmp_path):
    def start(_):
        Secrets.ensure(at(tmp_path))
        return admin_key(at(tmp_path))

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(start, range(8)))) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["secrets"]


def test_a_lost_or_damaged_key_is_named_and_never_made_anew(fleet):
    (fleet / "secrets" / "outgoing").write_text("{")
    with pytest.raises(FleetError, match="outgoing is damaged"):
        Secrets.load(at(fleet), "cloud")
    (fleet / "secrets" / "content").unlink()
    Secrets.ensure(at(fleet))
    with pytest.raises(FleetError, match=r"holds no 'content' key.*keys issue vet"):
        Secrets.load(at(fleet), "vet")


def test_issuing_never_destroys_a_key(fleet, tmp_path):
    keys(tmp_path / "other", "init")
    assert "another fleet's" in keys(fleet, "issue", "vet", tmp_path / "other", fails=True)
    shutil.copytree(fleet, tmp_path / "backup")
    keys(fleet, "rotate")
    keys(fleet, "issue", "vet", tmp_path / "vet")
    assert "newer" in keys(tmp_path / "backup", "issue", "vet", tmp_path / "vet", fails=True)
    assert "own data folder" in keys(tmp_path / "vet", "rotate", "content", fails=True)


def test_bad_names_and_folders_are_refused(fleet, tmp_path):
    assert "cannot name a host" in keys(fleet, "enrol", "../up", tmp_path / "gpu", fails=True)
    assert not (tmp_path / "gpu").exists()
    keys(fleet, "enrol", "one", tmp_path / "gpu")
    assert "holds the keys of one" in keys(fleet, "enrol", "two", tmp_path / "gpu", fails=True)
    assert "keys init" in keys(tmp_path / "empty", "issue", "vet", tmp_path / "vet", fails=True)


def test_the_administrators_key(fleet, monkeypatch):
    first = admin_key(at(fleet))
    assert first not in keys(fleet, "rotate", "admin") + keys(fleet, "show")
    assert admin_key(at(fleet)) != first
    monkeypatch.setenv("MODELFLEET_API_KEY", "given")
    assert admin_key(at(fleet)) == "given"
