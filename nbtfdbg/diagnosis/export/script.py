"""`Finding.export`: an excerpt of a failing step as a script that needs no debugger."""

from __future__ import annotations

import builtins
import keyword
import math
import os
import re
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from nbtfdbg.diagnosis.export.excerpt import Excerpt, before_copies, excerpt_of
from nbtfdbg.diagnosis.findings import Finding, as_traced
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.graph.signature import keyword_of
from nbtfdbg.runs.trace import Event, Value

_MOST_INLINE = 6  # elements of a constant that is written into the script
_MOST_WORDS = 4  # of a tensor's name, in its Python name
_SCRIPT = '''\
"""Reproduces a fault. It needs the .npz file beside it, and TensorFlow or nbtfdbg."""

{story}

import importlib.util
import sys
from pathlib import Path

import numpy as np


def run(tf):
    """{purpose}"""
    data = np.load(Path(__file__).with_suffix(".npz"))
    feeds = {{}}

    def given(key, dtype):
        tensor = tf.placeholder(dtype, data[key].shape)
        feeds[tensor] = data[key].astype(dtype.as_numpy_dtype)
        return tensor

    # Rewriting could hide the fault: with no other user, log(softmax) becomes log_softmax.
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True

    with tf.Graph().as_default(), tf.Session(config=config) as session:
        ops = tf.raw_ops
{body}


def main(tf):
{check}


if __name__ == "__main__":
    if "--nbtfdbg" in sys.argv or not importlib.util.find_spec("tensorflow"):
        from nbtfdbg import tf
    else:
        import tensorflow.compat.v1 as tf
    main(tf)
'''
_CHECK_VALUES = """\
    values = run(tf)
    for name, value in values.items():
        print(name, "has", np.isnan(value).sum(), "NaN and", np.isinf(value).sum(), "Inf")
    if np.isfinite(next(iter(values.values()))).all():
        sys.exit("The fault did not recur.")
    print("Reproduced.")"""
_CHECK_ERROR = """\
    try:
        run(tf)
    except tf.errors.OpError as error:
        print(f"{error.message}\\nReproduced.")
    else:
        sys.exit("The fault did not recur.")"""
_TAKEN = ("tf", "np", "ops", "data", "feeds", "given", "session", "shown", "Path", "_")


def export(finding: Finding, path: str | os.PathLike[str]) -> Path:
    script = Path(path).expanduser()
    if script.suffix != ".py":
        raise ValueError(f"The script's name must end in .py, and {script.name!r} does not.")
    excerpt = excerpt_of(as_traced(finding))
    writer = _Writer(excerpt)
    story = [f"Step {finding.step}: {finding.message}", finding.fix]
    if excerpt.rows is not None:
        story.append(f"Of the batch, the data has only rows {excerpt.rows}, so positions differ.")
    purpose = "Raises the error." if excerpt.failing else "The tensor at fault, and what it spoils."
    text = _SCRIPT.format(
        story="\n#\n".join(_comment(each) for each in story if each),
        purpose=purpose,
        body=textwrap.indent("\n".join(writer.lines), " " * 8),
        check=_CHECK_ERROR if excerpt.failing else _CHECK_VALUES,
    )
    np.savez_compressed(script.with_suffix(".npz"), **writer.data)
    script.write_text(text, encoding="utf-8")
    return script


def _comment(text: str, **limits: Any) -> str:
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return textwrap.fill(printable, 92, initial_indent="# ", subsequent_indent="# ", **limits)


def _heading(op: Operation) -> str:
    """The line that made an op, without its folder, which a bug report should not give away."""
    if op.source is None:
        return ""
    text = f"{'Gradient of ' if op.forward else ''}{Path(str(op.source)).name}  {op.source.text}"
    return _comment(text, max_lines=1, placeholder=" ...")


class _Writer:
    """Writes one statement for each op, under the line of the program that made it."""

    def __init__(self, excerpt: Excerpt) -> None:
        self.lines: list[str] = []
        self.data: dict[str, Any] = {}
        self._names: dict[Value, str] = {}
        self._taken = {*_TAKEN, *dir(builtins), *keyword.kwlist, "file", "allow_pickle"}
        self._heading = ""
        ends = [self._write(event) for event in excerpt.events]
        for event, end in zip(excerpt.events, ends):
            if event.written or event is excerpt.failing:
                self.lines.append(f"session.run({end}, feeds)")
        if excerpt.shown:
            shown = [f"    {value.name!r}: {self._use(value)}," for value in excerpt.shown]
            self.lines += ["", "shown = {", *shown, "}", "return session.run(shown, feeds)"]

    def _write(self, event: Event) -> str:
        """Gives what to fetch to have the op run."""
        op, definition = event.op, event.definition
        assert definition is not None
        if (heading := _heading(op)) != self._heading:
            self.lines += ["", heading] if heading else [""]
            self._heading = heading
        keywords, inferred, position = {}, set(), 0
        for argument in definition.arguments.inputs:
            numbers = range(position, position := position + len(argument.dtypes(op.attrs)))
            given = [self._input(event, number) for number in numbers]
            keywords[argument.name] = f"[{', '.join(given)}]" if argument.is_list else given[0]
            inferred |= {argument.type_attr, argument.length_attr}
        for name, value in op.attrs.items():
            is_default = name in definition.defaults and definition.defaults[name] == value
            if not (name in inferred or name.startswith("_") or is_default):
                keywords[name] = _literal(value)
        if not all(word.isidentifier() for word in (op.type, *keywords)):
            raise ValueError(f"{op.name} has a type or an attribute that Python cannot name.")
        arguments = (f"{keyword_of(op.type, key)}={text}" for key, text in keywords.items())
        call, comma = f"ops.{op.type}({', '.join(arguments)})", ""
        if any(argument.is_list for argument in definition.arguments.outputs):
            call, comma = f"tf.nest.flatten({call})", "," if len(op.outputs) == 1 else ""
        results = [tensor.name for tensor in op.outputs] or [op.name]
        names = [self._identifier(name) for name in results]
        self._names |= {v: n for v, n in zip(event.outputs, names) if v.variable is None}
        self.lines.append(f"{', '.join(names)}{comma} = {call}")
        return names[0]

    def _input(self, event: Event, number: int) -> str:
        value = event.inputs[number]
        if number not in event.handles:
            return self._use(before_copies(value))
        start, dtype = self._use(value), _literal(_dtype(value))
        name = self._identifier(f"{start}_variable")
        kind = f"{list(value.array.shape)}, dtype={dtype}"
        if event.op.inputs[number].dtype is dtypes.resource:
            declared = f"VarHandleOp(shape={kind}, shared_name={name!r})"
            assigned = f"AssignVariableOp(resource={name}, value={start})"
            read = f"ops.ReadVariableOp(resource={name}, dtype={dtype})"
        else:
            declared = f"VariableV2(shape={kind})"
            assigned = f"Assign(ref={name}, value={start})"
            read = name
        self.lines += [f"{name} = ops.{declared}", f"session.run(ops.{assigned}, feeds)"]
        if number in event.written:
            self._names[event.written[number]] = read
        return name

    def _use(self, value: Value) -> str:
        if value not in self._names:
            array, dtype = value.array, _literal(_dtype(value))
            is_small = array.size <= _MOST_INLINE and array.ndim <= 1 and array.dtype.kind in "biuf"
            if is_small and value.event is not None and value.event.op.type == "Const":
                return f"tf.constant({_literal(array)}, {dtype})"
            self._names[value] = name = self._store(value)
            self.lines.append(f"{name} = given({name!r}, {dtype})  # {list(array.shape)}")
        return self._names[value]

    def _store(self, value: Value) -> str:
        """NumPy's format has neither objects, without pickle, nor bfloat16."""
        name, array = self._identifier(value.name), value.array
        stored = {dtypes.string: np.bytes_, dtypes.bfloat16: np.float32}.get(_dtype(value))
        self.data[name] = array.astype(stored) if stored else array
        return name

    def _identifier(self, name: str) -> str:
        ending = "_".join(name.removesuffix(":0").split("/")[-2:])
        words = re.findall("[A-Z]?[a-z0-9]+|[A-Z]+", ending.replace("MatMul", "matmul"))
        stem = "_".join(words[-_MOST_WORDS:]).lower()[-40:]
        stem = stem if stem[:1].isalpha() else f"t{stem}"
        found, number = stem, 1
        while found in self._taken:
            found = f"{stem}_{(number := number + 1)}"
        self._taken.add(found)
        return found


def _dtype(value: Value) -> dtypes.DType:
    return dtypes.as_dtype(value.array.dtype)


def _literal(value: Any) -> str:
    if isinstance(value, dtypes.DType):
        return f"tf.{value.base_dtype.name}"
    if isinstance(value, TensorShape):
        return repr(None if value.sizes is None else list(value.sizes))
    if isinstance(value, list) or np.ndim(value):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, np.ndarray):
        value = value[()]
    if isinstance(value, float | np.floating):
        # The shortest digits that give the same number in its own dtype.
        return str(value) if math.isfinite(value) else f"float({str(value)!r})"
    return repr(value.item() if isinstance(value, np.generic) else value)
