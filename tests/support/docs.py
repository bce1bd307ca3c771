"""The examples in the docs."""

import re
import shlex

from tests.support.fleet import ROOT


def examples(page, language, *, under=""):
    """The fenced blocks of a page, from the heading `under` onwards."""
    text = (ROOT / page).read_text()
    return re.findall(rf"^```(?:{language})\n(.*?)^```", text[text.index(f"# {under}") :], re.MULTILINE | re.DOTALL)


def commands(page):
    """The arguments of each `modelfleet` line in a page's shell blocks, up to any pipe or redirection."""
    text = "".join(examples(page, "sh|console")).replace("\\\n", "")
    lines = re.findall(r"^(?:\$ )?modelfleet (.*)", text, re.MULTILINE)
    return [shlex.split(re.split(r" (?:[|<>]|&&?)(?: |$)", line)[0], comments=True) for line in lines]
