"""One chat call over HTTP, read the same way whether or not it is streamed."""

import json
from dataclasses import dataclass


@dataclass
class Seen:
    """What the caller saw, and the job as it then stood."""

    status: int
    text: str
    finished: bool  # it was shown as complete
    error: dict | None
    service: dict  # what the reply itself says of who served it
    job: dict


def request(route, prompt="Hello", **fields):
    return {"model": route, "messages": [{"role": "user", "content": prompt}], **fields}


def chat(http, route, stream, prompt="Hello", on_text=lambda: None, **fields):
    if stream:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
    with http.stream("POST", "/v1/chat/completions", json=request(route, prompt, **fields)) as reply:
        body = b""
        for data in reply.iter_bytes():
            body += data
            on_text()
    job = http.get(f"/v1/jobs/{reply.headers['x-modelfleet-job']}").json()
    if reply.status_code != 200:
        return Seen(reply.status_code, "", False, json.loads(body)["error"], {}, job)
    if not stream:
        service = {name: reply.headers.get(f"x-modelfleet-{name}") for name in ("model", "fallback", "degraded")}
        return Seen(200, json.loads(body)["choices"][0]["message"]["content"], True, None, service, job)
    events = [line[6:] for line in body.decode().split("\n") if line.startswith("data: ")]
    chunks = [json.loads(event) for event in events if event != "[DONE]"]
    choices = [choice for chunk in chunks for choice in chunk.get("choices", ())]
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    finished = any(choice["finish_reason"] for choice in choices)
    assert finished == (events[-1] == "[DONE]")
    return Seen(200, text, finished, chunks[-1].get("error"), chunks[-1].get("fleet", {}), job)
