import asyncio
import random
from importlib.resources import files

import pytest

from modelfleet.domain.errors import FleetError
from modelfleet.store import keys
from modelfleet.store.address import Address
from modelfleet.store.sealing import Key


async def test_lua_reckons_money_exactly_beyond_a_double(store):
    source = (files("modelfleet.store") / "lua/lib/money.lua").read_text()
    source += "return {plus(ARGV[1], ARGV[2]), minus(ARGV[1], ARGV[2]), exceeds(ARGV[1], ARGV[2]) and 1 or 0}"
    rng = random.Random(7)
    cases = [[rng.randrange(10 ** rng.randrange(1, 26)) for _ in "ab"] for _ in range(1000)]
    cases += [[10**12, 1], [10**12 - 1, 1], [0, 0], [2**53 + 1, 2**53]]
    replies = await asyncio.gather(*(store.call("EVAL", source, 0, str(a), str(b)) for a, b in cases))
    assert replies == [[b"%d" % (a + b), b"%d" % max(a - b, 0), int(a > b)] for a, b in cases]


async def test_one_failing_call_does_not_fail_those_sent_with_it(store):
    calls = store.call("SET", "a", 1), store.call("LPUSH", "a", 1), store.call("GET", "a")
    first, second, third = await asyncio.gather(*calls, return_exceptions=True)
    assert (first, third) == (b"OK", b"1")
    assert "WRONGTYPE" in str(second)


async def test_a_store_from_a_later_release_is_refused(store):
    await store.call("SET", keys.FORMAT, 99)
    with pytest.raises(FleetError, match="newer"):
        await store.greet()


def test_sealed_bytes_open_only_in_their_place():
    key = Key()
    sealed = key.seal(b"secret", "here")
    assert key.open(sealed, "here") == b"secret"
    for opener, place in ((key, "there"), (key.derive("node"), "here")):
        with pytest.raises(FleetError):
            opener.open(sealed, place)


@pytest.mark.parametrize("url", ["redis://:hunter2@db:1/0", "sentinel://:hunter2@a:1;sentinel://b:2/0?master=m"])
def test_an_address_is_shown_without_its_password(url):
    assert "hunter2" not in str(Address(url))
