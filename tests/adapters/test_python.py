"""The forms that a function may take."""

import threading

import pytest

from modelfleet.domain.jobs import text_of
from modelfleet.domain.money import Usage
from modelfleet.domain.plans import AttemptError
from tests.support.adapters import Line, settings

release = threading.Event()


def plain(request, greeting):
    return f"{greeting} {request['max_tokens']}"


async def coroutine(request, greeting):
    return plain(request, greeting)


def generator(request, greeting):
    yield from plain(request, greeting)


def completion(request, greeting):
    usage = {"prompt_tokens": 3, "completion_tokens": 2}
    return {"choices": [{"message": {"content": plain(request, greeting)}}], "usage": usage}


def vectors(request):
    return [[float(len(text))] for text in request["input"]]


def raises(request):
    raise SystemExit("no weights")


def nonsense(request):
    return None


def stalls(request):
    yield "One"
    release.wait(60)


def line_to(name, **options):
    return Line(settings("python", "", model=f"{__name__}:{name}", options=options))


@pytest.mark.parametrize("name", ["plain", "coroutine", "generator", "completion"])
async def test_each_form_gives_a_completion_and_frames(name):
    async with line_to(name, greeting="Hi") as line:
        proposal = await line.call(cap=5, stream=True)
    assert text_of(proposal.response) == line.text == "Hi 5"
    assert line.choices[-1]["finish_reason"] == proposal.response["choices"][0]["finish_reason"] == "stop"
    assert proposal.usage == (Usage(3, 2) if name == "completion" else None)


async def test_vectors_are_an_embedding():
    async with line_to("vectors") as line:
        proposal = await line.call("embedding", input=["a", "bc"])
    assert [row["embedding"] for row in proposal.response["data"]] == [[1], [2]]


@pytest.mark.parametrize(("name", "message"), [("raises", "no weights"), ("nonsense", "cannot be read")])
async def test_a_broken_function_is_a_fault_of_the_attempt_alone(name, message):
    async with line_to(name) as line:
        with pytest.raises(AttemptError, match=message):
            await line.call()


async def test_a_function_that_blocks_is_left_behind_at_the_time_out():
    async with line_to("stalls") as line:
        with pytest.raises(AttemptError, match="idle"):
            await line.call(timeouts={"idle": 0.05})
    release.set()


async def test_a_function_that_does_not_import_is_a_missing_model():
    async with line_to("absent") as line:
        assert (await line.connection.inspect()).fault == "model_missing"
