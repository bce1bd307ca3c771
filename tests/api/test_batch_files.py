"""The files that `modelfleet run` reads and writes, as people really save them."""

import json
from pathlib import Path

import pytest

from modelfleet.client.batches.inputs import Input
from modelfleet.client.batches.outputs import open_output
from modelfleet.domain.errors import FleetError
from tests.support.requests import batch_line, chat

CLEAN = 'id,prompt,temperature\na,"Café, ""why""?",0.5\nb,"two\nlines",\n'
REQUESTS = [("a", chat("r", 'Café, "why"?', temperature=0.5)), ("b", chat("r", "two\nlines"))]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="in.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Input(tmp_path / name, **{"usual_route": "r"} | options)

    return save


def read(source):
    return [line.fault.message if line.fault else (line.custom_id, line.body) for line in source.lines()]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        f"Export of March, all teams\n\n{CLEAN}\n,,\nid,prompt,temperature\n",
        f"```csv\n{CLEAN}```\n",
        'sep=;\nID; Prompt ;Temperature\na; "Café, ""why""?";0,5\nb;"two\nlines"\n',
        '\ttemperature\tPROMPT\tCustom ID\t\n\t0.5\tCafé, "why"?\ta\t\n\t\t"two\nlines"\tb\t\n',
        '{"ID": "a", "Prompt": "Café, \\"why\\"?", "temperature": 0.5}\n\n// b\n{"id": "b", "prompt": "two\\nlines"}',
        "".join(json.dumps({"custom_id": name, **body}) + "\r\n" for name, body in REQUESTS),
        "".join(json.dumps({"custom_id": name, "body": body}) + "\n" for name, body in REQUESTS),
    ],
)
def test_every_way_of_saving_gives_the_same_requests(saved, text):
    assert read(saved(text)) == REQUESTS


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_and_can_be_given(saved, encoding):
    assert read(saved(CLEAN.encode(encoding), encoding=encoding)) == REQUESTS
    try:
        complaint = read(saved(CLEAN.encode(encoding)))[0]
    except FleetError as error:
        complaint = error.message
    assert "--encoding" in complaint


def test_in_a_single_column_a_comma_is_text(saved):
    expected = [("row-1", chat("r", "Hello, world")), ("row-2", chat("r", "a; b"))]
    assert read(saved('Question\nHello, world\n\n"a; b"\n', column="question")) == expected
    assert read(saved('"Hello, world"\n"a; b"\n', "in.jsonl")) == expected


def test_columns_set_the_route_system_text_and_classification_and_the_rest_are_kept(saved):
    text = "prompt,system,model,classification,max_tokens,Team\nhi,Be brief.,big, Confidential ,20.0,red\n"
    (line,) = saved(text).lines()
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]
    fields = {"messages": messages, "max_tokens": 20, "fleet": {"classification": "confidential"}}
    assert (line.body, line.columns) == (fields | {"model": "big"}, {"Team": "red"})
    (line,) = saved(text, route="small").lines()
    assert (line.body["model"], line.columns) == ("small", {"model": "big", "Team": "red"})


@pytest.mark.parametrize("written", [20, 20.0, "20", "20.0"])
def test_a_number_is_read_in_every_form_of_line(saved, written):
    body = chat("r", "hi", max_tokens=written)
    lines = [{"prompt": "hi", "max_tokens": written}, body, {"body": body}]
    bodies = [line.body for line in saved("\n".join(map(json.dumps, lines)), "in.jsonl").lines()]
    assert [repr(body["max_tokens"]) for body in bodies] == ["20"] * 3


def test_a_cell_for_stop_is_text_or_a_list(saved):
    lines = saved('prompt;stop\na;END\nb;["x", "y"]\nc;[\nd;5\n').lines()
    assert [line.body["stop"] for line in lines] == ["END", ["x", "y"], "[", "5"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b,one, two,5,x", "more cells"),
        ("b,,5", "`prompt` is empty"),
        ('b,"said" so', "quotes do not match"),
        ('b,hi,"1,200"', "`max_tokens` is '1,200'"),
        ("b,hi,1.000", "`max_tokens` is '1.000'. Write it as a whole number"),
        ("a,again", "already has the id 'a'"),
        ("b,hi,,Confidential", "only a `classification` is obeyed"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_are_read(saved, row, cause):
    first, bad, last = read(saved(f"id,prompt,max_tokens,clasification\na,first\n{row}\nc,last\n"))
    assert (first, last) == (("a", chat("r", "first")), ("c", chat("r", "last")))
    assert bad.startswith("Line 3: ") and cause in bad


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "cut', "JSON"),
        ('{"prompt": "a", "team": NaN}', "no NaN"),
        ("{'prompt': 'a'}", "Python's notation"),
        ('{"prompt": "a\tb"}', "must be escaped"),
        ('{"prompt": "cut \\ud83d"}', "half of a character"),
        ("[1]", "one JSON object"),
        ('{"text": "hi"}', "expected `prompt`"),
        ('{"prompt": "a", "Prompt": "b"}', "differ only in case"),
        ('{"url": "/v1/chat/completion", "body": {}}', "Did you mean '/v1/chat/completions'"),
        ('{"body": {}, "fleet": {"classification": "confidential"}}', "unknown key 'fleet'"),
        ('{"prompt": "a", "deep": ' + "[" * 500 + "]" * 500 + "}", "nested"),
    ],
    ids=range(11),
)
def test_a_bad_json_line_is_named_and_the_rest_are_read(saved, line, cause):
    first, bad, last = read(saved(f"{batch_line('a', 'r', 'first')}{line}\n{batch_line('c', 'r', 'last')}", "in.jsonl"))
    assert (first, last) == (("a", chat("r", "first")), ("c", chat("r", "last")))
    assert bad.startswith("Line 2: ") and cause in bad


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("in.csv", "id,question\n1,hi\n", "--column"),
        ("in.csv", "prompt,Prompt\na,b\n", "two columns"),
        ("in.csv", 'prompt\n"never closed\nsecond\n', "line 2: its quotes"),
        ("in.csv", "", "empty"),
        ("in.json", '[\n"a",\n"b"\n]', "one JSON document"),
        ("in.xlsx", "PK", "Save the sheet as CSV"),
    ],
)
def test_an_ambiguous_file_is_refused_before_anything_is_sent(saved, tmp_path, name, text, cause):
    with pytest.raises(FleetError, match=cause), open_output(saved(text, name), tmp_path / "out.jsonl"):
        pass
    assert not (tmp_path / "out.jsonl.resume").exists()


def test_an_output_never_replaces_the_input_or_a_strangers_file(saved, tmp_path):
    source, notes = saved(CLEAN, "in.txt"), saved("My notes", "notes.txt").path
    for target, cause in (
        (source.path, "file of its own"),
        (Path("-"), "file of its own"),
        (tmp_path / "out.csv", "JSON Lines, not a table"),
        (notes, "not a batch's output"),
    ):
        with pytest.raises(FleetError, match=cause), open_output(source, target):
            pass
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"in.txt": CLEAN, "notes.txt": "My notes"}
