"""The examples in the docs."""

import re

from tests.support.fleet import ROOT


def examples(page, language, *, under=""):
    """The fenced blocks of a page, from the heading `under` onwards."""
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text[text.index(f"# {under}") :], re.MULTILINE | re.DOTALL)
