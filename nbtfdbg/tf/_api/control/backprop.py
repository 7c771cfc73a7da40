"""The walk backwards through a graph that applies each op's own gradient rule.

To the region around it, a whole `cond` or `while_loop` is one node. Its gradient is another
`cond` or loop, filled by the same walk over its inside.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, registry, shapes
from nbtfdbg.graph.graph import GRADIENT_OVERRIDE, get_default_graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.builder.build import apply, cast, constant, convert, shape_of, zeros_like
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.ops.control.containers import is_known
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.ops.control.list_conversions import concatenated
from nbtfdbg.ops.state.variables import variable_shape
from nbtfdbg.tf._api.control.imported_loops import ImportedLoop, adopt_loops
from nbtfdbg.tf._api.control.regions import Conditional, Loop, Region, enclosing, innermost_loop

Node = Operation | Conditional | Loop

# The graph collection of (op, rule) pairs in which `custom_gradient` overrides an op's own rule.
CUSTOM_RULES = ("custom gradients",)
# The rules of `RegisterGradient`, by the names under which `gradient_override_map` finds them.
NAMED_RULES: dict[str, Any] = {}

# Rules that hand their gradient on as it is, so that a sparse one stays sparse.
_KEEP_SPARSE = ("Identity", "RefIdentity", "ReadVariableOp")


def carries_gradient(tensor: Tensor) -> bool:
    return tensor.dtype.is_inexact or tensor.dtype in (dtypes.resource, dtypes.variant)


def zeros_for(tensor: Tensor, dtype: dtypes.DType) -> Tensor:
    """A zero gradient. That of a variable's handle is like the variable, which has `dtype`."""
    if tensor.dtype is not dtypes.resource:
        return zeros_like(tensor)
    return apply("Fill", _gradient_shape(tensor), constant(0, dtype), name="zeros")


def _gradient_shape(tensor: Tensor) -> Tensor:
    if tensor.dtype is not dtypes.resource:
        return shape_of(tensor)
    sizes = variable_shape(tensor)
    return (
        constant(np.array(sizes, np.int32)) if is_known(sizes) else apply("VariableShape", tensor)
    )


def _sum(terms: list[Any]) -> Any:
    if len(terms) == 1:
        return terms[0]
    if not all(isinstance(term, IndexedSlices) for term in terms):
        return apply("AddN", [convert(term) for term in terms])
    widest = max((term.indices.dtype for term in terms), key=lambda dtype: dtype.size)
    values = apply("ConcatV2", [term.values for term in terms], 0, name="concat")
    indices = apply("ConcatV2", [cast(term.indices, widest) for term in terms], 0, name="concat")
    return IndexedSlices(values, indices, terms[0].dense_shape)


def _reach(start: Iterable[Tensor], step: Callable[[Tensor], Iterable[Tensor]]) -> set[Tensor]:
    found = set(start)
    pending = list(found)
    while pending:
        fresh = {t for t in step(pending.pop()) if carries_gradient(t) and t not in found}
        found |= fresh
        pending += fresh
    return found


class Backprop:
    """Builds gradients in the current scopes. `seed` the targets, `run`, then ask for totals."""

    def __init__(
        self, targets: Sequence[Tensor], sources: Sequence[Tensor], stops: Collection[Tensor]
    ) -> None:
        self._graph = graph = get_default_graph()
        self._scope = graph.scopes.name
        self._stops = stops
        self._custom_rules = dict(graph.get_collection(CUSTOM_RULES))
        self._terms: dict[Tensor, list[Any]] = {}
        affected = _reach(sources, lambda t: (y for op in t.consumers() for y in op.outputs))
        self._relevant = affected & _reach(targets, self._depends_on)
        if any(role_of(t.op) == "Enter" and t.op.context is None for t in self._relevant):
            adopt_loops(graph)
        self._roots: dict[Region | None, list[Tensor]] = defaultdict(list)
        # The gradient is taken within one pass of these regions, so it needs no mirror of them.
        self._open: set[Region | None] = {None, *enclosing(graph.scopes.context)}
        self._calling_loop = innermost_loop(graph.scopes.context)
        for tensor in (*targets, *sources):
            if (loop := innermost_loop(tensor.op.context)) not in self._open:
                raise ValueError(
                    f"{tensor.name} has a value in each pass of {loop.name}, so gradients "  # type: ignore[union-attr]
                    "of it or by it can be taken only inside that loop."
                )
        self._open.update(region for y in targets for region in enclosing(y.op.context))

    def _depends_on(self, tensor: Tensor) -> Sequence[Tensor]:
        op = tensor.op
        passes = op.definition is None or op.definition.is_differentiable or role_of(op)
        is_overridden = GRADIENT_OVERRIDE in op.attrs
        return op.inputs if (passes or is_overridden) and tensor not in self._stops else ()

    @contextmanager
    def _on_behalf_of(self, op: Operation) -> Iterator[None]:
        changes = {"forward": op, "name": self._scope, "gradient_scope": self._scope}
        with self._graph.scopes.changed(**changes), self._graph.name_scope(f"{op.name}_grad"):
            yield

    def add(self, tensor: Tensor, grad: Any) -> None:
        """Notes one more term of the gradient by `tensor`."""
        if grad is None or tensor not in self._relevant:
            return
        is_dense = isinstance(grad, Tensor) and tensor.dtype.is_inexact
        if is_dense and shapes.are_compatible(grad.dims, tensor.dims):
            grad.set_shape(tensor.dims)
        if tensor not in self._terms:
            self._terms[tensor] = []
            for region in (None, *enclosing(tensor.op.context)):
                self._roots[region].append(tensor)
        self._terms[tensor].append(grad)

    def total(self, tensor: Tensor) -> Any:
        if tensor not in self._terms:
            return None
        with self._graph.scopes.changed(forward=tensor.op, name=self._scope):
            self._terms[tensor] = [_sum(self._terms[tensor])]
        return self._terms[tensor][0]

    def _passed_back(self, tensor: Tensor) -> Any:
        return None if tensor in self._stops else self.total(tensor)

    def run(self) -> None:
        self._walk(None, self._open)

    def _walk(self, region: Region | None, level: Collection[Region | None]) -> None:
        """Differentiates the nodes of the regions in `level`, each after all that use it."""
        producers: dict[Node, list[Node]] = {}
        found = list(dict.fromkeys(_node_of(tensor, level) for tensor in self._roots[region]))
        users = Counter(dict.fromkeys(found, 0))
        for node in found:
            inputs = () if _is_edge(node, region) else node.inputs
            producers[node] = [_node_of(t, level) for t in inputs if t in self._relevant]
            for producer in producers[node]:
                if producer not in users:
                    found.append(producer)
                users[producer] += 1
        ready = [node for node in found if not users[node]]
        for node in ready:
            if producers[node]:
                self._differentiate(node)
            for producer in producers[node]:
                users[producer] -= 1
                if not users[producer]:
                    ready.append(producer)

    def _differentiate(self, node: Node) -> None:
        if isinstance(node, Conditional):
            self._through_conditional(node)
        elif isinstance(node, Loop):
            self._through_loop(node)
        else:
            self._through_op(node)

    def _through_op(self, op: Operation) -> None:
        grads = [self._passed_back(tensor) for tensor in op.outputs]
        given = [grad for grad in grads if grad is not None]
        if not given:
            return
        if _is_plumbing(op):
            self.add(op.inputs[0], given[0])
            return
        self._require_rule(op)
        rule = self._custom_rules.get(op) or _rule_of(op)
        if rule is None:
            return
        with self._on_behalf_of(op):
            if op.type not in _KEEP_SPARSE:
                grads = list(map(_dense, op.outputs, grads))
            results = rule(op, *grads)
        for tensor, grad in zip(
            op.inputs, results if type(results) in (list, tuple) else [results]
        ):
            self.add(tensor, grad)

    def _require_rule(self, op: Operation) -> None:
        if op.definition is None:
            raise LookupError(f"No gradient is known for {op.name} ({op.type}).")
        if role_of(op) in ("Enter", "Exit", "NextIteration"):
            raise LookupError(
                f"{op.name} is part of a loop that was imported inside a cond or a while_loop, "
                "so it cannot be differentiated. Import the graph outside them."
            )
        loop = self._calling_loop
        if loop and op.type.startswith("TensorArray") and loop not in enclosing(op.context):
            raise LookupError(
                f"{op.name} cannot be differentiated from inside {loop.name}: the gradients of "
                "all its passes would add up in one TensorArray. Use a Python loop instead."
            )

    def _through_conditional(self, forward: Conditional) -> None:
        seeds = {op: self._passed_back(op.outputs[0]) for op in forward.results}
        seeds = {op: grad for op, grad in seeds.items() if grad is not None}
        if not seeds and not any(self._roots[branch] for branch in forward.branches):
            return
        with self._on_behalf_of(forward.predicate.op):
            backward = Conditional(forward.predicate, forward)
        found: dict[Tensor, list[Any]] = defaultdict(lambda: [None, None])
        for branch, mirror in zip(forward.branches, backward.branches):
            with mirror.inside():
                for op, grad in seeds.items():
                    with self._on_behalf_of(op):
                        inner = mirror.capture(grad) if isinstance(grad, Tensor) else grad
                    self.add(op.inputs[branch.index], inner)
                self._walk(branch, {branch})
                for captured, outer in branch.origins.items():
                    if (grad := self.total(captured)) is not None:
                        found[outer][branch.index] = captured.op, grad
        for outer, sides in found.items():
            switch, example = next(filter(None, sides))
            with self._on_behalf_of(switch):
                grads = []
                for mirror, side in zip(backward.branches, sides):
                    with mirror.inside():
                        grads.append(side[1] if side else zeros_for(outer, example.dtype))
                self.add(outer, backward.merge(*grads))

    def _through_loop(self, forward: Loop) -> None:
        carried = [each for each in forward.variables if each.merged in self._relevant]
        seeds = [self._passed_back(variable.exit) for variable in carried]
        if not forward.back_prop or all(seed is None for seed in seeds):
            return
        if isinstance(forward, ImportedLoop) and forward.has_loop_in_branch:
            raise LookupError(
                f"The imported loop {forward.name} has a cond with a loop in it, so it cannot be "
                "differentiated. Take the gradient before saving the graph."
            )
        with self._on_behalf_of(forward.variables[0].exit.op):
            backward = forward.reversed()
        mirrors = []
        for variable, seed in zip(carried, seeds):
            if variable.merged.dtype is dtypes.resource:
                raise LookupError(f"{variable.initial.name} is a handle; use it from outside.")
            with self._on_behalf_of(variable.exit.op):
                last = _dense(variable.exit, seed)
                mirrors.append(backward.add_variable(last, variable.merged.dims))
            self.add(variable.next, mirrors[-1].value)
        with backward.inside():
            self._walk(forward, {forward})
            for variable, mirror in zip(carried, mirrors):
                grad = self.total(variable.merged)
                with self._on_behalf_of(variable.merged.op):
                    backward.close(mirror, _dense(variable.value, grad))
                self.add(variable.initial, mirror.exit)
            for captured, outer in forward.origins.items():
                if (grad := self.total(captured)) is not None:
                    with self._on_behalf_of(captured.op):
                        self.add(outer, _sum_over_passes(backward, outer, grad))


def _sum_over_passes(loop: Loop, tensor: Tensor, grad: Any) -> Any:
    """The gradient by a tensor from outside a loop, given `grad`, that of one pass."""
    if isinstance(grad, IndexedSlices):
        values, indices = loop.collect(grad.values), loop.collect(grad.indices)
        with loop.outside():
            shape = _gradient_shape(tensor)
            values = concatenated(values, shape, grad.dtype)
            indices = concatenated(indices, constant([0]), grad.indices.dtype)
            return IndexedSlices(values, indices, shape)
    with loop.outside():
        zeros = zeros_for(tensor, grad.dtype)
        total = loop.add_variable(zeros, zeros.dims)
    return loop.close(total, apply("AddN", [total.value, grad]))


def _dense(tensor: Tensor, grad: Any) -> Any:
    """What a rule is given for one output: a tensor, or None if the output has no gradients."""
    if grad is not None:
        return convert(grad)
    has_zeros = tensor.dtype.is_inexact or tensor.dtype is dtypes.variant
    return zeros_like(tensor) if has_zeros else None


def _node_of(tensor: Tensor, level: Collection[Region | None]) -> Node:
    """What makes `tensor`, as seen from the regions in `level`."""
    op = tensor.op
    if op.context not in level:
        return next(r for r in enclosing(op.context) if r.outer in level).construct
    inner = op.inputs[0].op.context if op.inputs else None
    return inner.construct if inner is not None and op in inner.construct.results else op


def _is_plumbing(op: Operation) -> bool:
    """Whether the op only brings a value into its region, or a loop variable into the body."""
    if op.context is None or not role_of(op):
        return False
    is_captured = any(tensor in op.context.origins for tensor in op.outputs)
    return is_captured or (role_of(op) == "Switch" and role_of(op.inputs[1].op) == "LoopCond")


def _is_edge(node: Node, region: Region | None) -> bool:
    """Whether a walk over `region` ends here: at what it captured, or at the start of a pass."""
    if not isinstance(node, Operation):
        return False
    if role_of(node) == "Merge" and isinstance(node.context, Loop):
        return any(variable.merged.op is node for variable in node.context.variables)
    return region is not None and any(tensor in region.origins for tensor in node.outputs)


def _rule_of(op: Operation) -> Any:
    """The function that builds the op's gradient, or None if gradients stop at it."""
    name = op.attrs.get(GRADIENT_OVERRIDE)
    if name in NAMED_RULES:
        return NAMED_RULES[name]
    definition = op.definition if name is None else registry.lookup(name)
    if definition is None:
        raise LookupError(f"{op.name} takes the gradient {name!r}, which has not been registered.")
    return definition.gradient if definition.is_differentiable else None
