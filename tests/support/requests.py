"""Requests for the HTTP front, and ways to read its replies."""

import json

from tests.support.waiting import until


def user(content):
    return [{"role": "user", "content": content}]


def chat(route, prompt="hello", **fields):
    return {"model": route, "messages": user(prompt), **fields}


def code_of(reply):
    return reply.status_code, reply.json()["error"]["code"]


def batch_line(custom_id, route, prompt, **fields):
    line = {
        "custom_id": custom_id,
        "method": "POST",
        "url": "/v1/chat/completions",
        "body": chat(route, prompt, **fields),
    }
    return json.dumps(line) + "\n"


def start_batch(client, lines, *, endpoint="/v1/chat/completions", window="24h", **options):
    file = client.files.create(file=("in.jsonl", "".join(lines).encode()), purpose="batch")
    return client.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window=window, **options)


def ended_batch(client, batch):
    def ended():
        now = client.batches.retrieve(batch.id)
        return now.status in ("completed", "failed", "cancelled", "expired") and now

    return until(ended, timeout=120, every=0.1)


def outputs_in(text):
    """A batch's outputs by their ids, none of which may be there twice."""
    lines = [json.loads(line) for line in text.split("\n") if line]
    outputs = {line["custom_id"]: line for line in lines}
    assert len(outputs) == len(lines)
    return outputs


def text_in(output):
    return output["response"]["body"]["choices"][0]["message"]["content"]
