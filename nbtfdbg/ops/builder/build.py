"""The small builder with which gradient rules and `nbtfdbg.tf` add ops to a graph."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, registry
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.graph import Graph, get_default_graph
from nbtfdbg.graph.operation import Operand, Operation, Tensor
from nbtfdbg.graph.shapes import Shape, unknown_sizes
from nbtfdbg.graph.signature import Argument
from nbtfdbg.graph.values import as_constant


def _first_operand(value: Any) -> Any:
    """The first tensor, variable or op in nested lists, or None."""
    if isinstance(value, list | tuple):
        nested = (item for item in value if not isinstance(item, int | float))
        return next((found for found in map(_first_operand, nested) if found is not None), None)
    return value if isinstance(value, Operand | Operation) else None


def graph_of(values: Iterable[Any]) -> Graph:
    """The graph that the tensors among `values` are in, or else the default graph."""
    found = _first_operand(list(values))
    return get_default_graph() if found is None else found.graph


@contextlib.contextmanager
def name_scope(
    name: str | None, default_name: str | None = None, values: Iterable[Any] | None = None
) -> Iterator[str]:
    """Enters a name scope in the graph of `values`. An op named by the result gets its name."""
    graph = graph_of(values or ())
    with graph.as_default(), graph.name_scope(default_name if name is None else name) as scope:
        yield scope


def constant(value: Any, dtype: Any = None, name: str | None = "Const") -> Tensor:
    array = as_constant(value, None if dtype is None else dtypes.as_dtype(dtype).base_dtype)
    array.flags.writeable = False
    attrs = {"value": array, "dtype": dtypes.as_dtype(array.dtype)}
    return get_default_graph().create_op("Const", [], attrs, name or "Const").outputs[0]


def convert(
    value: Any, dtype: Any = None, name: str | None = None, preferred_dtype: Any = None
) -> Tensor:
    """`value` as a tensor: itself, a variable's value, a constant, or a list of those stacked."""
    dtype = None if dtype is None else dtypes.as_dtype(dtype).base_dtype
    if isinstance(value, Operand):
        tensor = value.as_tensor()
        if dtype is not None and tensor.dtype.base_dtype is not dtype:
            raise ValueError(
                f"{tensor.name} is {tensor.dtype.base_dtype.name}, where {dtype.name} is needed. "
                "Use tf.cast."
            )
        return tensor
    if isinstance(value, Operation):
        raise TypeError(f"{value!r} is an op, which has no value; use one of its outputs.")
    if (first := _first_operand(value)) is not None:
        with name_scope(name, "packed", [first]) as scope:
            dtype = dtype or first.dtype.base_dtype
            items = [convert(item, dtype, str(i)) for i, item in enumerate(value)]
            return apply("Pack", items, name=scope)
    if dtype is None and preferred_dtype is not None:
        with contextlib.suppress(TypeError):
            return constant(value, preferred_dtype, name)
    return constant(value, dtype, name)


def apply(op_type: str, /, *arguments: Any, name: str | None = None, **attrs: Any) -> Any:
    """Adds an op, and gives its output, a list if it has several, or the op if it has none.

    There is one argument for each in the op's signature. Python values become constants of the
    dtype that the op's other inputs call for, and type and length attributes are filled in.
    """
    op = apply_op(op_type, *arguments, name=name, **attrs)
    outputs = op.definition.arguments.outputs if op.definition else ()
    if len(outputs) == 1 and not outputs[0].is_list:
        return op.outputs[0]
    return list(op.outputs) if outputs else op


def apply_op(op_type: str, /, *arguments: Any, name: str | None = None, **attrs: Any) -> Operation:
    """Like `apply`, but gives the op. Attributes given as None keep their defaults."""
    definition = registry.lookup(op_type)
    if definition is None:
        raise ValueError(f"No op of type {op_type!r} is registered.")
    declared = definition.arguments
    if len(arguments) != len(declared.inputs):
        raise TypeError(f"{op_type} takes ({definition.signature}), not {len(arguments)} inputs.")
    attrs = _typed_attrs(definition, attrs)
    given = [(arg, list(v) if arg.is_list else [v]) for arg, v in zip(declared.inputs, arguments)]
    # Tensors settle the type attributes first, so that constants beside them can follow.
    for argument, values in given:
        operand = _first_operand(values)
        if argument.type_attr and not argument.has_type_list and isinstance(operand, Operand):
            attrs.setdefault(argument.type_attr, operand.dtype.base_dtype)  # type: ignore[attr-defined]
    with name_scope(name, op_type, arguments) as scope:
        inputs = [t for arg, values in given for t in _convert(definition, arg, values, attrs)]
        allowed, chosen = definition.allowed_types, attrs.get("T")
        if allowed and chosen is not None and chosen not in allowed:
            names = ", ".join(dtype.name for dtype in allowed)
            raise TypeError(f"{op_type} cannot take {chosen.name}; use tf.cast to one of {names}.")
        return get_default_graph().create_op(op_type, inputs, attrs, scope or op_type)


def _typed_attrs(definition: registry.OpDef, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Attribute values in the form that a file would give them."""
    declared = (*definition.arguments.inputs, *definition.arguments.outputs)
    type_attrs = {argument.type_attr for argument in declared}
    typed: dict[str, Any] = {}
    for key, value in attrs.items():
        default = definition.defaults.get(key)
        if value is None:
            continue
        if key in type_attrs:
            is_list = isinstance(value, list | tuple)
            value = (
                list(map(dtypes.as_dtype, value)) if is_list else dtypes.as_dtype(value).base_dtype
            )
        elif isinstance(default, float):
            value = float(np.float32(value))
        elif isinstance(default, int):
            value = type(default)(value)
        elif isinstance(value, tuple):
            value = list(value)
        typed[key] = value
    return typed


def _convert(
    definition: registry.OpDef, argument: Argument, values: list[Any], attrs: dict[str, Any]
) -> list[Tensor]:
    """The input tensors for one argument. Adds what they say of the op's types to `attrs`."""
    type_attr = argument.type_attr or ""
    tensors = []
    for index, value in enumerate(values):
        name = f"{argument.name}_{index}" if argument.is_list else argument.name
        dtype = None if argument.has_type_list else argument.fixed_type or attrs.get(type_attr)
        if isinstance(value, Operand):
            tensor = value.as_tensor()
        else:
            preferred = None if argument.has_type_list else definition.defaults.get(type_attr)
            keeps_type = isinstance(value, np.ndarray) and value.dtype == np.int64
            tensor = convert(value, dtype, name, None if keeps_type else preferred)
        found = tensor.dtype.base_dtype
        if dtype is not None and found is not dtype:
            raise TypeError(
                f"Input {argument.name!r} of {definition.type} must be {dtype.name} here, "
                f"but {tensor.name} is {found.name}. Use tf.cast."
            )
        if argument.is_ref and not tensor.dtype.is_ref:
            raise TypeError(f"Input {argument.name!r} of {definition.type} must be a variable.")
        if type_attr and not argument.has_type_list:
            attrs[type_attr] = found
        tensors.append(tensor)
    if argument.has_type_list:
        attrs[type_attr] = [tensor.dtype.base_dtype for tensor in tensors]
    elif argument.length_attr:
        attrs[argument.length_attr] = len(tensors)
    return tensors


def constant_value(value: Any) -> np.ndarray | None:
    """The value of a tensor (or of anything that converts to one), if known before any run."""
    if isinstance(value, Tensor):
        known = value.known_value
        if known is None or known.dtype != object or value.dtype is dtypes.string:
            return known
        is_whole = all(item is not None for item in known.flat)
        return known.astype(value.dtype.numpy) if is_whole else None
    return None if _first_operand(value) is not None else as_constant(value)


def constant_shape(tensor: Tensor) -> Shape:
    """The shape that a vector of sizes describes, as far as it is known. -1 is unknown."""
    if tensor.known_value is not None:
        sizes = tensor.known_value.ravel()
        return tuple(None if size is None or size < 0 else int(size) for size in sizes)
    length = tensor.dims[0] if tensor.dims else None
    return None if length is None else unknown_sizes(length)


def shape_of(tensor: Tensor, dtype: DType = dtypes.int32) -> Tensor:
    """A tensor's shape: a constant where it is fully known, else a `Shape` op."""
    if tensor.dims is not None and None not in tensor.dims:
        with tensor.graph.as_default():
            return constant(np.array(tensor.dims, dtype.numpy), name="Shape")
    return apply("Shape", tensor, out_type=dtype)


def cast(tensor: Tensor, dtype: DType, name: str | None = None) -> Tensor:
    if tensor.dtype.base_dtype is dtype.base_dtype:
        return tensor
    return apply("Cast", tensor, DstT=dtype, name=name)


def conjugate(tensor: Tensor) -> Tensor:
    return apply("Conj", tensor) if tensor.dtype.is_complex else tensor


def zeros_like(tensor: Tensor) -> Tensor:
    return apply("ZerosLike", tensor, name="zeros_like")


def unbroadcast(inputs: Sequence[Tensor], grads: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Sums each gradient of a broadcasting op down to the shape of its input."""
    return [None if g is None else sum_to_shape_of(x, g) for x, g in zip(inputs, grads)]


def sum_to_shape_of(tensor: Tensor, grad: Tensor) -> Tensor:
    if tensor.dims is not None and None not in tensor.dims and tensor.dims == grad.dims:
        return grad
    shape = shape_of(tensor)
    axes, _ = apply("BroadcastGradientArgs", shape, shape_of(grad))
    summed = apply("Reshape", apply("Sum", grad, axes), shape)
    summed.set_shape(tensor.dims)
    return summed
