"""Providers' list prices, as the genai-prices package knows them. They suggest; fleet.toml alone is charged by."""

from dataclasses import dataclass
from decimal import Decimal

import genai_prices
from genai_prices.types import TieredPrices

_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


@dataclass(frozen=True)
class Listing:
    model: str  # the name that matched, which may be a shorter one than was asked for
    context: int | None
    rates: dict[str, Decimal]  # USD per million tokens, by their names in fleet.toml

    @property
    def setting(self) -> str:
        rates = ", ".join(f'{name} = "{rate:f}"' for name, rate in self.rates.items())
        return f"price = {{ {rates} }}"


def find_listing(url: str, model: str) -> Listing | None:
    try:
        found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, provider_api_url=url)
    except LookupError:
        return None
    given = {name: getattr(found.model_price, theirs, None) for name, theirs in _RATES.items()}
    rates = {name: rate.base if isinstance(rate, TieredPrices) else rate for name, rate in given.items() if rate}
    return Listing(found.model.id, found.model.context_window, {"input": Decimal(0), "output": Decimal(0)} | rates)
