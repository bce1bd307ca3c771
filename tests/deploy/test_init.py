import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from modelfleet.cli.main import main
from modelfleet.cli.starter import starter
from modelfleet.config.settings import read_settings
from modelfleet.probes.discovery import Found
from modelfleet.testing import Provider
from tests.support.servers import free_port


def init(path, url, *more, **env):
    return CliRunner().invoke(main, ["init", "--config", str(path), "--url", url, *more], env=env)


@contextmanager
def listing(*entries):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/v1/models" else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"data": entries}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_it_writes_what_it_finds_and_no_key(tmp_path):
    path = tmp_path / "fleet.toml"
    with Provider() as provider:
        provider.model("qwen3:4b")
        provider.model("nomic-embed-text")
        provider.model("huge", remote_host="https://elsewhere.invalid")
        done = init(path, provider.url, OPENAI_API_KEY="sk-secret", ANTHROPIC_API_KEY="sk-secret")
    assert done.exit_code == 0, done.output
    written = read_settings(path)
    assert {name: (route.primary, route.boundary) for name, route in written.routes.items()} == {
        "chat": ("qwen3-4b", "fleet"),
        "embed": ("nomic-embed-text", "fleet"),
        "openai": ("gpt-4o-mini", "cloud"),
        "anthropic": ("claude-haiku-4-5", "cloud"),
    }
    assert "huge" not in written.models
    assert written.models["gpt-4o-mini"].price.input == 150_000
    assert written.routes["openai"].budget
    assert "sk-secret" not in path.read_text() + done.output


@pytest.mark.parametrize("ending", ["/", "/v1/ ", "/v1/chat/completions", "/api/generate"])
def test_any_of_a_servers_addresses_will_do(tmp_path, ending):
    with listing({"id": "m", "owned_by": "vllm"}) as address:
        assert init(tmp_path / "fleet.toml", address + ending).exit_code == 0
    assert read_settings(tmp_path / "fleet.toml").models["m"].url == f"http://{address}/v1"


def test_a_gateway_on_loopback_is_not_taken_for_a_local_model(tmp_path):
    with listing({"id": "/models/a.gguf", "owned_by": "llamacpp"}, {"id": "gpt-4o", "owned_by": "openai"}) as address:
        assert init(tmp_path / "fleet.toml", address).exit_code == 0
    models = read_settings(tmp_path / "fleet.toml").models
    assert [(model.adapter, model.model) for model in models.values()] == [("openai", "/models/a.gguf")]


def test_it_replaces_a_file_only_when_told_to(tmp_path):
    path = tmp_path / "fleet.toml"
    path.write_text("# mine")
    with listing({"id": "a", "owned_by": "vllm"}) as address:
        assert "--force" in init(path, address).output
        assert path.read_text() == "# mine"
        assert init(path, address, "--force").exit_code == 0
    assert list(read_settings(path).routes) == ["chat"]


def test_a_named_server_that_is_down_is_an_error(tmp_path):
    done = init(tmp_path / "fleet.toml", f"http://127.0.0.1:{free_port()}")
    assert done.exit_code == 1
    assert "No model is listed at" in done.output


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text(min_size=1), st.booleans()), max_size=4))
def test_any_names_give_valid_settings(tmp_path_factory, models):
    models = [*models, ("plain", True)]  # a file with no model at all is refused
    path = tmp_path_factory.getbasetemp() / "starter.toml"
    path.write_text(starter([Found("ollama", "http://127.0.0.1:1", name, local) for name, local in models * 2], []))
    written = sorted(model.model for model in read_settings(path).models.values())
    assert written == sorted(name for name, local in models * 2 if local)
