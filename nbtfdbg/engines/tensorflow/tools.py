"""TensorFlow's `SessionTools`: what wrappers, hooks and the tracer ask of it."""

from __future__ import annotations

import contextlib
from typing import Any

import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.session_patches import hold_while_open as let_watchers_in
from nbtfdbg.engines.tensorflow.steps import Translation, definition_of
from nbtfdbg.graph.graph import Graph

__all__ = ["api", "as_default", "is_in_graph_block", "let_watchers_in", "raw_session", "translate"]

api = tf.compat.v1
raw_session = internals.raw_session
is_in_graph_block = internals.is_in_graph_block


def as_default(session: Any) -> contextlib.AbstractContextManager[Any]:
    return internals.default_session(session)


def translate(graph: Any) -> Graph:
    return Translation(graph, definition_of(graph), {}).annotated
