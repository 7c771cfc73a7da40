"""Bad statistics in a `Normalization` layer. A step has them as constants, or as tensors that it
captured, so they are known by their values."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.examples import field_of
from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.graph.faults import format_number, format_position
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.graph.wording import listed, some_of
from nbtfdbg.runs.data_notes import Adaptation, BadEntry, Note
from nbtfdbg.runs.trace import Value

_LAYER = "Normalization"
_WITH_THE_MEAN = ("Sub", "AddV2")


class Blamed(NamedTuple):
    """If `adapt` was not seen, the `note` has no stack and only what the step shows."""

    note: Adaptation
    layer_stack: tuple[SourceLine, ...] = ()

    @property
    def cause(self) -> Hashable:
        return self.note.layer, self.note.stack


def adaptation_behind(finding: Finding, notes: Sequence[Note]) -> Blamed | None:
    """Also if the data is bad as well, since bad statistics spoil the rows that are not."""
    run, model = finding.run, finding.run.graph.model
    seen = [note for note in reversed(notes) if isinstance(note, Adaptation)]
    for note in seen:
        if run.job is None and note.stack[:1] == (finding.source,):  # a step of `adapt` itself
            return Blamed(note)
    layers = {each.name: each for each in model.layers if each.kind == _LAYER} if model else {}
    for op, value in _bad_constants(finding) if seen or layers else ():
        if own := next((each for each in seen if _is_from(each, op, value.array)), None):
            return Blamed(own)
        is_constant = value.event is not None or (run.job and not field_of(run, value.tensor))
        if is_constant and (layer := layers.get(op.layer or "")):
            name = "mean" if op.type in _WITH_THE_MEAN else "variance"
            return Blamed(Adaptation(layer.name, (), {name: value.array}), layer.stack)
    return None


def _bad_constants(finding: Finding) -> Iterator[tuple[Operation, Value]]:
    """Those that were not computed, with the ops on the finding's path that take them."""
    path = {link.op for link in finding.chain if link.role != "input"}
    for event in finding.run.trace().events:
        for value in event.inputs if event.op.name in path else ():
            is_given = value.event is None or value.event.op.type == "Const"
            if is_given and value.has_nonfinite and value.variable is None:
                yield event.op, value


def _is_from(note: Adaptation, op: Operation, array: np.ndarray) -> bool:
    """Nothing but NaN could be anything's, so then the op must be in the layer."""
    is_inside = re.search(rf"(^|/){re.escape(note.layer)}(_\d+)?/", op.name)
    is_equal = (np.array_equal(array, each, equal_nan=True) for each in note.statistics.values())
    return bool(is_inside or op.layer == note.layer or np.isfinite(array).any()) and any(is_equal)


def told(note: Adaptation) -> str:
    bad = {name: ~np.isfinite(array) for name, array in note.statistics.items()}
    firsts = {name: note.statistics[name][mask][0] for name, mask in bad.items() if mask.any()}
    what = listed([f"{format_number(number)} in the {name}" for name, number in firsts.items()])
    is_bad = np.any(list(bad.values()), axis=0).squeeze()
    where = ""
    if is_bad.ndim == 1:
        columns = list(map(str, np.flatnonzero(is_bad)))
        where = f", for {'columns' if len(columns) > 1 else 'column'} {some_of(columns, 8)}"
    elif is_bad.ndim:
        where = f", for element {format_position(np.argwhere(is_bad)[0].tolist())}"
    subject = "adapt left" if note.stack else "There is"
    return f"{subject} {what} of the layer {note.layer}{where}, which spoils every row."


def told_entry(entry: BadEntry) -> str:
    row, *rest = entry.position
    where = f", at {format_position(rest)}" if rest else ""
    if entry.column is not None:
        where = f", column `{entry.column}`"
    elif len(rest) == 1:
        where = f", column {rest[0]}"
    return f"The data that it was given has {format_number(entry.number)} in row {row}{where}."
