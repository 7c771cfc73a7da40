"""Ops that turn tensors into text and print it."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.errors import UnimplementedError
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.graph.state import RunContext, State
from nbtfdbg.ops.arrays.sources import Unchanged

STREAMS = ("stdout", "stderr", "log(info)", "log(warning)", "log(error)")


def _format_element(value: Any, quoted: bool) -> str:
    if isinstance(value, bytes):
        text = value.decode(errors="backslashreplace")
        return '"' + text.replace('"', '\\"').replace("\n", "\\n") + '"' if quoted else text
    if value.dtype.kind in "biu":
        return str(int(value))
    if value.dtype.kind == "c":
        return f"({value.real:g},{value.imag:g})"
    # The short form, unless it would read back as another number.
    kind, short, full = (np.float64, 15, 17) if value.itemsize == 8 else (np.float32, 6, 9)
    text = f"{float(value):.{short}g}"
    return text if kind(text) == kind(value) else f"{float(value):.{full}g}"


def first_elements(array: np.ndarray, count: int) -> str:
    """The first `count` elements in row order, or all of them if `count` is negative."""
    shown = array.ravel() if count < 0 else array.ravel()[:count]
    text = " ".join(_format_element(value, quoted=False) for value in shown)
    return f"{text}..." if shown.size < array.size else text


def _nested(array: Any, edge: int, depth: int = 1) -> str:
    """Nested brackets, with only `edge` entries from each end of a long axis."""
    if not isinstance(array, np.ndarray) or array.ndim == 0:
        return _format_element(array[()] if isinstance(array, np.ndarray) else array, depth > 1)
    is_cut = 0 <= 2 * edge < len(array)
    rows = [*array[:edge], None, *array[len(array) - edge :]] if is_cut else array
    gap = " " if array.ndim == 1 else "\n" * (array.ndim - 1) + " " * depth
    texts = ("..." if row is None else _nested(row, edge, depth + 1) for row in rows)
    return f"[{gap.join(texts)}]"


def tensor_text(array: np.ndarray, edge: int) -> str:
    """A tensor as `tf.print` shows it. A negative `edge` shows every element."""
    return _nested(array, edge) if array.size else "[]"


@register
class StringFormat(OpDef):
    signature = "inputs: T... -> output: string"
    defaults = {"template": "%s", "placeholder": "%s", "summarize": 3}

    def shapes(self, op: Operation) -> list[Shape]:
        places = op.attrs["template"].count(op.attrs["placeholder"])
        if places != len(op.inputs):
            raise ValueError(f"the template has {places} places for {len(op.inputs)} tensors")
        return [()]

    def compute(self, op: Operation, *inputs: np.ndarray) -> np.ndarray:
        text, *rest = op.attrs["template"].split(op.attrs["placeholder"])
        for value, following in zip(inputs, rest, strict=True):
            text += tensor_text(value, op.attrs["summarize"]) + following
        return np.array(text.encode(errors="surrogateescape"), object)


def _write(stream: str, text: str) -> list[Any]:
    print(text, end="", file=sys.stdout if stream == "stdout" else sys.stderr, flush=True)
    return []


@register
class PrintV2(OpDef):
    signature = "input: string ->"
    defaults = {"output_stream": "stderr", "end": "\n"}
    stateful = True

    def shapes(self, op: Operation) -> list[Shape]:
        shapes.with_rank(op.inputs[0].dims, 0)
        return []

    def execute(self, op: Operation, context: RunContext, value: np.ndarray) -> tuple[()]:
        stream = op.attrs["output_stream"]
        if stream not in STREAMS:
            message = f"{op.name} prints to {stream!r}, but a graph may not write files here."
            raise UnimplementedError(None, op, message, fix=Fix("print_to_stream"))
        text = _format_element(value.item(), quoted=False) + op.attrs["end"]
        context.call_outside(op, lambda: _write(stream, text))
        return ()


@register
class Print(Unchanged):
    """Passes its input on, and prints `data` as it does."""

    signature = "input: T, data: U... -> output: T"
    defaults = {"message": "", "first_n": -1, "summarize": 3}
    stateful = True
    is_elementwise = False

    # How often each session has printed, by op. No result depends on it, so `State` lacks it.
    _printed: weakref.WeakKeyDictionary[State, Counter[str]] = weakref.WeakKeyDictionary()

    def known_values(self, op: Operation) -> list[np.ndarray | None]:
        return [None]

    def can_bind(self, op: Operation) -> bool:
        return False

    def view(self, op: Operation, value: Any, *data: Any) -> Any:
        return value

    def execute(self, op: Operation, context: RunContext, value: Any, *data: Any) -> Any:
        shown = "".join(f"[{first_elements(item, op.attrs['summarize'])}]" for item in data)

        def write() -> list[Any]:
            printed = self._printed.setdefault(context.state, Counter())
            if 0 <= op.attrs["first_n"] <= printed[op.name]:
                return []
            printed[op.name] += 1
            return _write("stderr", f"{op.attrs['message']}{shown}\n")

        context.call_outside(op, write)
        return value

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [grad] + [None] * (len(op.inputs) - 1)
