"""Walks over a graph, ours or TensorFlow's, in linear time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any

from nbtfdbg.graph import registry
from nbtfdbg.graph.elements import (
    get_unique_graph,
    ids_of,
    is_tensor,
    make_list_of_op,
    make_list_of_t,
    one_or_many,
    op_of,
)
from nbtfdbg.graph.operation import Operation

Predicate = Callable[[Operation], bool]
Step = Callable[[Operation], Iterable[Operation]]

_WRITERS = ("Assign", "Apply", "ResourceApply", "SparseApply", "ResourceSparse", "ResourceScatter")

# TensorFlow has a gradient rule for these and our definitions need none: their gradient is zero,
# or they are parts of a loop, which is differentiated as a whole.
_COUNTED_AS_DIFFERENTIABLE = {
    *("ArgMax", "ArgMin", "Ceil", "Floor", "FloorDiv", "Rint", "Round", "TruncateDiv"),
    *("Enter", "Exit", "LoopCond", "NextIteration", "RefEnter", "RefExit", "RefNextIteration"),
}


def is_differentiable(op: Operation) -> bool:
    """Whether the op's type has a gradient rule, even one that gives no gradient."""
    definition = registry.lookup(op.type)
    return op.type in _COUNTED_AS_DIFFERENTIABLE or bool(
        definition and definition.is_differentiable
    )


def graph_inputs(op: Operation) -> list[Operation]:
    """The producer of each input, then the control inputs."""
    return [*(tensor.op for tensor in op.inputs), *op.control_inputs]


def get_generating_ops(ts: Any) -> list[Operation]:
    """The producer of each tensor."""
    return [tensor.op for tensor in make_list_of_t(ts, allow_graph=False)]


def get_consuming_ops(ts: Any) -> list[Operation]:
    """The ops that take any of the tensors as an input, each once."""
    tensors = make_list_of_t(ts, allow_graph=False)
    return list(dict.fromkeys(op for tensor in tensors for op in tensor.consumers()))


def get_backward_walk_ops(
    seed_ops: Any,
    inclusive: bool = True,
    within_ops: Any = None,
    within_ops_fn: Predicate | None = None,
    stop_at_ts: Any = (),
    control_inputs: bool = False,
    only_differentiable: bool = False,
) -> list[Operation]:
    """The ops that the seeds depend on, nearest first. A tensor stands for its producer."""
    stops = ids_of(make_list_of_t(stop_at_ts))

    def step(op: Operation) -> Iterator[Operation]:
        if not only_differentiable or is_differentiable(op):
            yield from (tensor.op for tensor in op.inputs if id(tensor) not in stops)
        if control_inputs and not only_differentiable:
            yield from op.control_inputs

    return _walk(_seeds(seed_ops, get_generating_ops), step, inclusive, within_ops, within_ops_fn)


def get_forward_walk_ops(
    seed_ops: Any,
    inclusive: bool = True,
    within_ops: Any = None,
    within_ops_fn: Predicate | None = None,
    stop_at_ts: Any = (),
    control_outputs: bool = False,
) -> list[Operation]:
    """The ops that depend on the seeds, nearest first. A tensor stands for its consumers."""
    seeds = _seeds(seed_ops, get_consuming_ops)
    stops = ids_of(make_list_of_t(stop_at_ts))
    waiting: dict[Operation, list[Operation]] = defaultdict(list)
    if control_outputs and seeds:
        for op in seeds[0].graph.get_operations():
            for awaited in op.control_inputs:
                waiting[awaited].append(op)

    def step(op: Operation) -> Iterator[Operation]:
        for tensor in op.outputs:
            if id(tensor) not in stops:
                yield from tensor.consumers()
        yield from waiting.get(op, ())

    return _walk(seeds, step, inclusive, within_ops, within_ops_fn)


def get_ops_between(
    sources: Any, targets: Any, inclusive: bool = True, control_inputs: bool = False
) -> list[Operation]:
    """The ops on any path from a source to a target, nearest to the sources first.

    A path starts after a source tensor, and ends with the producer of a target tensor. Without
    `inclusive`, the ops that were given, or whose outputs were, are left out.
    """
    sources, targets = one_or_many(sources), one_or_many(targets)
    needed = set(get_backward_walk_ops(targets, control_inputs=control_inputs))
    starts = _seeds(sources, get_consuming_ops)
    get_unique_graph([*sources, *targets], none_if_empty=True)
    found = get_forward_walk_ops(
        [op for op in starts if op in needed],
        within_ops_fn=needed.__contains__,
        control_outputs=control_inputs,
    )
    ends = set() if inclusive else {op_of(element) for element in (*sources, *targets)}
    return [op for op in found if op not in ends]


def _seeds(seeds: Any, ops_of_tensors: Callable[[Any], list[Operation]]) -> list[Operation]:
    elements = one_or_many(seeds)
    if elements and is_tensor(elements[0]):
        return ops_of_tensors(elements)
    return make_list_of_op(elements)


def _walk(
    seeds: list[Operation], step: Step, inclusive: bool, within_ops: Any, accepts: Predicate | None
) -> list[Operation]:
    within = None if within_ops is None else set(make_list_of_op(within_ops, allow_graph=False))
    found = [op for op in dict.fromkeys(seeds) if not within or op in within]
    seed_count, seen = len(found), set(found)
    for op in found:  # the list is also the queue
        for neighbour in step(op):
            if neighbour not in seen:
                seen.add(neighbour)
                if (within is None or neighbour in within) and (not accepts or accepts(neighbour)):
                    found.append(neighbour)
    return found if inclusive else found[seed_count:]


def upstream(
    ops: Iterable[Operation], with_control: bool = False, short_of: Set[Operation] = frozenset()
) -> set[Operation]:
    """`ops` and all that they take values from: a backward walk with no checks and no order."""
    found = set(ops) - short_of
    pending = list(found)
    while pending:
        op = pending.pop()
        fresh = set(graph_inputs(op) if with_control else [tensor.op for tensor in op.inputs])
        fresh = fresh - found - short_of
        found |= fresh
        pending += fresh
    return found


def oldest_first(ops: Iterable[Operation]) -> list[Operation]:
    return sorted(ops, key=lambda op: op.id)


def is_writer(op: Operation) -> bool:
    """Whether the op changes a variable. One that we have no definition for goes by its type."""
    return bool(op.definition.updates) if op.definition else op.type.startswith(_WRITERS)
