"""Sessions, and the settings that TensorFlow programs pass to them."""

from __future__ import annotations

from typing import Any

from tensorboard.compat.proto.config_pb2 import (
    ConfigProto,
    GPUOptions,
    GraphOptions,
    OptimizerOptions,
    RunMetadata,
    RunOptions,
)

from nbtfdbg.graph import slots
from nbtfdbg.runtime.session import InteractiveSession, Session

__all__ = [
    "ConfigProto",
    "GPUOptions",
    "GraphOptions",
    "InteractiveSession",
    "OptimizerOptions",
    "RunMetadata",
    "RunOptions",
    "Session",
    "get_default_session",
]


def get_default_session() -> Any:
    return slots.sessions.top()
