"""Files and batches with the official client, and `modelfleet run`, through a real fleet."""

import json
import os
import signal
import threading
from collections import Counter

import openai
import pytest

from modelfleet.client.batches.inputs import Input
from modelfleet.client.batches.running import WINDOW_LINES
from modelfleet.testing import Fault, Reply
from tests.support.docs import examples
from tests.support.fleet import until
from tests.support.requests import batch_line, code_of, ended_batch, outputs_in, start_batch, text_in
from tests.support.servers import free_port


def numbered_lines(count, route="cloud"):
    return [batch_line(f"id-{n}", route, f"prompt {n}") for n in range(count)]


def all_answered(outputs, count):
    return {name: text_in(line) for name, line in outputs.items()} == {
        f"id-{n}": f"echo prompt {n}" for n in range(count)
    }


def test_files_are_stored_sealed_listed_in_pages_and_deleted(fleet, gpt):
    content = b"a confidential line\n" * 50_000
    made = [gpt.files.create(file=("wyciąg.jsonl", content), purpose="batch")]
    lifetime = {"anchor": "created_at", "seconds": 3600}
    made += [gpt.files.create(file=("small", b"{}"), purpose="batch", expires_after=lifetime) for _ in range(2)]
    assert (gpt.files.retrieve(made[0].id).filename, made[0].bytes) == ("wyciąg.jsonl", len(content))
    assert made[1].expires_at - made[1].created_at == 3600
    assert gpt.files.content(made[0].id).content == content
    assert not any(b"confidential line" in path.read_bytes() for path in fleet.site.data.rglob("*") if path.is_file())

    assert list(gpt.files.list(limit=2, purpose="batch"))[:3] == made[::-1]
    assert list(gpt.files.list(limit=1, order="asc", after=made[0].id)) == made[1:]
    assert all(gpt.files.delete(file.id).deleted for file in made)
    with pytest.raises(openai.NotFoundError):
        gpt.files.content(made[0].id)


def test_a_bad_upload_is_refused_and_leaves_nothing(fleet, http):
    before = fleet.redis().hgetall("mf:files:bytes") | {b"total": None}
    cut = b'--b\r\ncontent-disposition: form-data; name="file"\r\n\r\n' + b"x" * 2**19
    form = {"content-type": "multipart/form-data; boundary=b"}
    for request in (
        {"json": {"file": "text"}},
        {"files": {"file": b"{}"}, "data": {"purpose": "fine-tune"}},
        {"files": {"file": b"{}"}},
        {"files": {"file": b""}, "data": {"purpose": "batch"}},
        {"files": [("file", b"{}"), ("file", b"{}")], "data": {"purpose": "batch"}},
        {"content": cut, "headers": form},
        {"content": b"not a form", "headers": form},
    ):
        assert code_of(http.post("/v1/files", **request)) == (400, "invalid_request")
    assert fleet.redis().hgetall("mf:files:bytes") | {b"total": None} == before


def test_bad_lines_go_to_the_error_file_and_the_rest_run(gpt, provider):
    provider.model("local", fault="policy")
    bad = ["{broken\n", batch_line("id-0", "cloud", "again"), batch_line("route", "nowhere", "x"), "\r\n"]
    bad += [batch_line("refused", "local", "x"), batch_line("device", "local", "x", fleet={"boundary": "device"})]
    first, *rest = numbered_lines(3)
    batch = ended_batch(
        gpt, start_batch(gpt, ["\ufeff", first, *bad, *rest[:-1], rest[-1].rstrip()], metadata={"a": "b"})
    )
    assert (batch.status, batch.metadata) == ("completed", {"a": "b"})
    assert batch.request_counts.to_dict() == {"total": 8, "completed": 3, "failed": 5}
    assert all_answered(outputs_in(gpt.files.content(batch.output_file_id).text), 3)
    errors = outputs_in(gpt.files.content(batch.error_file_id).text)
    assert errors.pop("refused")["response"]["status_code"] == 400
    assert {name: line["error"]["code"] for name, line in errors.items()} == {
        "line-2": "invalid_line",
        "line-3": "invalid_line",
        "route": "model_not_found",
        "device": "permission_denied",
    }
    assert batch in list(gpt.batches.list())


def test_a_batch_of_embeddings(gpt):
    line = json.dumps({"custom_id": "e", "body": {"model": "local", "input": "text"}})
    batch = ended_batch(gpt, start_batch(gpt, [line], endpoint="/v1/embeddings"))
    assert len(outputs_in(gpt.files.content(batch.output_file_id).text)["e"]["response"]["body"]["data"]) == 1


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
def test_a_stopped_batch_keeps_its_answers_and_stops_its_calls(gpt, provider, ending):
    provider.model("local", hold=threading.Event())
    lines = [*numbered_lines(2), *(batch_line(f"held-{n}", "local", "x") for n in range(5))]
    batch = start_batch(gpt, lines, window="24h" if ending == "cancelled" else "3s")
    if ending == "cancelled":
        until(lambda: gpt.batches.retrieve(batch.id).request_counts.completed == 2 and provider.calls("local"))
        with pytest.raises(openai.ConflictError, match=batch.id):
            gpt.files.delete(batch.input_file_id)
        assert gpt.batches.cancel(batch.id).status == "cancelling"
    batch = ended_batch(gpt, batch)
    counts, errors = batch.request_counts, outputs_in(gpt.files.content(batch.error_file_id).text)
    assert (batch.status, counts.completed + counts.failed, len(errors)) == (ending, 7, counts.failed)
    assert {line["error"]["code"] for line in errors.values()} == {f"batch_{ending}"}
    if ending == "cancelled":
        assert all_answered(outputs_in(gpt.files.content(batch.output_file_id).text), 2)
    until(lambda: all(call.abandoned for call in provider.calls("local")))


def test_one_approval_covers_a_batch_larger_than_the_window(gpt, http, fleet):
    count = WINDOW_LINES + 5
    batch = start_batch(gpt, numbered_lines(count, "approved"))
    redis = fleet.redis()
    until(lambda: int(redis.hget("mf:counts", "state|awaiting_approval") or 0) == count, every=0.2)
    http.post(f"/v1/approvals/{batch.id}/deny").raise_for_status()
    errors = outputs_in(gpt.files.content(ended_batch(gpt, batch).error_file_id).text)
    assert Counter(line["error"]["code"] for line in errors.values()) == {"approval_denied": count}


def test_run_answers_in_order_and_again_sends_only_what_is_new(fleet, provider, tmp_path):
    source, target = tmp_path / "in.csv", tmp_path / "out.jsonl"
    source.write_text("Tickets\n\nID;Prompt;Team\na;first;red\nb;refuse;red\nc;;red\nd;third, and last;blue\n")
    model = provider.model("cloud", reply=lambda r: Fault("policy") if r.prompt == "refuse" else f"echo {r.prompt}")
    done = fleet.cli("run", source, "-o", target, "--route", "cloud", check=False)
    assert (done.returncode, "2 succeeded, 2 failed" in done.stdout) == (1, True)
    assert "Line 6: its `prompt` is empty" in done.stderr
    outputs = outputs_in(target.read_text())
    assert list(outputs) == ["a", "b", "c", "d"]
    assert (text_in(outputs["d"]), outputs["d"]["columns"]) == ("echo third, and last", {"Team": "blue"})

    provider.clear()
    model.reply = "Now fine."
    source.write_text(source.read_text().replace("c;;", "c;mended;").replace("first", "edited"))
    report = fleet.json("run", source, "-o", target, "--route", "cloud")
    assert (report["succeeded"], report["resumed"], report["failed"]) == (4, 1, 0)
    assert sorted(request.prompt for request in provider.requests) == ["edited", "mended", "refuse"]
    assert [text_in(line) for line in outputs_in(target.read_text()).values()] == [
        *["Now fine."] * 3,
        "echo third, and last",
    ]
    assert text_in(outputs_in((tmp_path / "out.jsonl.earlier").read_text())["a"]) == "echo first"


def test_rows_without_ids_are_not_paid_for_again_when_they_move(fleet, provider, tmp_path):
    source, target = tmp_path / "in.csv", tmp_path / "out.jsonl"
    source.write_text("prompt,team\ngone,red\nsame,red\nsame,blue\nlast,red\n")
    fleet.cli("run", source, "-o", target, "--route", "cloud")
    assert len(provider.requests) == 4
    provider.clear()
    source.write_text("prompt,team\nsame,red\nsame,blue\nsame,grey\nlast,green\n")
    assert fleet.json("run", source, "-o", target, "--route", "cloud")["resumed"] == 3
    assert [request.prompt for request in provider.requests] == ["same"]
    assert [
        (name, text_in(line), line["columns"]["team"]) for name, line in outputs_in(target.read_text()).items()
    ] == [
        ("row-1", "echo same", "red"),
        ("row-2", "echo same", "blue"),
        ("row-3", "echo same", "grey"),
        ("row-4", "echo last", "green"),
    ]


def test_a_file_of_blank_lines_fails_as_a_whole(gpt):
    batch = ended_batch(gpt, start_batch(gpt, ["\n", " \r\n"]))
    assert (batch.status, batch.errors.data[0].message) == ("failed", "The file has only blank lines")


def test_a_plain_prompt_in_a_batch_of_embeddings_is_not_run_as_a_chat(gpt, provider):
    batch = ended_batch(gpt, start_batch(gpt, ['{"model": "cloud", "prompt": "hi"}'], endpoint="/v1/embeddings"))
    assert "needs a `body`" in gpt.files.content(batch.error_file_id).text
    assert not provider.requests


def test_ask_says_when_an_answer_is_a_fallbacks_or_cut_short(fleet, provider):
    provider.model("cloud", faults=["server_error"])
    provider.model("local", reply=Reply("Once upon", finish="length"))
    done = fleet.cli("ask", "either", "hi")
    assert done.stdout == "Once upon\n"
    assert "local (a fallback)" in done.stderr and "stops at its cap" in done.stderr


def test_the_examples_in_the_docs_run(fleet, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODELFLEET_API_KEY", fleet.api_key)
    lines = "".join(examples("docs/batches.md", "json"))
    (tmp_path / "requests.jsonl").write_text(lines.splitlines()[0].replace('"support"', '"cloud"'))
    for code in (*examples("docs/http.md", "python"), *examples("docs/batches.md", "python")):
        exec(code.replace("http://127.0.0.1:8750", fleet.url).replace('"support"', '"cloud"'), {})
    assert capsys.readouterr().out.count("echo Where is my order?") == 3

    for language, name in (("json", "in.jsonl"), ("csv", "in.csv")):
        for text in examples("docs/batches.md", language):
            (tmp_path / name).write_text(text)
            assert [line.fault for line in Input(tmp_path / name, "support").lines() if line.fault] == []


def test_a_second_front_takes_over_a_batch(fleet, provider, client_of):
    hold = provider.model("cloud", reply=lambda request: f"echo {request.prompt}", hold=threading.Event()).hold
    port = free_port()
    second = fleet.spawn("serve", "--port", port)
    until(lambda: f'"port": {port}' in fleet.logs())
    first = fleet.kill("serve", signal.SIGSTOP)
    try:
        client = client_of(fleet.api_key).with_options(base_url=f"http://127.0.0.1:{port}/v1")
        batch = start_batch(client, numbered_lines(20))
        until(lambda: len(provider.requests) == 20)
        second.kill()
    finally:
        os.kill(first, signal.SIGCONT)
    hold.set()
    client = client_of(fleet.api_key)
    assert all_answered(outputs_in(client.files.content(ended_batch(client, batch).output_file_id).text), 20)
    assert len(provider.requests) == 20


def test_batches_survive_a_restart_of_everything_and_pay_once(fleet, gpt, provider, tmp_path):
    source, target, count = tmp_path / "in.jsonl", tmp_path / "out.jsonl", 150
    # Local calls are free and may be repeated, so one that is held keeps each batch unfinished at no cost.
    hold = provider.model("local", hold=threading.Event()).hold
    source.write_text("".join([*numbered_lines(count, "claude"), batch_line("held", "local", "x")]))

    batch = start_batch(gpt, [*numbered_lines(count), batch_line("held", "local", "x")])
    fleet.spawn("run", source, "-o", target)
    until(lambda: target.exists() and target.read_text().count("\n") == count)
    until(lambda: gpt.batches.retrieve(batch.id).request_counts.completed == count)
    assert "another `modelfleet run`" in fleet.cli("run", source, "-o", target, check=False).stderr
    fleet.kill_all()
    # As if the client had died with half of the answers paid for but not yet written.
    target.write_bytes(target.read_bytes()[: target.stat().st_size // 2])

    hold.set()
    fleet.start()
    fleet.cli("run", source, "-o", target)
    for text in (target.read_text(), gpt.files.content(ended_batch(gpt, batch).output_file_id).text):
        outputs = outputs_in(text)
        assert outputs.pop("held")["error"] is None
        assert all_answered(outputs, count)
    assert (len(provider.calls("cloud")), len(provider.calls("claude"))) == (count, count)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.jsonl"]
