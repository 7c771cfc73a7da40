"""`tf.gradients`: one walk backwards through the graph, applying each op's own rule."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.build import apply, constant, convert, name_scope, shape_of, zeros_like
from nbtfdbg.ops.slices import IndexedSlices

__all__ = ["gradients"]


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _source(x: Any) -> Tensor:
    return x.handle if hasattr(x, "handle") else convert(x)


def _carries(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating or tensor.dtype in (dtypes.resource, dtypes.variant)


def _total(terms: list[Any]) -> Any:
    if len(terms) < 2:
        return terms[0] if terms else None
    if all(isinstance(term, IndexedSlices) for term in terms):
        values = apply("ConcatV2", [term.values for term in terms], 0, name="concat")
        indices = apply("ConcatV2", [term.indices for term in terms], 0, name="concat")
        return IndexedSlices(values, indices, terms[0].dense_shape)
    return apply("AddN", [convert(term) for term in terms])


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = "none",
) -> list[Any]:
    """The gradient of the sum of `ys` with respect to each of `xs`."""
    with name_scope(name, "gradients", [ys, xs]):
        targets, sources = list(map(convert, _as_list(ys))), list(map(_source, _as_list(xs)))
        stops = set(map(_source, _as_list([] if stop_gradients is None else stop_gradients)))
        graph = targets[0].graph
        reached, stack = set(sources), list(sources)
        while stack:
            for op in stack.pop().consumers():
                fresh = [t for t in op.outputs if _carries(t) and t not in reached]
                reached.update(fresh)
                stack += fresh
        pending: Counter[Any] = Counter()
        seen = dict.fromkeys(y.op for y in targets)
        ops = list(seen)
        for op in ops:
            for tensor in filter(reached.__contains__, op.inputs):
                pending[tensor.op] += 1
                if tensor.op not in seen:
                    seen[tensor.op] = None
                    ops.append(tensor.op)
        terms: dict[Tensor, list[Any]] = defaultdict(list)
        seeds = [None] * len(targets) if grad_ys is None else _as_list(grad_ys)
        for y, seed in zip(targets, seeds, strict=True):
            if _carries(y):
                with graph.scopes.changed(forward=y.op):
                    if seed is None:
                        seed = apply("Fill", shape_of(y), constant(1, y.dtype))
                    terms[y].append(convert(seed, y.dtype))

        def total(tensor: Tensor) -> Any:
            with graph.scopes.changed(forward=tensor.op):
                grad = _total(terms[tensor])
            terms[tensor] = [] if grad is None else [grad]
            return grad

        ready = [op for op in ops if not pending[op]]
        for op in ready:
            grads = [None if t in stops else total(t) for t in op.outputs]
            needed = any(t in reached for t in op.inputs) and any(g is not None for g in grads)
            if needed and op.definition is None:
                raise LookupError(f"No gradient is known for {op.name} ({op.type}).")
            if needed and op.definition.is_differentiable:
                with graph.scopes.changed(forward=op), graph.name_scope(f"{op.name}_grad"):
                    if op.type not in ("Identity", "RefIdentity", "ReadVariableOp"):
                        grads = [
                            convert(g)
                            if g is not None
                            else zeros_like(t)
                            if t.dtype.is_floating
                            else None
                            for t, g in zip(op.outputs, grads)
                        ]
                    results = _as_list(op.definition.gradient(op, *grads))
                for tensor, grad in zip(op.inputs, results):
                    if grad is not None and tensor in reached:
                        if (
                            isinstance(grad, Tensor)
                            and tensor.dtype.is_floating
                            and shapes.are_compatible(grad.dims, tensor.dims)
                        ):
                            grad.set_shape(tensor.dims)
                        terms[tensor].append(grad)
            for tensor in filter(reached.__contains__, op.inputs):
                pending[tensor.op] -= 1
                if not pending[tensor.op]:
                    ready.append(tensor.op)
        return [total(x) for x in sources]
