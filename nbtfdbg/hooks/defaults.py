"""Whose default graph a program is building: ours, or another engine's."""

from __future__ import annotations

from typing import Any

from nbtfdbg import tf
from nbtfdbg.graph.graph import is_in_graph_block
from nbtfdbg.runtime.engines import imported_tools, tools_for


def default_api(clue: Any = None) -> Any:
    """The `tf` that `clue` belongs to, if that is another engine's.

    Otherwise a `with graph.as_default()` block decides, then which graph has ops. Ours wins ties.
    """
    if owner := tools_for(clue):
        return owner.api
    for engine in () if is_in_graph_block() else imported_tools():
        has_ops, we_have_ops = (api.get_default_graph().version for api in (engine.api, tf))
        if engine.is_in_graph_block() or (has_ops and not we_have_ops):
            return engine.api
    return tf
