from random import Random

import pytest

from benchmarks.classes import asking, score, words
from modelfleet.config.vetting import RouteVetting
from modelfleet.vetting.discovery import Discovery
from modelfleet.vetting.matcher import Matcher
from modelfleet.vetting.prompts import Prompt
from tests.support.fleet import ROOT

REPLAY = ROOT.parent / "shared" / "replay"
WRAPPER = "You are the assistant of a shop that sells garden tools. Be brief, be kind, and never make up a price. "


def learn(templates, *, each=25, fill=lambda random: words(random, random.randrange(5, 60)), order=None):
    """The classes that later prompts of each template fall in."""
    random, discovery = Random(0), Discovery()
    chosen = [template for template in templates for _ in range(each)]
    (order or random.shuffle)(chosen)
    for number, template in enumerate(chosen):
        discovery.see(str(number), asking(template.format(fill(random))))
    matcher = Matcher(discovery.matcher.templates.values())
    return [
        {matcher.match(asking(template.format(fill(random))).features()) for _ in range(10)} for template in templates
    ]


def assert_one_class_each(found):
    assert all(len(classes) == 1 and None not in classes for classes in found), found
    assert len(set.union(*found)) == len(found)


@pytest.mark.parametrize("order", [None, list.sort])
def test_the_variable_text_may_come_first_last_or_in_the_middle(order):
    templates = [
        "Say in one word whether the review below is good or bad. {}",
        "{} Now write a headline for the article that you have just read.",
        "My neighbour wrote: {} What should I say to her in return?",
        "Summarize: {}",
    ]
    assert_one_class_each(learn(templates, order=order))


@pytest.mark.parametrize("order", [None, list.sort])
def test_templates_that_share_a_wrapper_are_told_apart(order):
    tasks = ["Name the tool that the customer asks about: {}", "Rate how angry this is, from one to five: {}"]
    assert_one_class_each(learn([WRAPPER + task for task in tasks], each=60, order=order))


def test_one_word_can_make_another_class():
    templates = [WRAPPER + f"Translate into {language} what follows. {{}}" for language in ("French", "German")]
    assert_one_class_each(learn(templates, each=40))
    operations = [f"Compute {name}({{}})" for name in ("Add", "Subtract", "Multiply", "Divide")]
    assert_one_class_each(learn(operations, fill=lambda random: f"{random.randrange(999)}, {random.randrange(99)}"))


def test_a_script_without_spaces():
    def fill(random):
        return "".join(chr(random.randrange(0x4E00, 0x9000)) for _ in range(40))

    assert_one_class_each(
        learn(
            [
                "请把下面的文字翻译成英文。不要解释、不要添加任何内容。{}",
                "{}。以上评论是正面的还是负面的、请只回答一个词。",
            ],
            fill=fill,
        )
    )


def test_unrelated_prompts_and_repeats_make_no_class():
    assert learn(["{}"], each=300) == [{None}]
    assert learn([WRAPPER], each=50) == [{None}]


@pytest.mark.parametrize(
    "shaping", [{"tools": [{"function": {"name": "find"}}]}, {"response_format": {"type": "json"}}]
)
def test_tools_and_output_format_are_part_of_the_class(shaping):
    body, route = {"messages": [{"role": "user", "content": f"Task: {WRAPPER}"}]}, RouteVetting()
    assert not Prompt(body).features() & Prompt(body | shaping).features()
    assert Prompt(body).given_class(route, "refunds") != Prompt(body | shaping).given_class(route, "refunds")


def test_a_label_comes_before_a_pattern_and_text_in_it_is_never_a_name():
    route, prompt = RouteVetting(classes={"garden": "tools", "all": "."}), asking(WRAPPER)
    assert [prompt.given_class(route, label) for label in (None, "mine")] == ["garden", "mine"]
    assert "Smith" not in prompt.given_class(route, "Mrs Smith's refund")


@pytest.mark.skipif(not REPLAY.exists(), reason="needs the recorded templates")
def test_real_templates_are_found_from_20_prompts_each():
    classes, purity, matched = score(REPLAY, seed=7)
    assert classes <= 60
    assert purity >= 0.95
    assert matched >= 0.9
