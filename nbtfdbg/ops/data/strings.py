"""Ops on text. A string tensor is an object array of `bytes`."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import Element, InvalidArgumentError
from nbtfdbg.graph.faults import Explanation, Fault, format_position, position_of
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, normalize_axis
from nbtfdbg.kernels.fingerprint import fingerprints
from nbtfdbg.kernels.memory import require_room
from nbtfdbg.ops.arrays.sparse_layout import from_rows
from nbtfdbg.ops.common.shape_rules import ShapeRule, of_rank, rank_of

_BYTES_PER_STRING = 48  # beside its content
_SINGLE_BYTES = [bytes([byte]) for byte in range(256)]
_INTEGER = re.compile(rb"[+-]?\d+")
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)  # of UTF-8, whether valid or not


class Unfit(ValueError):
    """An element that an op cannot take. The arguments are what is wrong with it, and a fix."""


def _require_room_for_text(op: Operation, arrays: Sequence[np.ndarray]) -> None:
    """Many elements may be one long string, and the op then makes a copy for each."""
    attrs = op.attrs
    added = max(attrs.get("width", 0), attrs.get("precision", 0), len(attrs.get("separator", "")))
    held = sum(sum(map(len, array.flat)) for array in arrays if array.dtype == object)
    require_room(held + sum(array.size for array in arrays) * (added + _BYTES_PER_STRING))


class EachString(ShapeRule):
    """Applies `function(op, *elements)` to the elements of inputs that broadcast together."""

    is_elementwise = True
    function: Callable[..., Any]

    def shape_rule(self, op: Operation, *inputs: Shape) -> Shape:
        return shapes.broadcast(*inputs)

    def compute(self, op: Operation, *inputs: np.ndarray) -> np.ndarray:
        output = np.empty(self.output_shape(op, *inputs), op.outputs[0].dtype.numpy)
        arrays = np.broadcast_arrays(*inputs)
        if output.dtype == object:
            _require_room_for_text(op, arrays)
        items, index = output.reshape(-1), 0
        try:
            with np.errstate(over="ignore"):
                for index, elements in enumerate(zip(*(array.flat for array in arrays))):
                    items[index] = self.function(op, *elements)
        except Unfit as error:
            problem, fix = error.args
            position = position_of(index, output.shape)
            element = Fault(op, inputs, output, position).element_of(0)
            where = op.inputs[0].name + format_position(element.position)
            message = f"{where} = {arrays[0][position]!r:.80} {problem}."
            raise InvalidArgumentError(None, op, message, element=element, fix=fix) from None
        return output


def define_for_each(
    op_type: str, signature: str, function: Callable[..., Any], **defaults: Any
) -> None:
    fields = {"signature": signature, "function": function, "defaults": defaults}
    register(EachString().variant(op_type, **fields))


def _units(op: Operation, text: bytes) -> Sequence[Any]:
    """The bytes or characters that the op counts in."""
    if op.attrs["unit"] not in ("BYTE", "UTF8_CHAR"):
        raise ValueError(f"unit must be BYTE or UTF8_CHAR, not {op.attrs['unit']!r}")
    return text if op.attrs["unit"] == "BYTE" else _CHARACTER.findall(text)


def _substring(op: Operation, text: bytes, start: Any, length: Any) -> bytes:
    units = _units(op, text)
    if abs(int(start)) > len(units):
        raise Unfit(f"has no position {start}", Fix("limit_position"))
    part = units[start:][:length] if length >= 0 else units[start:]
    return part if isinstance(part, bytes) else b"".join(part)


def _recase(method: str) -> Callable[[Operation, bytes], bytes]:
    def recase(op: Operation, text: bytes) -> bytes:
        if op.attrs["encoding"] not in ("", "utf-8"):
            raise ValueError(f"encoding must be '' or 'utf-8', not {op.attrs['encoding']!r}")
        if not op.attrs["encoding"]:
            return getattr(text, method)()
        return getattr(text.decode(errors="replace"), method)().encode()

    return recase


def _as_string(op: Operation, value: Any) -> bytes:
    dtype, attrs = op.inputs[0].dtype.base_dtype, op.attrs
    if dtype is dtypes.string:
        return value.rjust(attrs["width"])
    if dtype.is_bool:
        return b"true" if value else b"false"
    if attrs["fill"] not in ("", " ", "0", "+", "-", "#"):
        raise ValueError(f"fill must be one of ' 0+-#', not {attrs['fill']!r}")
    styles = ("e" if attrs["scientific"] else "") + ("g" if attrs["shortest"] else "")
    if len(styles) > 1 or (dtype.is_integer and (styles or attrs["precision"] >= 0)):
        raise ValueError("precision, and one of scientific and shortest, apply to floats only")
    width = str(attrs["width"]) if attrs["width"] > 0 else ""
    if dtype.is_integer:
        return f"%{attrs['fill']}{width}d".encode() % int(value)
    precision = f".{attrs['precision']}" if attrs["precision"] >= 0 else ""
    fill = attrs["fill"] if math.isfinite(value) else attrs["fill"].strip("0")
    return f"%{fill}{width}{precision}{styles or 'f'}".encode() % float(value)


_TEXT_TO_TEXT = "input: string -> output: string"
define_for_each("StringLower", _TEXT_TO_TEXT, _recase("lower"), encoding="")
define_for_each("StringUpper", _TEXT_TO_TEXT, _recase("upper"), encoding="")
define_for_each("StringStrip", _TEXT_TO_TEXT, lambda op, text: text.strip())
define_for_each(
    "StringLength", "input: string -> output: int32", lambda *x: len(_units(*x)), unit="BYTE"
)
define_for_each(
    "Substr", "input: string, pos: T, len: T -> output: string", _substring, unit="BYTE"
)
define_for_each(
    "StringJoin",
    "inputs: N*string -> output: string",
    lambda op, *texts: op.get_attr("separator").join(texts),
    separator="",
)
define_for_each(
    "AsString",
    "input: T -> output: string",
    _as_string,
    precision=-1,
    scientific=False,
    shortest=False,
    width=-1,
    fill="",
)


@register
class StringToHashBucketFast(ShapeRule):
    signature = "input: string -> output: int64"
    is_elementwise = True

    def shape_rule(self, op: Operation, texts: Shape) -> Shape:
        return texts

    def compute(self, op: Operation, texts: np.ndarray) -> np.ndarray:
        if (buckets := op.attrs["num_buckets"]) < 1:
            raise ValueError(f"num_buckets must be at least 1, not {buckets}")
        return np.asarray(fingerprints(texts) % np.uint64(buckets), np.int64)


@register
class StringToNumber(EachString):
    signature = "string_tensor: string -> output: out_type"
    defaults = {"out_type": dtypes.float32}

    def function(self, op: Operation, text: bytes) -> int | float:
        dtype = op.outputs[0].dtype
        unfit = Unfit(f"is no {dtype.name}", Fix("not_a_number"))
        if dtype.is_integer:
            if _INTEGER.fullmatch(text.strip()) and dtype.min <= int(text) <= dtype.max:
                return int(text)
            raise unfit
        try:  # Python alone allows underscores between digits
            return float(text.replace(b"_", b"?"))
        except ValueError:
            raise unfit from None

    def explain(self, fault: Fault) -> Explanation:
        element = Element(0, fault.position)
        return Explanation(
            f"it read the text {fault.quote(element)} = {fault.inputs[0][fault.position]!r:.80}",
            Fix("clean_text"),
            [element],
        )


@register
class ReduceJoin(ShapeRule):
    """The first of the axes is joined first, so it varies fastest in the result."""

    signature = "inputs: string, reduction_indices: int32 -> output: string"
    defaults = {"keep_dims": False, "separator": ""}
    static_inputs = ("reduction_indices",)

    def shape_rule(self, op: Operation, x: Shape, axes: Any) -> Shape:
        listed = np.ravel(np.array(axes, object)).tolist()
        if x is None or None in listed:
            return of_rank(rank_of(x)) if op.attrs["keep_dims"] else None
        joined = {normalize_axis(axis, len(x)) for axis in listed}
        if len(joined) < len(listed):
            raise ValueError(f"{listed} names an axis twice")
        if op.attrs["keep_dims"]:
            return tuple(1 if axis in joined else size for axis, size in enumerate(x))
        return tuple(size for axis, size in enumerate(x) if axis not in joined)

    def compute(self, op: Operation, x: np.ndarray, axes: np.ndarray) -> np.ndarray:
        output = np.empty(self.output_shape(op, x, axes), object)
        _require_room_for_text(op, [x])
        joined = axes.ravel().tolist()[::-1]
        rows = np.moveaxis(x, joined, range(-len(joined), 0))
        rows = rows.reshape(output.size, math.prod(x.shape[axis] for axis in joined))
        output.ravel()[:] = [op.get_attr("separator").join(row) for row in rows]
        return output


@register
class StringSplit(ShapeRule):
    """Splits at any byte of the delimiter, or into bytes. The outputs are a sparse matrix."""

    signature = "input: string, delimiter: string -> indices: int64, values: string, shape: int64"
    defaults: dict[str, Any] = {"skip_empty": True}

    def shape_rule(self, op: Operation, texts: Shape, separator: Shape) -> list[Shape]:
        shapes.with_rank(texts, 1)
        shapes.with_rank(separator, 0)
        return [(None, 2), (None,), (2,)]

    def tokens(self, op: Operation, text: bytes, separator: bytes) -> list[bytes]:
        if not (separator and text):
            return [_SINGLE_BYTES[byte] for byte in text]
        parts = re.split(b"[" + re.escape(separator) + b"]", text)
        return [part for part in parts if part or not op.attrs["skip_empty"]]

    def compute(self, op: Operation, texts: np.ndarray, separator: Any) -> list[np.ndarray]:
        self.output_shape(op, texts, separator)
        return from_rows([self.tokens(op, text, separator.item()) for text in texts], object)


@register
class StringSplitV2(StringSplit):
    """Splits as Python does: at the whole separator, or at white space."""

    signature = StringSplit.signature.replace("delimiter", "sep")
    defaults = {"maxsplit": -1}

    def tokens(self, op: Operation, text: bytes, separator: bytes) -> list[bytes]:
        return text.split(separator or None, op.attrs["maxsplit"] or -1)


@register
class StringNGrams(ShapeRule):
    """`data_splits` holds where each row of tokens starts, and where the last one ends."""

    signature = "data: string, data_splits: Tsplits -> ngrams: string, ngrams_splits: Tsplits"
    defaults = {"Tsplits": dtypes.int64}

    def shape_rule(self, op: Operation, data: Shape, splits: Shape) -> list[Shape]:
        shapes.with_rank(data, 1)
        if min(op.attrs["ngram_widths"], default=1) < 1:
            raise ValueError(f"ngram_widths must be positive, not {op.attrs['ngram_widths']}")
        return [(None,), shapes.with_rank(splits, 1)]

    def _ngrams(self, op: Operation, tokens: list[bytes]) -> list[bytes]:
        def padded(count: int) -> list[bytes]:
            require_room(count * _BYTES_PER_STRING)
            return [op.get_attr("left_pad")] * count + tokens + [op.get_attr("right_pad")] * count

        runs: list[Sequence[bytes]] = []
        padding = op.attrs["pad_width"]
        for width in op.attrs["ngram_widths"]:
            row = padded(width - 1 if padding < 0 else min(padding, width - 1))
            if (count := len(row) - width + 1) > 0:
                require_room(count * width * _BYTES_PER_STRING)
                runs += zip(*[row[offset : offset + count] for offset in range(width)])
        if tokens and not runs and op.attrs["preserve_short_sequences"]:
            runs = [padded(padding)]
        return list(map(op.get_attr("separator").join, runs))

    def compute(self, op: Operation, data: np.ndarray, splits: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, data, splits)
        edges = splits.tolist()
        if not data.size:
            return [data, np.zeros_like(splits)]
        if edges[:1] != [0] or edges[-1] != len(data) or edges != sorted(edges):
            raise ValueError(f"data_splits must rise from 0 to {len(data)}")
        rows = [
            self._ngrams(op, data[start:end].tolist()) for start, end in itertools.pairwise(edges)
        ]
        ends = [0, *itertools.accumulate(map(len, rows))]
        ngrams = np.fromiter(itertools.chain.from_iterable(rows), object, ends[-1])
        return [ngrams, np.array(ends, splits.dtype)]
