"""Which tensors are traced, and why each other one is not."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nbtfdbg.graph import walks
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.tensor_tracer import op_kinds
from nbtfdbg.tensor_tracer.flags import EVENT_MODES, NUMBER_MODES, TRACE_BACK, Flags
from nbtfdbg.tensor_tracer.op_kinds import plain_type, while_loop_op

# The graph collection of (tensor, name) pairs. Once it has any, only those ops are considered.
TRACEPOINTS = "tensor_tracer_variables"

_INCLUDED = "traced-user-included"
# What TensorFlow 1.15 passed over. Its own mode keeps that rule, so as to miss no origin of a NaN.
_DULL_IN_TRACE_BACK = ("Cast", "Const", "Identity", "Shape")


def reason(op_idx: int, details: str) -> str:
    return f"{int(op_idx)} {details}"


class Device(NamedTuple):
    """What the caller says that the graph runs on."""

    type: str = "cpu"
    replicas: int | None = 1
    replicas_per_host: int | None = 1
    hosts: int | None = 1


class Selection:
    """Applies the rules to a whole graph.

    `ops` is in the order of op indices, and `traced` in that of cache indices. `emitting` lacks
    the traced tensors that nothing uses. `reasons` has op names and tensor names as keys.
    """

    def __init__(
        self,
        graph: Graph,
        fetches: Sequence[Tensor],
        targets: Sequence[Operation],
        flags: Flags,
        device: Device,
        takes_any_shape: bool = False,
    ) -> None:
        self._takes_any_shape = takes_any_shape or flags.trace_mode in NUMBER_MODES
        self.graph, self.flags, self.device = graph, flags, device
        self.ops, self.unsorted = _topological_order(graph.get_operations())
        self.tensors = [tensor for op in self.ops for tensor in op.outputs]
        self.tracepoints: list[tuple[Tensor, str]] = graph.get_collection(TRACEPOINTS)
        roots = [*(tensor.op for tensor in fetches), *targets]
        self._path = set(
            walks.get_backward_walk_ops(
                roots, within_ops_fn=lambda op: not op_kinds.loop_cond_op(op), control_inputs=True
            )
        )
        self._included = self._included_ops()
        prints = flags.trace_mode not in (*NUMBER_MODES, *EVENT_MODES)
        avoids_control_flow = flags.use_temp_cache or (prints and device.type == "tpu")
        self._in_control_flow = _in_control_flow(self.ops, roots) if avoids_control_flow else set()

        self.reasons: dict[str, str] = {}
        self.traced: list[Tensor] = []
        marked = {tensor.op for tensor, _ in self.tracepoints}
        for index, op in enumerate(self.ops):
            if not marked or op in marked:
                self._consider(index, op)
        fetched = {tensor.name for tensor in fetches}
        self.emitting = [
            tensor
            for tensor in self.traced
            if tensor.name in fetched or not self._path.isdisjoint(tensor.consumers())
        ]

    def _consider(self, index: int, op: Operation) -> None:
        verdict = self._op_verdict(index, op)
        if verdict:
            self.reasons[op.name] = reason(index, verdict)
        if verdict in ("", _INCLUDED):
            for tensor in op.outputs:
                verdict = self._tensor_verdict(tensor)
                self.reasons[tensor.name] = reason(index, verdict)
                if verdict.startswith("traced-"):
                    self.traced.append(tensor)

    def _op_verdict(self, index: int, op: Operation) -> str:
        """The first rule that applies, or "" if the op's outputs decide."""
        flags = self.flags
        if while_loop_op(op):
            return "not-traced-special-whileloop-op"
        if op_kinds.control_flow_op(op):
            return "not-traced-control-flow-op"
        if op_kinds.unsafe_op(op):
            return "not-traced-unsafe-op"
        if op_kinds.device_mismatch(self.device.type, op):
            return "not-traced-device-mismatch"
        if op not in self._path:
            return "not-traced-not-in-exec-path"
        if op in self._in_control_flow:
            return "not-traced-in-control-flow"
        if op in self._included:
            return _INCLUDED
        if flags.op_range is not None and index not in flags.op_range:
            return "not-traced-outside-op-range"
        if not self._is_interesting(op):
            return "not-traced-less-interesting-op"
        if _matches(op, flags.excluded_opnames, flags.excluded_optypes):
            return "not-traced-user-excluded"
        return ""

    def _tensor_verdict(self, tensor: Tensor) -> str:
        if tensor.dtype.base_dtype.name in ("string", "resource", "variant"):
            return "not-traced-non-numeric-tensor"
        if any(map(while_loop_op, tensor.consumers())):
            return "not-traced-feeds-special-whileloop-op"
        if tensor.op in self._included:
            return _INCLUDED
        if not tensor.shape.is_fully_defined():
            return "traced-tensor" if self._takes_any_shape else "not-traced-dynamic-shape"
        if tensor.shape.rank > 0:  # type: ignore[operator]
            return "traced-tensor"
        if not self.flags.trace_scalar:
            return "not-traced-scalar"
        is_unsafe = op_kinds.unsafe_scalar_trace(tensor.op)
        return "not-traced-unsafe-scalar" if is_unsafe else "traced-scalar"

    def _is_interesting(self, op: Operation) -> bool:
        flags = self.flags
        if flags.include_less_interesting_ops:
            return True
        if flags.trace_level is None and flags.trace_mode == TRACE_BACK:
            return op.type not in _DULL_IN_TRACE_BACK
        level = op_kinds.DEFAULT_LEVEL if flags.trace_level is None else flags.trace_level
        return op_kinds.op_priority(op.type) <= level

    def _included_ops(self) -> set[Operation]:
        flags = self.flags
        named = {
            op for op in self.ops if _matches(op, flags.included_opnames, flags.included_optypes)
        }
        before = within_steps(
            named, lambda op: (tensor.op for tensor in op.inputs), flags.trace_before_included_ops
        )
        after = within_steps(
            named,
            lambda op: walks.get_consuming_ops(op.outputs),
            flags.trace_after_included_ops,
        )
        return {*before, *after}


def within_steps(
    start: Iterable[Operation], step: Callable[[Operation], Iterable[Operation]], count: int
) -> list[Operation]:
    """`start` and what up to `count` steps reach from it, nearest first."""
    found = wave = dict.fromkeys(start)
    for _ in range(count):
        wave = dict.fromkeys(other for op in wave for other in step(op) if other not in found)
        if not wave:
            break
        found.update(wave)
    return list(found)


def _matches(
    op: Operation, names: Sequence[re.Pattern[str]], types: Sequence[re.Pattern[str]]
) -> bool:
    return any(each.match(op.name) for each in names) or any(each.match(op.type) for each in types)


def _forward_inputs(op: Operation) -> list[Operation]:
    return [each for each in walks.graph_inputs(op) if plain_type(each) != "NextIteration"]


def _topological_order(ops: list[Operation]) -> tuple[list[Operation], list[Operation]]:
    """The ops in TensorFlow's order, and those on or behind a cycle, if one spoils that order."""
    users: dict[Operation, list[Operation]] = defaultdict(list)
    awaited = {}
    for op in sorted(ops, key=lambda op: op.name):
        producers = _forward_inputs(op)
        awaited[op] = len(producers)
        for producer in producers:
            users[producer].append(op)
    ready = [op for op, count in awaited.items() if count == 0]
    order = []
    while ready:
        order.append(ready.pop())
        for user in users[order[-1]]:
            awaited[user] -= 1
            if awaited[user] == 0:
                ready.append(user)
    unsorted = [op for op in ops if awaited[op]]
    return ops if unsorted else order, unsorted


def _in_control_flow(order: Sequence[Operation], roots: Sequence[Operation]) -> set[Operation]:
    """The ops in a branch of a cond, or in another loop than the one that the roots are in."""
    depths: dict[Operation, tuple[int, int]] = {}
    for op in order:
        outer = [depths.get(producer, (0, 0)) for producer in _forward_inputs(op)]
        loops, branches = map(max, zip((0, 0), *outer, (0, 0)))
        kind = plain_type(op)
        loops += (kind == "Enter") - (kind == "Exit")
        if not while_loop_op(op):
            branches += (kind == "Switch") - (kind == "Merge")
        depths[op] = loops, branches
    outermost = min((depths[root][0] for root in roots), default=0)
    return {op for op, (loops, branches) in depths.items() if branches > 0 or loops != outermost}
