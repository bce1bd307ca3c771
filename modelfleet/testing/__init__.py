"""A provider for tests, benchmarks and trials: a real server that speaks OpenAI's, Anthropic's and Ollama's formats."""

from modelfleet.testing.provider import Provider
from modelfleet.testing.script import Behaviour, Fault, Reply, Request

__all__ = ["Behaviour", "Fault", "Provider", "Reply", "Request"]
