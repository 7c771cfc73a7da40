"""NaN and Inf that are meant, or that do no harm."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.nonfinite.accounts import culprit_of
from nbtfdbg.diagnosis.nonfinite.origins import Start
from nbtfdbg.diagnosis.wording import finding_at
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.wording import nonfinite_counts
from nbtfdbg.kernels.statistics import stats_from_row
from nbtfdbg.replay.causes import TracedElement
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import NONFINITE, Screen
from nbtfdbg.runtime.nodes import only_carries

KIND = "harmless_nonfinite"
_ARITHMETIC = re.compile("Add|Sub|Mul|Div|Apply")


def was_harmlessly_fed(tensor: Tensor, run: StoredRun, screen: Screen) -> bool:
    """Whether an earlier run was fed NaN or Inf here and stayed healthy, as with a mask."""
    return tensor in screen.oddities and screen.oddities[tensor].index < run.index


def starts_infinite(variable: Operation) -> bool:
    """Whether the variable is initialised with Inf, as a best loss so far is."""
    users = variable.outputs[0].consumers()
    pending = [op.inputs[1].op for op in users if op.type in ("Assign", "AssignVariableOp")]
    for op in pending:
        if op.type == "Const":
            if op.outputs[0].dtype.is_floating and np.isinf(op.attrs["value"]).any():
                return True
        elif op.definition and (op.definition.moves_elements or op.definition.is_elementwise):
            pending += [tensor.op for tensor in op.inputs if tensor.op not in pending]
    return False


def is_only_kept(elements: Sequence[TracedElement]) -> bool:
    """Whether an Inf that a variable began with does no harm, and is not summed into a variable.

    A best loss so far and a mask are like that. A weight or a total that overflowed is not.
    """
    if culprit_of(Start.ON_PURPOSE, elements) is not None:
        return False
    types = (each.op.type for each in elements[1:])
    return elements[-1].value.variable is None or not any(map(_ARITHMETIC.search, types))


def on_purpose_note(run: StoredRun, elements: Sequence[TracedElement]) -> Finding:
    source, end = elements[0].value.tensor.op, elements[-1]
    is_untouched = end.value is elements[0].value and end.value.variable
    origin = "it began with" if is_untouched else f"{source.name} puts there"
    message = f"{end.value.name} has {format_number(end.number)}, which {origin}."
    return finding_at(source, KIND, run, message, "")


def _carried_into(tensor: Tensor) -> set[Tensor]:
    """The tensor, and those whose values a loop or a container may have brought to it."""
    found, pending = set(), [tensor]
    while pending:
        if (tensor := pending.pop()) not in found:
            found.add(tensor)
            users = tensor.consumers() if tensor.dtype is dtypes.resource else ()
            for op in filter(only_carries, (tensor.op, *users)):
                pending += op.inputs
                pending += (each for each in op.outputs if each.dtype is dtypes.resource)
    return found


def masked_notes(oddities: Mapping[Tensor, StoredRun]) -> Iterator[tuple[Operation, Finding]]:
    """One for each op that began a NaN or Inf which reached no fetch and no variable."""

    def is_carrier(tensor: Tensor) -> bool:
        is_handle = tensor.dtype in (dtypes.resource, dtypes.variant)
        return is_handle or not oddities.keys().isdisjoint(_carried_into(tensor))

    noted: set[Operation] = set()
    for tensor, run in list(oddities.items()):
        op = tensor.op
        rows = (row for _, row in run.rows_of(tensor) if row[NONFINITE].any())
        row = next(rows, None)
        if row is None or op.original in noted or any(map(is_carrier, op.inputs)):
            continue
        noted.add(op.original)
        counts = nonfinite_counts(stats_from_row(row))
        message = f"{tensor.name} has {counts}, which reached no fetch and no variable."
        yield op, finding_at(op, KIND, run, message, "")
