"""Detectors of secrets and personal data. Each yields the spans that it finds, and imports its library on first use."""

import functools
import ipaddress
import re
import sys
from collections.abc import Callable, Iterator, Sequence

Spans = Iterator[tuple[int, int]]
Detector = Callable[[str, Sequence[str]], Spans]

# detect-secrets knows the forms of tokens. It leaves out newer ones, and marks only the first line of a private key.
_MORE_SECRETS = (
    r"(?s)-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY.*?(?:-----END [A-Z0-9 ]{1,50}-----|\Z)",
    r"\b(?:sk-|sk_live_|hf_|gsk_|xai-|AIza|github_pat_|npm_)[\w-]{20,}",
    r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
    r"(?i)(?:pass(?:word|wd|phrase)|_pass|;pwd|secret|(?:api|access|private|secret)[_-]?key(?:_base)?|token)"
    r"[\"']?[ \t]{0,32}(?::=|=>|[:=])[ \t]{0,32}[\"']?[^\s\"']{8,}",
    r"\b(?:Bearer|Basic) [\w.~+/=-]{20,}",
    r"://:[^\s/@:]+@",
)
# These take quadratic time on a long line, or match plain words.
_SKIPPED_PLUGINS = {
    *("JwtTokenDetector", "OpenAIDetector", "NpmDetector", "IPPublicDetector", "ArtifactoryDetector"),
    *("CloudantDetector", "SoftlayerDetector", "IbmCloudIamDetector", "IbmCosHmacDetector"),
}
_EMAIL = re.compile(r"(?<![\w.+%'-])[\w.+%'-]++@[\w-]++(?:\.[\w-]++)+")
_GROUP = re.compile(r"[^\W_]+")
_DIGITS = re.compile(r"(?<!\d)(?:\d(?:[ -]?\d){12,}+|\d{4}(?:[\s.\u2010-\u2015-]{1,3}\d{4}){3,}+)")
_CARD_START = re.compile(r"(?<!\d)(?:[3-6]|2[2-7])")
_IBAN = re.compile(r"(?i)\b[a-z]{2}\d\d(?=((?:[ -]?[a-z0-9]){11,30}))")
_NATIONAL_ID = re.compile(r"(?<!\d)(?:\d{3}[ -]\d\d[ -]\d{4}|\d{11}|[12](?: ?[\dAB]){14})(?!\d)")
_ADDRESS = re.compile(r"(?<![\w.])(?:\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)|(?:[\da-fA-F]{0,4}:){2,7}[\da-fA-F]{1,4}\b)")


@functools.cache
def _secret_patterns() -> list[re.Pattern[str]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    plugins: list[type] = list(get_mapping_from_secret_type_to_class().values())
    kept = [plugin for plugin in plugins if plugin.__name__ not in _SKIPPED_PLUGINS]
    known = [pattern for plugin in kept if issubclass(plugin, RegexBasedDetector) for pattern in plugin().denylist]
    return [*map(re.compile, _MORE_SECRETS), *known]


def _secrets(text: str, _regions: Sequence[str]) -> Spans:
    return (found.span() for pattern in _secret_patterns() for found in pattern.finditer(text))


def _email(text: str, _regions: Sequence[str]) -> Spans:
    return (found.span() for found in _EMAIL.finditer(text))


def _phone(text: str, regions: Sequence[str]) -> Spans:
    from phonenumbers import PhoneNumberMatcher

    # By default the matcher gives up after so many false starts, and would pass what follows them.
    for region in regions:
        yield from ((found.start, found.end) for found in PhoneNumberMatcher(text, region, max_tries=sys.maxsize))


def _card(text: str, _regions: Sequence[str]) -> Spans:
    from stdnum import luhn

    def is_card(digits: str) -> bool:
        return 13 <= len(digits) <= 19 and luhn.is_valid(digits)

    for run in _DIGITS.finditer(text):
        for group in _CARD_START.finditer(text, *run.span()):
            yield from _groups_that(is_card, text, group.start(), min(run.end(), group.start() + 40))


def _iban(text: str, _regions: Sequence[str]) -> Spans:
    from stdnum import iban

    for found in _IBAN.finditer(text):
        yield from _groups_that(lambda given: iban.is_valid(given, False), text, found.start(), found.end(1))


def _groups_that(valid: Callable[[str], bool], text: str, start: int, end: int) -> Spans:
    """A spaced number may be followed by another, such as an expiry date, so each of its gaps is tried as its end."""
    joined = ""
    for group in _GROUP.finditer(text, start, end):
        joined += group[0]
        if valid(joined):
            yield start, group.end()


def _national_id(text: str, _regions: Sequence[str]) -> Spans:
    from stdnum.fr import nir
    from stdnum.pl import pesel
    from stdnum.us import ssn

    for found in _NATIONAL_ID.finditer(text):
        if any(kind.is_valid("".join(_GROUP.findall(found[0]))) for kind in (ssn, pesel, nir)):
            yield found.span()


def _ip_address(text: str, _regions: Sequence[str]) -> Spans:
    for found in _ADDRESS.finditer(text):
        try:
            ipaddress.ip_address(found[0])
        except ValueError:
            continue
        yield found.span()


PERSONAL: dict[str, Detector] = {
    "email": _email,
    "card": _card,
    "iban": _iban,
    "national_id": _national_id,
    "ip_address": _ip_address,
    "phone": _phone,
}
DETECTORS: dict[str, Detector] = {"secrets": _secrets, **PERSONAL}
