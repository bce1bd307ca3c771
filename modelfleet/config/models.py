"""`[models.NAME]`: one runtime serving one model."""

from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from modelfleet.config.base import Amount, Rate, Section
from modelfleet.config.records import ModelRecord
from modelfleet.domain.money import Money, Usage
from modelfleet.domain.privacy import Runtime


class Price(Section):
    """Written in USD per million tokens, and `request` per call. Held in picodollars per token."""

    input: Rate | None = None
    output: Rate | None = None
    cached_input: Rate | None = None  # defaults to `input`
    cache_write: Rate | None = None  # defaults to `input`
    request: Amount | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.input is None) != (self.output is None) or (self.input is None and self.request is None):
            raise ValueError('give both `input` and `output` ("0" if one is free), or `request` alone')
        return self

    def cost(self, usage: Usage) -> Money:
        rate = self.input or 0
        return (
            (self.request or 0)
            + usage.input * rate
            + usage.output * (self.output or 0)
            + usage.cached_input * (rate if self.cached_input is None else self.cached_input)
            + usage.cache_write * (rate if self.cache_write is None else self.cache_write)
        )

    def ceiling(self, input_tokens: int, output_tokens: int) -> Money:
        """The cost with every input token at the dearest rate that could apply."""
        rate = max(self.input or 0, self.cached_input or 0, self.cache_write or 0)
        return (self.request or 0) + input_tokens * rate + output_tokens * (self.output or 0)


class ModelSettings(ModelRecord):
    adapter: str
    runtime: Runtime
    url: str = ""
    model: str
    # Named like a variable, so that a key pasted here by mistake is not published to the store.
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    concurrency: PositiveInt  # local: per host; cloud: across the fleet
    max_output: PositiveInt = 4096  # the cap sent when a request has none
    price: Price
    requests_per_minute: PositiveInt | None = None
    tokens_per_minute: PositiveInt | None = None
    trains: bool | None = None  # whether a cloud provider trains on what it is sent
    retention_days: NonNegativeInt | None = None  # how long a cloud provider keeps it
    needs_approval: bool = False
    forward_fields: tuple[str, ...] = ()  # further request fields that a cloud model may be sent
    options: dict[str, Any] = Field(default_factory=dict)  # the adapter's own settings

    @model_validator(mode="before")
    @classmethod
    def _defaults_by_runtime(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("runtime") != "cloud":
            return {"concurrency": 4, "price": {"request": "0"}} | given
        if "price" not in given:
            raise ValueError('a cloud model needs a `price`, such as price = { input = "2.50", output = "10.00" }')
        return {"concurrency": 256} | given

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if url and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0):
            raise ValueError("expected an address that starts with http:// or https://")
        if parts.username or parts.password:
            raise ValueError("leave credentials out of the address, and name their variable in `api_key_env`")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.adapter == "python" and self.cloud:
            raise ValueError('the python adapter runs in the worker, so it needs runtime = "local"')
        if self.adapter != "python" and not self.url:
            raise ValueError("`url` is missing")
        return self

    @property
    def cloud(self) -> bool:
        return self.runtime == "cloud"
