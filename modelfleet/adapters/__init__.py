"""Wire formats: a request becomes bytes, and a reply becomes a proposal or a typed error."""

from modelfleet.adapters.base import Adapter, Connection, Encoded, OnFrames
from modelfleet.adapters.frames import frames_of
from modelfleet.adapters.lookup import adapter_for, check_adapters

__all__ = ["Adapter", "Connection", "Encoded", "OnFrames", "adapter_for", "check_adapters", "frames_of"]
