"""Walks and selections over a graph. This is their public name; they are made in `graph`."""

from nbtfdbg.graph.op_selector import *  # noqa: F403
from nbtfdbg.graph.op_selector import __all__ as __all__
