"""What a tensor needs from outside a subgraph, and the path by which it needs it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableSet
from typing import Any

from nbtfdbg.graph.elements import (
    ids_of,
    one_or_many,
    op_of,
)
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.walks import graph_inputs


class UnliftableError(Exception):
    """A tensor depends on an op that `map_subgraph` was told not to reach."""

    ag_pass_through = True  # asks AutoGraph to leave the error as it is


class _IdentitySet(MutableSet[Any]):
    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._items = {id(item): item for item in items}

    def __contains__(self, item: Any) -> bool:
        return id(item) in self._items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __len__(self) -> int:
        return len(self._items)

    def add(self, item: Any) -> None:
        self._items[id(item)] = item

    def discard(self, item: Any) -> None:
        self._items.pop(id(item), None)

    def update(self, items: Iterable[Any]) -> None:
        for item in items:
            self.add(item)

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}"


def _inputs_inside(op: Operation, boundary: set[int]) -> list[Operation]:
    """`graph_inputs`, but for those behind the ids of the boundary's tensors and ops."""
    producers = [tensor.op for tensor in op.inputs if id(tensor) not in boundary]
    return [other for other in (*producers, *op.control_inputs) if id(other) not in boundary]


def show_path(from_op: Any, tensors: Any, sources: Any) -> str:
    """One path to `from_op` from any of `tensors` that avoids the ops of `sources`, or "??"."""
    boundary = ids_of(op_of(source) for source in sources or ())
    ends = [op for op in map(op_of, one_or_many(tensors)) if id(op) not in boundary]
    return _path_text(op_of(from_op), ends, boundary)


def _path_text(goal: Operation, ends: list[Operation], boundary: set[int]) -> str:
    user_of: dict[Operation, Operation] = {}
    pending = [(end, end) for end in ends]
    while pending and goal not in user_of:
        op, user = pending.pop()
        if op not in user_of:
            user_of[op] = user
            pending += [(producer, op) for producer in _inputs_inside(op, boundary)]
    if goal not in user_of:
        return "??"
    path, last = [goal], set(ends)
    while path[-1] not in last:
        path.append(user_of[path[-1]])
    return " <- ".join(f"{op.name} ({op.type})" for op in reversed(path))


def map_subgraph(
    init_tensor: Any,
    sources: Any,
    disallowed_placeholders: Any,
    visited_ops: set[Operation],
    op_outputs: dict[Operation, set[Operation]],
    add_sources: bool,
) -> MutableSet[Tensor]:
    """The placeholders that `init_tensor` needs besides `sources`, at which the walk stops.

    Adds the ops it meets to `visited_ops`, and each one's users to `op_outputs`. Raises
    `UnliftableError` at an op in `disallowed_placeholders` or, if that is None and `add_sources`
    is false, at any placeholder.
    """
    start, boundary = op_of(init_tensor), ids_of(sources or ())
    forbidden = ids_of(disallowed_placeholders or ())
    forbids_placeholders = disallowed_placeholders is None and not add_sources
    placeholders, pending = _IdentitySet(), [start]
    while pending:
        op = pending.pop()
        if op in visited_ops:
            continue
        visited_ops.add(op)
        is_placeholder = op.type == "Placeholder"
        if id(op) in forbidden or (is_placeholder and forbids_placeholders):
            raise UnliftableError(
                f"{init_tensor.name} cannot be lifted, since it needs {op.name}, which is not a "
                f"source: {_path_text(op, [start], boundary)}"
            )
        if is_placeholder:
            placeholders.update(op.outputs)
        for producer in graph_inputs(op):
            op_outputs[producer].add(op)
        pending += _inputs_inside(op, boundary)
    return placeholders
