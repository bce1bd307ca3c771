"""Queued jobs, resumable streams, limits and the OpenAPI description, through a real fleet."""

import json
import re
import socket
import threading

import httpx
import jsonschema_rs
import pytest

from modelfleet.api.server import ROUTES
from tests.support.fleet import until
from tests.support.requests import batch_line, chat, code_of


def submit(http, body, **headers):
    reply = http.post("/v1/jobs", json=body, headers=headers)
    assert reply.status_code == 202, reply.text
    return reply.json()["id"]


def numbered_chunks(lines):
    for line in lines:
        if line.startswith("id: "):
            yield int(line[4:]), json.loads(next(lines)[6:])["choices"][0]["delta"].get("content") or ""


def test_a_job_is_accepted_polled_and_erased(http, provider):
    hold = provider.model("local", reply="Done.", hold=threading.Event()).hold
    job = submit(http, chat("local"))
    assert http.get(f"/v1/jobs/{job}?wait=0.05").json()["state"] in ("queued", "running")
    hold.set()
    ended = http.get(f"/v1/jobs/{job}?wait=50").json()
    assert (ended["state"], ended["model"], ended["cost"], ended["error"]) == ("succeeded", "local", "0.00", None)
    assert ended["response"]["choices"][0]["message"]["content"] == "Done."
    assert http.delete(f"/v1/jobs/{job}").json()["state"] == "succeeded"
    http.delete(f"/v1/jobs/{job}?erase=true").raise_for_status()
    assert code_of(http.get(f"/v1/jobs/{job}")) == (404, "not_found")


def test_cancelling_stops_the_call(http, provider):
    provider.model("local", hold=threading.Event())
    job = submit(http, chat("local"))
    until(lambda: provider.requests)
    assert http.delete(f"/v1/jobs/{job}").json()["state"] == "cancelled"
    until(lambda: provider.requests[0].abandoned)


def test_a_waiting_caller_who_leaves_stops_the_call(fleet, provider):
    provider.model("local", hold=threading.Event())
    body = json.dumps(chat("local"))
    head = f"POST /v1/chat/completions HTTP/1.1\r\nauthorization: Bearer {fleet.api_key}\r\ncontent-length: {len(body)}"
    with socket.create_connection(("127.0.0.1", fleet.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        until(lambda: provider.requests)
    until(lambda: provider.requests[0].abandoned)


def test_an_idempotency_key_returns_the_same_job_for_the_same_request_only(http, provider):
    key = {"Idempotency-Key": "ticket-1"}
    job = submit(http, chat("local"), **key)
    http.get(f"/v1/jobs/{job}?wait=50")
    assert http.post("/v1/jobs", json=chat("local"), headers=key).json() == {"id": job, "state": "succeeded"}
    assert code_of(http.post("/v1/jobs", json=chat("local", "other"), headers=key)) == (409, "conflict")
    assert len(provider.requests) == 1


def test_a_reader_resumes_a_stream_where_it_broke_off(http, provider):
    text = " ".join(f"w{n}" for n in range(30))
    provider.model("local", reply=text, inter_token=0.01)
    job = submit(http, chat("local", stream=True))
    read = []
    while len(read) < 30:
        headers = {"Last-Event-ID": str(len(read))} if read else {}
        with http.stream("GET", f"/v1/jobs/{job}/stream", headers=headers) as stream:
            read += [chunk for _, chunk in zip(range(8), numbered_chunks(stream.iter_lines()), strict=False)]
    assert [number for number, _ in read] == list(range(1, len(read) + 1))
    assert ("".join(piece for _, piece in read), len(provider.requests)) == (text, 1)
    ending = http.get(f"/v1/jobs/{job}/stream?after={len(read)}").text
    assert '"completion_tokens":30' in ending and ending.endswith("data: [DONE]\n\n")


def test_an_unstreamed_or_failed_job_can_be_followed_too(http, provider):
    stream = http.get(f"/v1/jobs/{submit(http, chat('local', 'whole'))}/stream")
    assert "".join(piece for _, piece in numbered_chunks(stream.iter_lines())) == "echo whole"
    provider.model("local", fault="policy")
    stream = http.get(f"/v1/jobs/{submit(http, chat('local'))}/stream").text
    assert '"error"' in stream and "[DONE]" not in stream


def test_a_device_job_is_neither_taken_nor_shown_through_a_proxy(http):
    proxied, body = {"X-Forwarded-For": "203.0.113.9"}, chat("local", fleet={"classification": "restricted"})
    assert code_of(http.post("/v1/jobs", json=body, headers=proxied)) == (403, "permission_denied")
    job = submit(http, body)
    assert http.get(f"/v1/jobs/{job}?wait=50").json()["state"] == "succeeded"
    for tail in ("", "/stream", "/nodes/any"):
        assert code_of(http.get(f"/v1/jobs/{job}{tail}", headers=proxied)) == (403, "permission_denied")


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/chat/completions", "/v1/messages"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "JSON"),
        (b'{"model": "local", "messages": [}', "byte 32"),
        (b'{"model": "caf\xe9"}', "UTF-8"),
        (b"[]", "JSON object"),
        (b"[" * 100_000, "nested"),
        (chat("local", max_tokens=1, extra=json.loads("[" * 70 + "]" * 70)), "limits.nesting"),
        (chat(7, max_tokens=1), "model"),
        (chat("local", max_tokens=1) | {"messages": "hello"}, "messages"),
        (chat("local", max_tokens=1) | {"messages": [7]}, "message"),
        (chat("local", max_tokens="many"), "max_tokens"),
        (chat("local", max_tokens=1, stream="yes"), "stream"),
        (chat("local", max_tokens=1, fleet={"classification": "confidental"}), "Did you mean 'confidential'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_is_refused_with_its_cause(http, path, body, cause):
    reply = http.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"]


def test_a_wrong_path_method_or_parameter_is_named(http):
    assert "Did you mean '/v1/chat/completions'" in http.post("/chat/completions").json()["error"]["message"]
    assert code_of(http.get("/v1/embeddings")) == (405, "method_not_allowed")
    for path in ("/v1/jobs/x?wait=soon", "/v1/jobs/x?wait=nan", "/v1/jobs/x/stream?after=-1", "/v1/files?limit=0"):
        assert code_of(http.get(path)) == (400, "invalid_request")


@pytest.mark.parametrize(("path", "setting"), [("/v1/jobs", "limits.body"), ("/v1/files", "limits.upload")])
def test_a_body_declared_too_large_is_refused_before_it_is_sent(fleet, path, setting):
    head = f"authorization: Bearer {fleet.api_key}\r\ncontent-type: multipart/form-data; boundary=b"
    with socket.create_connection(("127.0.0.1", fleet.port)) as connection:
        connection.sendall(
            f"POST {path} HTTP/1.1\r\n{head}\r\ncontent-length: {10**9}\r\nconnection: close\r\n\r\n".encode()
        )
        reply = connection.makefile().read()
    assert reply.startswith("HTTP/1.1 413") and setting in reply


def test_limits_on_undeclared_bodies_uploads_files_and_the_backlog(http, provider, configured):
    def upload(size):
        return http.post("/v1/files", files={"file": b"x" * size}, data={"purpose": "batch"})

    def undeclared():
        return http.post("/v1/jobs", content=iter([b" " * 6000] * 2))

    configured("body = 10000\nupload = 5000\nfiles = 8000\nbacklog = 20000", lambda: undeclared().status_code == 413)
    assert code_of(upload(5001)) == (413, "request_too_large")
    first = upload(5000).json()["id"]
    assert code_of(upload(5000)) == (413, "storage_full")
    http.delete(f"/v1/files/{first}")
    http.delete(f"/v1/files/{upload(5000).json()['id']}").raise_for_status()

    hold = provider.model("local", hold=threading.Event()).hold
    jobs = [submit(http, chat("local", "x" * 7000)) for _ in range(2)]
    refused = http.post("/v1/jobs", json=chat("local", "x" * 7000))
    assert code_of(refused) == (429, "backlog_full") and int(refused.headers["retry-after"]) >= 1
    hold.set()
    assert [http.get(f"/v1/jobs/{job}?wait=50").json()["state"] for job in jobs] == ["succeeded"] * 2


def test_every_endpoint_but_the_probes_needs_a_key(fleet):
    with httpx.Client(base_url=fleet.url, trust_env=False, verify=False) as anonymous:
        statuses = {
            (method, route.path): anonymous.request(method, route.path_format).status_code
            for route in ROUTES
            for method in route.methods
        }
    assert {path for (_, path), status in statuses.items() if status != 401} == {"/healthz", "/readyz"}
    assert code_of(fleet.http("wrong").get("/v1/models")) == (401, "invalid_api_key")
    assert fleet.http("wrong").get("/v1/models", headers={"authorization": "", "x-api-key": fleet.api_key}).is_success


def test_real_replies_match_the_openapi_description(http):
    api = http.get("/openapi.json").json()
    assert set(re.findall(r'"#/components/schemas/(\w+)"', json.dumps(api))) <= api["components"]["schemas"].keys()
    assert all(operation["summary"] for path in api["paths"].values() for operation in path.values())

    def call(method, path, id="", **request):
        operation, reply = api["paths"][path][method], http.request(method, path.format(id=id), **request)
        checks = [(reply.json(), operation["responses"].get(str(reply.status_code), operation["responses"]["default"]))]
        if "json" in request:
            checks.append((request["json"], operation["requestBody"]))
        for value, described in checks:
            schema = described["content"]["application/json"]["schema"] | {"components": api["components"]}
            jsonschema_rs.Draft202012Validator(schema).validate(value)
        return reply.json()

    job = call("post", "/v1/jobs", json=chat("local", fleet={"max_cost": "0.01", "class": "a"}))["id"]
    assert call("get", "/v1/jobs/{id}", job, params={"wait": 50})["state"] == "succeeded"
    assert "error" in call("get", "/v1/jobs/{id}", "missing")
    assert "choices" in call("post", "/v1/chat/completions", json=chat("local"))
    assert "content" in call("post", "/v1/messages", json=chat("local", max_tokens=5))
    assert "data" in call("post", "/v1/embeddings", json={"model": "local", "input": "a"})
    assert "results" in call("post", "/v1/rerank", json={"model": "local", "query": "a", "documents": ["a"]})
    file = call("post", "/v1/files", files={"file": batch_line("a", "local", "a").encode()}, data={"purpose": "batch"})
    call("post", "/v1/batches", json={"input_file_id": file["id"], "endpoint": "/v1/chat/completions"})
    assert all(call("get", path)["data"] for path in ("/v1/models", "/v1/files", "/v1/batches"))
