"""Graphs, scopes, collections, constants, placeholders and the switches for TensorFlow 1 habits."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import Graph, get_default_graph, reset_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.nesting import flatten
from nbtfdbg.graph.operation import Operand, Operation, Tensor
from nbtfdbg.graph.shapes import Dimension, TensorShape
from nbtfdbg.graph.values import as_constant
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply, name_scope
from nbtfdbg.ops.builder.slices import IndexedSlices

__all__ = [
    "Dimension",
    "Graph",
    "GraphKeys",
    "IndexedSlices",
    "Operation",
    "Tensor",
    "TensorShape",
    "add_to_collection",
    "add_to_collections",
    "colocate_with",
    "constant",
    "control_dependencies",
    "convert_to_tensor",
    "device",
    "dimension_value",
    "disable_control_flow_v2",
    "disable_eager_execution",
    "disable_resource_variables",
    "disable_v2_behavior",
    "disable_v2_tensorshape",
    "enable_resource_variables",
    "enable_v2_tensorshape",
    "executing_eagerly",
    "get_collection",
    "get_collection_ref",
    "get_default_graph",
    "get_static_value",
    "group",
    "identity",
    "identity_n",
    "init_scope",
    "is_tensor",
    "name_scope",
    "no_op",
    "placeholder",
    "placeholder_with_default",
    "reset_default_graph",
    "resource_variables_enabled",
    "stop_gradient",
]


class Behavior(NamedTuple):
    """The switches between the habits of TensorFlow 1 and 2."""

    resource_variables: bool
    gives_dimensions: bool


@dataclass
class _Variables:
    are_resources: bool = True


_variables = _Variables()


def swap_behavior(new: Behavior) -> Behavior:
    old = Behavior(_variables.are_resources, TensorShape.gives_dimensions)
    _variables.are_resources, TensorShape.gives_dimensions = new
    return old


def resource_variables_enabled() -> bool:
    return _variables.are_resources


def enable_resource_variables() -> None:
    _variables.are_resources = True


def disable_resource_variables() -> None:
    _variables.are_resources = False


def enable_v2_tensorshape() -> None:
    TensorShape.gives_dimensions = False


def disable_v2_tensorshape() -> None:
    TensorShape.gives_dimensions = True


def disable_v2_behavior() -> None:
    """Makes new variables reference variables, and shapes hold `Dimension` objects."""
    disable_resource_variables()
    disable_v2_tensorshape()


def disable_eager_execution() -> None:
    """Has nothing to do: this runtime always builds graphs."""


def disable_control_flow_v2() -> None:
    """Has nothing to do: `cond` and `while_loop` always build `Switch` and `Merge` nodes."""


def executing_eagerly() -> bool:
    return False


def dimension_value(dimension: Any) -> int | None:
    return Dimension(dimension).value


def is_tensor(x: Any) -> bool:
    return isinstance(x, Operand)


def get_static_value(tensor: Any) -> np.ndarray | None:
    return build.constant_value(tensor)


def convert_to_tensor(
    value: Any,
    dtype: Any = None,
    name: str | None = None,
    preferred_dtype: Any = None,
    dtype_hint: Any = None,
) -> Tensor:
    return build.convert(value, dtype, name, preferred_dtype or dtype_hint)


def constant(
    value: Any,
    dtype: Any = None,
    shape: Any = None,
    name: str | None = "Const",
    verify_shape: bool = False,
) -> Tensor:
    """A constant. Given a `shape` with more elements than `value`, the last value fills it."""
    if isinstance(value, Operand):
        raise TypeError(f"tf.constant takes data, but {value!r} is already part of a graph.")
    array = as_constant(value, None if dtype is None else dtypes.as_dtype(dtype).base_dtype)
    if shape is not None:
        sizes = tuple(TensorShape(shape).as_list())
        count = int(np.prod(sizes))
        if (verify_shape and array.shape != sizes) or (array.ndim and array.size > count):
            raise ValueError(f"A value of shape {array.shape} does not fit the shape {sizes}.")
        filled = np.full(count, array.flat[-1] if array.size else 0, array.dtype)
        filled[: array.size] = array.ravel()[:count]
        array = filled.reshape(sizes)
    return build.constant(array, name=name)


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    return apply("Placeholder", dtype=dtype, shape=TensorShape(shape), name=name)


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    return apply("PlaceholderWithDefault", input, shape=TensorShape(shape), name=name)


def identity(input: Any, name: str | None = None) -> Tensor:
    return apply("Identity", input, name=name)


def identity_n(input: Iterable[Any], name: str | None = None) -> list[Tensor]:
    return apply("IdentityN", input, name=name)


def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    return apply("StopGradient", input, name=name)


def no_op(name: str | None = None) -> Operation:
    return apply("NoOp", name=name)


def group(*inputs: Any, name: str | None = None) -> Operation:
    """An op that runs once all of `inputs`, which may be nested, have run."""
    items = flatten(inputs)
    with name_scope(name, "group_deps", items) as scope, control_dependencies(items):
        return no_op(scope)


def control_dependencies(inputs: Iterable[Any] | None) -> contextlib.AbstractContextManager[None]:
    return get_default_graph().control_dependencies(inputs)


def init_scope() -> contextlib.AbstractContextManager[None]:
    """Builds outside any control flow and control dependencies."""
    return control_dependencies(None)


def device(device_name_or_function: Any) -> contextlib.AbstractContextManager[None]:
    return get_default_graph().device(device_name_or_function)


def colocate_with(
    op: Any, ignore_existing: bool = False
) -> contextlib.AbstractContextManager[None]:
    return get_default_graph().colocate_with(op, ignore_existing)


def add_to_collection(name: Any, value: Any) -> None:
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: Any, value: Any) -> None:
    get_default_graph().add_to_collections(names, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    return get_default_graph().get_collection_ref(key)
