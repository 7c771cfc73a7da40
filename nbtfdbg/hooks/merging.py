"""One run's arguments, from the caller's and those that hooks add."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbtfdbg.graph.nesting import flatten
from nbtfdbg.runtime.options import observed, settings_of, watchers_of

# The larger value wins, which for a bool is a logical or. Other options are the caller's alone.
_MERGED_OPTIONS = (
    "trace_level",
    "timeout_in_ms",
    "inter_op_thread_pool",
    "output_partition_graphs",
    "report_tensor_allocations_upon_oom",
)


def merge_feeds(graph: Any, callers: Any, hooks: Sequence[Any]) -> Any:
    """Their union. A tensor fed twice is an error, even by its name and with equal values."""
    if not any(hooks):
        return callers
    merged = {}
    fed: set[str] = set()
    for feeds in filter(None, (callers, *hooks)):
        names = {graph.as_graph_element(key).name for key in flatten(list(feeds))}
        if twice := names & fed:
            raise RuntimeError(f"{min(twice)} is fed by a hook, and by the caller or another hook.")
        fed |= names
        merged.update(feeds)
    return merged


def merge_options(callers: Any, hooks: Sequence[Any]) -> Any:
    """The caller's options with what the hooks need. None of the objects given is changed."""
    merged = settings_of(callers)
    if added := [settings for settings in map(settings_of, hooks) if settings is not None]:
        base, merged = merged, type(added[0] if merged is None else merged)()
        if base is not None:
            merged.CopyFrom(base)
        for settings in added:
            for name in _MERGED_OPTIONS:
                setattr(merged, name, max(getattr(merged, name), getattr(settings, name)))
            if settings.HasField("debug_options"):
                merged.debug_options.MergeFromString(settings.debug_options.SerializeToString())
    return observed(
        merged, *(each for options in (callers, *hooks) for each in watchers_of(options))
    )
