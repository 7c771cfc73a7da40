"""Calling Python from a graph, printing, and checks for NaN and Inf."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.nesting import map_structure
from nbtfdbg.graph.operation import Operand, Operation, Tensor
from nbtfdbg.ops.builder.build import apply, apply_op, convert, graph_of, name_scope
from nbtfdbg.ops.control.callbacks import token_for
from nbtfdbg.ops.data.printing import STREAMS
from nbtfdbg.tf._api.framework import control_dependencies, group, identity

__all__ = [
    "Print",
    "add_check_numerics_ops",
    "check_numerics",
    "numpy_function",
    "print",
    "py_func",
    "verify_tensor_all_finite",
]


def py_func(
    func: Callable[..., Any],
    inp: Iterable[Any],
    Tout: Any,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """Calls `func` on the values of `inp`. Gives a list of tensors if `Tout` is a list."""
    if not callable(func):
        raise TypeError(f"py_func needs a function, but got {func!r:.80}.")
    inputs, is_list = list(inp), isinstance(Tout, list | tuple)
    op = apply_op(
        "PyFunc" if stateful else "PyFuncStateless",
        inputs,
        token=token_for(func, graph_of(inputs)),
        Tout=Tout if is_list else [Tout],
        name=name,
    )
    return (list(op.outputs) or op) if is_list else op.outputs[0]


numpy_function = py_func


def Print(
    input_: Any,
    data: Iterable[Any],
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`input_`, which prints `data` to standard error whenever it is computed."""
    attrs = {"message": message, "first_n": first_n, "summarize": summarize}
    return apply("Print", input_, data, name=name, **attrs)


class _Place:
    """Where a tensor goes in a template. Unlike a string, it gets no quotes inside a list."""

    TEXT = "{\x1ftensor\x1f}"

    def __repr__(self) -> str:
        return self.TEXT


def print(
    *inputs: Any,
    output_stream: Any = "stderr",
    summarize: int = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> Operation:
    """An op that prints tensors and Python values, which may be nested in lists and dicts."""
    if output_stream in (sys.stdout, sys.stderr):
        output_stream = "stdout" if output_stream is sys.stdout else "stderr"
    if output_stream not in STREAMS:
        raise ValueError(f"output_stream must be sys.stdout or sys.stderr, not {output_stream!r}.")
    tensors: list[Operand] = []

    def mark(item: Any) -> Any:
        if not isinstance(item, Operand):
            return item
        tensors.append(item)
        return _Place()

    template = sep.join(str(map_structure(mark, item)) for item in inputs)
    text = apply(
        "StringFormat", tensors, template=template, placeholder=_Place.TEXT, summarize=summarize
    )
    return apply("PrintV2", text, output_stream=output_stream, end=end, name=name)


def check_numerics(tensor: Any, message: str, name: str | None = None) -> Tensor:
    """`tensor`, which stops the run if it holds a NaN or an Inf."""
    return apply("CheckNumerics", tensor, message=message, name=name)


def verify_tensor_all_finite(
    t: Any = None,
    msg: str | None = None,
    name: str | None = None,
    x: Any = None,
    message: str | None = None,
) -> Tensor:
    value = x if t is None else t
    with name_scope(name, "VerifyFinite", [value]):
        value = convert(value, name="x")
        with control_dependencies([check_numerics(value, msg or message or "")]):
            return identity(value, "control_dependency")


def add_check_numerics_ops() -> Operation:
    """An op that checks every floating tensor so far, in the order in which they were made."""
    ops = get_default_graph().get_operations()
    tensors = [tensor for op in ops for tensor in op.outputs if tensor.dtype.is_floating]
    if inner := next((tensor for tensor in tensors if tensor.op.context is not None), None):
        raise ValueError(
            f"{inner.name} is inside tf.cond or tf.while_loop, where add_check_numerics_ops cannot "
            "reach. `%%tfrun` and nbtfdbg.record() check those tensors too."
        )
    last: list[Tensor] = []
    for tensor in tensors:
        with control_dependencies(last):
            last = [check_numerics(tensor, tensor.name)]
    return group(last)
