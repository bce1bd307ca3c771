"""Reading a running fleet's registry without the cost of a command."""

import asyncio

from modelfleet.registry import catalogue
from tests.support.waiting import eventually


def wait_for_offers(fleet, model, condition):
    """Until `condition` holds of the model's offers by host. Returns them."""

    async def wait():
        async with fleet.async_client() as client:

            async def offers():
                found = await catalogue.load(client.store, await client.settings(), client.secrets, client.store.now())
                by_host = {offer.host: offer for offer in found.candidates[model].offers}
                return by_host and condition(by_host) and by_host

            return await eventually(offers)

    return asyncio.run(wait())


def wait_for_states(fleet, model, **exclusions):
    """Until each named host's offer has that exclusion, or None."""

    def reached(offers):
        return all(host in offers and offers[host].exclusion == code for host, code in exclusions.items())

    return wait_for_offers(fleet, model, reached)
