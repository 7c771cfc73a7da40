"""`tf.gradients`, `tf.hessians` and `tf.custom_gradient`."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.nesting import flatten, pack_like
from nbtfdbg.graph.operation import Operand, Operation, Tensor
from nbtfdbg.ops.builder.build import (
    apply,
    apply_op,
    constant,
    convert,
    graph_of,
    name_scope,
    shape_of,
)
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.ops.common.shape_rules import as_list
from nbtfdbg.ops.state.variables import declaration_of
from nbtfdbg.tf._api.control.backprop import (
    CUSTOM_RULES,
    NAMED_RULES,
    Backprop,
    carries_gradient,
    zeros_for,
)
from nbtfdbg.tf._api.control.row_loops import map_fn

__all__ = [
    "AggregationMethod",
    "RegisterGradient",
    "UnconnectedGradients",
    "custom_gradient",
    "gradients",
    "hessians",
]


class UnconnectedGradients(enum.Enum):
    """What `gradients` gives for an `x` that no `y` depends on."""

    NONE = "none"
    ZERO = "zero"


class AggregationMethod:
    """Accepted for compatibility: terms are always added by one `AddN`."""

    ADD_N = DEFAULT = 0
    EXPERIMENTAL_TREE = 1
    EXPERIMENTAL_ACCUMULATE_N = 2


def _source(x: Any) -> Tensor:
    return x.handle if hasattr(x, "handle") else convert(x)


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = UnconnectedGradients.NONE,
) -> list[Any]:
    """The gradient of the sum of `ys`, weighted by `grad_ys`, with respect to each of `xs`."""
    unconnected = UnconnectedGradients(unconnected_gradients)
    with name_scope(name, "gradients", [ys, xs]):
        scopes = get_default_graph().scopes
        targets, sources = list(map(convert, as_list(ys))), list(map(_source, as_list(xs)))
        stops = set(map(_source, as_list([] if stop_gradients is None else stop_gradients)))
        seeds = [None] * len(targets) if grad_ys is None else as_list(grad_ys)
        if len(seeds) != len(targets):
            raise ValueError(f"There are {len(seeds)} grad_ys for {len(targets)} ys.")
        backprop = Backprop(targets, sources, stops)
        for y, seed in zip(targets, seeds):
            if carries_gradient(y):
                with scopes.changed(forward=y.op):
                    backprop.add(y, _seed(y, seed))
        backprop.run()
        grads = [backprop.total(x) for x in sources]
        for index, (x, given) in enumerate(zip(sources, as_list(xs))):
            if grads[index] is None and unconnected is UnconnectedGradients.ZERO:
                with scopes.changed(forward=x.op):
                    grads[index] = zeros_for(x, getattr(given, "dtype", x.dtype))
        return grads


def _seed(y: Tensor, given: Any) -> Any:
    if given is None:
        return apply("Fill", shape_of(y), constant(1, y.dtype))
    if isinstance(given, IndexedSlices):
        return given
    # A tensor of its own, since it will be told the shape of `y`.
    return apply("Identity", convert(given, y.dtype), name="grad_ys")


def hessians(
    ys: Any,
    xs: Any,
    name: str = "hessians",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
) -> list[Tensor]:
    """For each of `xs`, the second derivatives of the sum of `ys`, in the shape of `x` twice."""
    with name_scope(name, "hessians", [ys, xs]):
        return list(map(_hessian, gradients(ys, xs), as_list(xs)))


def _hessian(grad: Any, x: Any) -> Tensor:
    if grad is None:
        raise LookupError(f"ys do not depend on {x.name}, so there is no Hessian.")
    value, flat = convert(x), apply("Reshape", grad, [-1])

    def row(index: Tensor) -> Tensor:
        return convert(gradients(flat[index], x, unconnected_gradients="zero")[0])

    rows = map_fn(row, apply("Range", 0, apply("Size", value), 1), value.dtype)
    result = apply("Reshape", rows, apply("ConcatV2", [shape_of(value)] * 2, 0))
    result.set_shape(value.shape.concatenate(value.shape))
    return result


def RegisterGradient(op_type: str) -> Callable[[Any], Any]:
    """Decorates `rule(op, *grads)`, for `Graph.gradient_override_map` to find by this name."""

    def register(rule: Any) -> Any:
        NAMED_RULES[op_type] = rule  # a cell that runs again replaces its rule
        return rule

    return register


def custom_gradient(f: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Decorates a function that returns its result and a function for its gradient.

    That one gets the gradient by each result, and returns the gradient by each argument. If `f`
    reads trainable variables, it also gets those as `variables`, and returns both lists.
    """
    if f is None:
        return custom_gradient

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        graph = graph_of(flatten(args))
        with graph.as_default():
            inputs = [convert(leaf) if _is_data(leaf) else leaf for leaf in flatten(args)]
            first_id = graph.version
            result, rule = f(*pack_like(args, inputs), **kwargs)
            outputs = list(map(convert, flatten(result)))
            variables = _variables_behind(outputs, inputs, first_id)
            if variables and not _takes_variables(rule):
                raise TypeError(
                    f"{f.__name__} reads {variables[0].name}, so its gradient function must take "
                    "`variables=None` and return their gradients too."
                )
            tensors = [item for item in inputs if isinstance(item, Tensor)]
            op = apply_op("IdentityN", [*outputs, *tensors, *(v.handle for v in variables)])

        def gradient(op: Operation, *grads: Any) -> list[Any]:
            upstream = grads[: len(outputs)]
            found: Any = (
                rule(*upstream, variables=variables) if variables else (rule(*upstream), [])
            )
            by_input, by_variable = flatten(found[0]), flatten(found[1])
            if len(by_input) == len(inputs):
                by_input = [g for g, item in zip(by_input, inputs) if isinstance(item, Tensor)]
            if (len(by_input), len(by_variable)) != (len(tensors), len(variables)):
                raise ValueError(
                    f"The gradient function of {f.__name__} gave {len(by_input)} and "
                    f"{len(by_variable)} gradients for {len(tensors)} tensors and "
                    f"{len(variables)} variables."
                )
            given = zip([*by_input, *by_variable], [*tensors, *variables])
            return [None] * len(outputs) + [_as_gradient(grad, x.dtype) for grad, x in given]

        graph.add_to_collection(CUSTOM_RULES, (op, gradient))
        return pack_like(result, op.outputs)

    return decorated


def _is_data(value: Any) -> bool:
    return isinstance(value, Operand | int | float) or hasattr(value, "__array__")


def _as_gradient(grad: Any, dtype: dtypes.DType) -> Any:
    return (
        grad
        if grad is None or isinstance(grad, IndexedSlices)
        else convert(grad, None, None, dtype)
    )


def _takes_variables(rule: Callable[..., Any]) -> bool:
    parameters = inspect.signature(rule).parameters.values()
    return any(each.name == "variables" or each.kind is each.VAR_KEYWORD for each in parameters)


def _variables_behind(outputs: Sequence[Tensor], inputs: Sequence[Any], first_id: int) -> list[Any]:
    """The trainable resource variables that the ops from `first_id` on read for `outputs`."""
    seen, pending, declarations = {*outputs}, list(outputs), set()
    arguments = {item for item in inputs if isinstance(item, Tensor)}
    while pending:
        tensor = pending.pop()
        if tensor.dtype is dtypes.resource:
            declarations.add(declaration_of(tensor))
        elif tensor.op.id >= first_id and tensor not in arguments:
            pending += set(tensor.op.inputs) - seen
            seen.update(tensor.op.inputs)
    trainable = get_default_graph().get_collection(GraphKeys.TRAINABLE_VARIABLES)
    return sorted((v for v in trainable if v.op in declarations), key=lambda v: v.name)
