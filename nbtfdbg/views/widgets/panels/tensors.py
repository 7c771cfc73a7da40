"""The tensor list. The browser sorts and filters it, and asks for the values of visible rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.kernels.statistics import MAX, MIN
from nbtfdbg.views.evidence import worst_tensors
from nbtfdbg.views.queries.listing import find_value, rows_of
from nbtfdbg.views.queries.planes import as_real, histogram, is_text
from nbtfdbg.views.stills import Still
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject

_SCREENFUL = 24
_BINS = 12
_SAMPLES = 4096


def rows(subject: Subject, selection: Selection, known: str | None = None) -> dict[str, Any]:
    """`tensors` is left out if the browser has `known` the same `key`, as it has on most steps."""
    measured = subject.measured(selection)
    tensors = [
        (name, each.tensor.op.type, _dtype(each.tensor), each.shape, each.iteration)
        for name, each in measured.items()
    ]
    key = str(hash(tuple(tensors)))
    return {"key": key, "tensors": None if key == known else tensors, "stats": rows_of(measured)}


def spreads(
    subject: Subject, selection: Selection, names: Sequence[str] | None = None
) -> list[dict[str, Any]]:
    """What only values tell, for those of `names` that have them: a histogram and the negatives."""
    run, measured = subject.run_of(selection), subject.measured(selection)
    if names is None:
        names = list(measured)
        at = names.index(selection.tensor) if selection.tensor in measured else 0
        names = names[max(at - _SCREENFUL, 0) : at + _SCREENFUL]
    found = []
    for name in names if run.has_values else ():
        try:
            array, row = (
                find_value(run, name, measured[name].iteration).value.array,
                measured[name].row,
            )
        except LookupError:
            continue
        if not is_text(array):
            real = as_real(array)
            bins = histogram(real, row[MIN], row[MAX], _BINS, _SAMPLES).tolist()
            found.append({"name": name, "bins": bins, "negatives": np.count_nonzero(real < 0)})
    return found


def still(subject: Subject, selection: Selection) -> Still:
    return worst_tensors(subject.run_of(selection))


def _dtype(tensor: Tensor) -> str:
    """A variable's handle is listed with the variable's own values."""
    is_handle = tensor.dtype.name == "resource"
    return (
        tensor.op.attrs.get("dtype", tensor.dtype) if is_handle else tensor.dtype
    ).base_dtype.name


PANEL = Panel("tensors", "Tensors", [rows, spreads], still, first=["rows", "spreads"])
