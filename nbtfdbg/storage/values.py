"""Attributes, table entries, results and errors as JSON. What JSON lacks is `{kind: content}`."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from tensorboard.compat.proto.attr_value_pb2 import NameAttrList

from nbtfdbg.graph import dtypes, errors
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.control.optionals import Optional
from nbtfdbg.storage.container import ArrayReader, ArrayWriter, UnsavableError, is_storable

Kind = TypeVar("Kind")

_OP_ERRORS = {kind.error_code: kind for kind in errors.OpError.__subclasses__()}
_PYTHON_ERRORS = {kind.__name__: kind for kind in (KeyboardInterrupt, ValueError, TypeError)}


def encode_number(number: complex | np.number) -> Any:
    """JSON has no NaN or Inf, so they are the strings that JavaScript's `Number` reads."""
    if isinstance(number, int | np.integer):
        return int(number)
    if isinstance(number, complex | np.complexfloating):
        return [encode_number(number.real), encode_number(number.imag)]
    number = float(number)
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def decode_number(encoded: Any) -> Any:
    if isinstance(encoded, list):
        return complex(*map(float, encoded))
    return encoded if isinstance(encoded, int) else float(encoded)


def ints(numbers: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(int, numbers))


def counts(encoded: dict[str, Any]) -> dict[str, int]:
    """Numbers by name, each of which fits a kernel's unsigned word."""
    return {name: int(np.uint64(number)) for name, number in encoded.items()}


def optional(kind: type[Kind], value: Any) -> Kind | None:
    if not isinstance(value, kind | None):
        raise ValueError(f"{value!r:.40} stands in place of a {kind.__name__}")
    return value


def encode(value: Any, arrays: ArrayWriter) -> Any:
    """An array that cannot be stored becomes None, which costs only the values that need it."""
    match value:
        case np.ndarray():
            return {"array": arrays.add(value)} if is_storable(value) else None
        case bytes():
            return {"bytes": value.decode("latin-1")}
        case None | bool() | int() | str():
            return value
        case np.generic():
            return {"scalar": arrays.add(np.asarray(value))}
        case float() | complex():
            return {"number": encode_number(value)}
        case list():
            return [encode(item, arrays) for item in value]
        case tuple():
            return {"tuple": encode(list(value), arrays)}
        case dtypes.DType():
            return {"dtype": value.as_datatype_enum}
        case TensorShape():
            return {"shape": value.sizes}
        case NameAttrList():
            return {"function": base64.b64encode(value.SerializeToString()).decode()}
        case Optional():
            parts = value.components and [entry.terms[0] for _, entry in value.components]
            return {"optional": encode(parts, arrays)}
    raise UnsavableError(f"a {type(value).__name__} cannot be stored")


_DECODERS: dict[str, Callable[[Any, ArrayReader], Any]] = {
    "array": lambda number, arrays: arrays[number],
    "bytes": lambda text, _: text.encode("latin-1"),
    "scalar": lambda number, arrays: arrays[number][()],
    "number": lambda number, _: decode_number(number),
    "tuple": lambda items, arrays: tuple(decode(items, arrays)),
    "dtype": lambda number, _: dtypes.from_wire(number),
    "shape": lambda sizes, _: TensorShape(sizes),
    "function": lambda text, _: NameAttrList.FromString(base64.b64decode(text)),
    "optional": lambda parts, arrays: (
        Optional(None) if parts is None else Optional.of(decode(parts, arrays))
    ),
}


def decode(encoded: Any, arrays: ArrayReader) -> Any:
    if isinstance(encoded, list):
        return [decode(item, arrays) for item in encoded]
    if isinstance(encoded, dict):
        ((kind, content),) = encoded.items()
        return _DECODERS[kind](content, arrays)
    return encoded


def encode_error(
    error: BaseException, disclosure: Disclosure, graph: Graph | None = None
) -> dict[str, Any]:
    """Ours and TensorFlow's op errors both have an `error_code`, a `message` and an `op`."""
    code, op = getattr(error, "error_code", None), getattr(error, "op", None)
    is_op_error = isinstance(code, int) and code in _OP_ERRORS
    message = getattr(error, "message", error) if is_op_error else error
    bases = (name for name, kind in _PYTHON_ERRORS.items() if isinstance(error, kind))
    return {
        "type": type(error).__name__,
        "base": next(bases, None),
        "code": code if is_op_error else None,
        "message": disclosure.text(str(message)),
        "op": op.name if op and graph and getattr(op, "graph", None) is graph else None,
    }


def decode_error(encoded: dict[str, Any], graph: Graph | None = None) -> BaseException:
    """No class is imported. One that is not ours or listed here gets a namesake."""
    if encoded["code"] is not None:
        op = graph.get_operation_by_name(encoded["op"]) if graph and encoded["op"] else None
        return _OP_ERRORS[encoded["code"]](None, op, str(encoded["message"]))
    base = _PYTHON_ERRORS.get(encoded["base"], Exception)
    kind = base if base.__name__ == encoded["type"] else type(encoded["type"], (base,), {})
    return kind(encoded["message"])
