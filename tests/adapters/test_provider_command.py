"""`modelfleet test-provider`, with the official clients."""

import subprocess

import anthropic
import openai
import pytest

from tests.support.fleet import COMMAND


def test_it_answers_misbehaves_and_names_a_port_in_use():
    options = "test-provider --port 0 --reply ho --tokens 3 --fault rate_limit --every 3 --retry-after 7"
    request = {"model": "any", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}
    with subprocess.Popen([*COMMAND, *options.split()], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            chat = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0).chat.completions
            assert chat.create(**request).choices[0].message.content == "ho ho ho"
            with anthropic.Anthropic(base_url=url, api_key="none").messages.stream(**request) as stream:
                assert stream.get_final_text() == "ho ho ho"
            with pytest.raises(openai.RateLimitError) as raised:
                chat.create(**request)
            assert float(raised.value.response.headers["retry-after"]) == 7
            port = url.rpartition(":")[2]
            second = subprocess.run([*COMMAND, "test-provider", "--port", port], capture_output=True, text=True)
            assert second.returncode == 1
            assert second.stderr.startswith(f"Error: Cannot listen on port {port}")
        finally:
            server.terminate()
