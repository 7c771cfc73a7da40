"""Graphs for the calls in a TensorFlow 2 dump, which has no attributes or inner calls."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nbtfdbg.formats.debug_events import FileSet
from nbtfdbg.formats.graph_import import MOST_OUTPUTS, MOST_TENSORS, split_tensor_name
from nbtfdbg.graph import dtypes, registry
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.libraries import is_users
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.graph.source_files import SourceFile

OpKey = tuple[str, str]  # the id of a function's graph, and the op's name in it
_GENERATED = "__autograph_"  # in the name of a file that AutoGraph wrote
_MOST_FRAMES = 8


def _file(source: Any) -> str:
    """With the text that the dump has, since the file may have changed or be on another machine."""
    lines = [line.decode(errors="replace") + "\n" for line in source.lines]
    return SourceFile(source.file_path, lines) if lines else source.file_path


class DumpedProgram:
    """The ops and source lines of one writer's files."""

    def __init__(self, files: FileSet) -> None:
        self._stem, self._output_count = files.stem, 0
        sources = [_file(event.source_file) for event, _ in files.events("source_files")]
        self._lines: dict[str, SourceLine] = {}
        for event, _ in files.events("stack_frames"):
            place = event.stack_frame_with_id.file_line_col
            source = sources[place.file_index] if 0 <= place.file_index < len(sources) else None
            if source is not None and is_users(source) and _GENERATED not in source:
                self._lines[event.stack_frame_with_id.id] = SourceLine(
                    source, place.line, place.func
                )
        self.ops: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        for event, _ in files.events("graphs"):
            if event.HasField("graph_op_creation"):
                op = event.graph_op_creation
                self.ops[op.graph_id][op.op_name] = op

    def count_outputs(self, stated: int) -> int:
        """How many outputs an op gets. A few bytes can state any number."""
        self._output_count += (count := max(stated, 0))
        if count > MOST_OUTPUTS or self._output_count > MOST_TENSORS:
            raise ValueError(
                f"Cannot open {self._stem}: its ops have more outputs than the limit of "
                f"{MOST_OUTPUTS:,} each and {MOST_TENSORS:,} in all."
            )
        return count

    def stack(self, location: Any) -> tuple[SourceLine, ...]:
        lines = filter(None, map(self._lines.get, reversed(location.stack_frame_ids)))
        return tuple(lines)[:_MOST_FRAMES]


class CallGraph:
    """The ops of one top-level call, with those of the functions that it called.

    What goes into or comes out of an inner call is not recorded. It is taken to come from the
    tensors that other functions computed earlier and did not use themselves.
    """

    def __init__(
        self, program: DumpedProgram, top: str, types: Mapping[OpKey, dtypes.DType]
    ) -> None:
        """`types` has the traced ops in the order in which they ran."""
        self.graph = Graph()
        self.ops: dict[OpKey, Operation] = {}
        self._program, self._top, self._types = program, top, types
        self._loose: dict[Tensor, str] = {}
        functions = dict.fromkeys([top, *(function for function, _ in types)])
        recorded = [(function, name) for function in functions for name in program.ops[function]]
        self._names_on_top = set(program.ops[top])
        for key in [*types, *recorded]:
            self._add_with_inputs(key)
        own = [self.ops[top, name] for name in program.ops[top] if self.ops[top, name].outputs]
        self.arguments = [op.outputs[0] for op in own if op.type == "Placeholder"]
        self.results = [op.outputs[0] for op in own if re.fullmatch(r"Identity(_\d+)?", op.name)]

    def _add_with_inputs(self, key: OpKey) -> None:
        path, entered = [key], {key}
        while path:
            missing = [
                k for k, _ in self._inputs(path[-1]) if k not in self.ops and k not in entered
            ]
            if missing:
                path.append(missing[0])
                entered.add(missing[0])
            elif (last := path.pop()) not in self.ops:
                self._add(last)

    def _inputs(self, key: OpKey) -> list[tuple[OpKey, int]]:
        record = self._program.ops[key[0]].get(key[1])
        endpoints = map(split_tensor_name, record.input_names if record else ())
        return [((key[0], name), slot) for name, slot in endpoints]

    def _add(self, key: OpKey) -> None:
        function, name = key
        record = self._program.ops[function].get(name)
        op_type = record.op_type if record else "Unknown"
        sources = ((self.ops.get(source), slot) for source, slot in self._inputs(key))
        inputs = [
            op.outputs[min(slot, len(op.outputs) - 1)] for op, slot in sources if op and op.outputs
        ]
        if record is None or (op_type == "Placeholder" and function != self._top):
            op_type = "Unknown"
            inputs = [tensor for tensor, owner in self._loose.items() if owner != function]
        else:
            for tensor in inputs:
                self._loose.pop(tensor, None)
        if function != self._top and name in self._names_on_top:
            name = f"{record.graph_name if record else 'call'}/{name}"
        passes_on = inputs and op_type in ("Unknown", "Identity")
        dtype = self._types.get(key, inputs[-1].dtype if passes_on else dtypes.unknown)
        count = max(record.num_outputs if record else 1, _fewest(op_type)[1])
        outputs = [dtype] * self._program.count_outputs(count)
        op = self.ops[key] = add_bare_op(self.graph, name, op_type, inputs, outputs)
        op.stack = self._program.stack(record.code_location) if record else ()
        if key in self._types:
            self._loose.update(dict.fromkeys(op.outputs, function))


def _fewest(op_type: str) -> list[int]:
    """How many inputs and outputs any op of this type has, which diagnosis relies on."""
    definition = registry.lookup(op_type)
    sides = definition.arguments if definition else ((), ())
    return [sum(not argument.is_list for argument in side) for side in sides]


def add_bare_op(
    graph: Graph, name: str, op_type: str, inputs: Sequence[Tensor], types: Iterable[dtypes.DType]
) -> Operation:
    """An op whose attributes are not known. It gets the defaults, and the type of its output."""
    op_type = op_type if len(inputs) >= _fewest(op_type)[0] else "Unknown"
    definition, outputs = registry.lookup(op_type), list(types)
    attrs = dict(definition.defaults) if definition else {}
    for side, tensors in zip(definition.arguments if definition else (), (inputs, outputs)):
        length = max(len(tensors) - len(side) + 1, 0)
        attrs.update({each.length_attr: length for each in side if each.length_attr})
    attrs.update(dict.fromkeys(("T", "SrcT", "DstT", "dtype"), next(iter(outputs), dtypes.unknown)))
    name = name.replace(":", "_")  # which only a tensor's name may have
    while graph.has_op(name):
        name = f"{name}_{graph.version}"
    return graph.add_op(name, op_type, inputs, (), attrs, outputs)
