import random
from decimal import Decimal

import pytest

from modelfleet.config.options import read_options
from modelfleet.config.settings import Settings, read_settings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.money import DOLLAR, Usage, format_money, parse_money

MODELS = """
[models.small]
adapter = "ollama"
runtime = "local"
url = "http://127.0.0.1:1"
model = "s"

[models.big]
adapter = "openai"
runtime = "cloud"
url = "http://127.0.0.1:1/v1/"
model = "b"
price = { input = 0.15, output = "0.60", cached_input = "0.075" }
"""


def read(tmp_path, text):
    (path := tmp_path / "fleet.toml").write_text(text)
    return read_settings(path)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[routes.a]\nprimary = "smal"', "routes.a: no model is named 'smal'. Did you mean 'small'?"),
        ('[routes.a]\nprimary = "small"\nfallback = []', "routes.a.fallback: unknown key. Did you mean 'fallbacks'?"),
        (
            '[routes.a]\nprimary = "small"\nboundary = "Clod"',
            "routes.a.boundary: 'Clod' is not allowed. Did you mean 'cloud'?",
        ),
        ('[routes.a]\nprimary = "small"\nfallbacks = ["big"]', "'big' is a cloud model, but the route's boundary is"),
        ('[routes.a]\nprimary = "small"\nfallbacks = "big"', "routes.a.fallbacks: expected a list"),
        (
            '[routes.a]\nprimary = "small"\nbudget = { limit = "5,00" }',
            "routes.a.budget.limit: '5,00' is not an amount",
        ),
        ('[routes.a]\nprimary = "small"\nanswer = "("', "routes.a.answer: not a regular expression"),
        ('[routes.a]\nprimary = "small"\nsecondaries = ["small"]', "cannot be among them"),
        ("[routes.a]\nretries = 1", "routes.a: needs a `primary`"),
        ('[models.c]\nadapter = "openai"\nruntime = "cloud"\nurl = "http://x"\nmodel = "m"', "needs a `price`"),
        ("[routes.a", "line 14"),
        ('[routes."my route"]\nprimary = "small"', "routes.my route: a name has up to 100 letters"),
        ('[hosts]\nprobes = ["nvdia"]', "Did you mean 'nvidia'?"),
        ("[routes.a]\nprimary =\N{NO-BREAK SPACE}'small'", "found NO-BREAK SPACE"),
    ],
)
def test_a_fault_is_refused_with_its_place(tmp_path, text, said):
    with pytest.raises(FleetError) as refusal:
        read(tmp_path, MODELS + text + "\n")
    assert said in refusal.value.message
    assert "fleet.toml" in refusal.value.message


def test_a_missing_file_names_the_fix(tmp_path):
    with pytest.raises(FleetError, match="modelfleet init"):
        read_settings(tmp_path / "fleet.toml")
    with pytest.raises(FleetError, match="no model and no route"):
        read(tmp_path, "")


def test_settings_survive_being_published(tmp_path):
    settings = read(
        tmp_path, MODELS + '[routes.a]\nprimary = "small"\nbudget = { limit = "0.10" }\nvalidate = { pattern = "x" }'
    )
    assert Settings.model_validate_json(settings.model_dump_json(by_alias=True, exclude_unset=True)) == settings


def test_a_price_is_exact_even_when_typed_as_a_number(tmp_path):
    price = read(tmp_path, MODELS).models["big"].price
    assert format_money(price.cost(Usage(input=600, cached_input=400, output=100))) == "0.00018"


@pytest.mark.parametrize(
    "options", [{"classification": "secret"}, {"clasification": "confidential"}, {"fallbacks": []}, []]
)
def test_a_misspelt_option_is_refused_rather_than_ignored(options):
    with pytest.raises(FleetError, match="fleet"):
        read_options(options)


def test_money_is_written_and_read_back_exactly():
    rng = random.Random(1)
    for amount in (rng.randrange(10 ** rng.randrange(1, 24)) for _ in range(2000)):
        assert parse_money(format_money(amount)) == amount == Decimal(format_money(amount)) * DOLLAR


@pytest.mark.parametrize("text", ["-1", "NaN", "Infinity", "1e-13", "1e999999999", "", "True"])
def test_money_is_never_rounded_or_guessed(text):
    with pytest.raises(ValueError):
        parse_money(text)
