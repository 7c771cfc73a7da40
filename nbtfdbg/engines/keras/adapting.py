"""What a call of `adapt` was given, if it left NaN or Inf in a layer's statistics."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from nbtfdbg.engines import data_notes
from nbtfdbg.engines.keras import versions
from nbtfdbg.graph.faults import position_of
from nbtfdbg.graph.source import user_stack
from nbtfdbg.runs.data_notes import Adaptation, BadEntry
from nbtfdbg.runs.trace import bad_rows

_STATISTICS = ("mean", "variance")
_READER = "nbtfdbg.engines.tensorflow.pipelines.reading"  # which is built on this folder


def note_adapted(layer: versions.Layer, data: Any, *_: object, **__: object) -> None:
    """The data is read only if the statistics are bad, and then at once, since it may change."""
    tensorflow = sys.modules.get("tensorflow")
    tensors = {name: vars(layer).get(name) for name in _STATISTICS}
    if not (tensorflow and all(map(tensorflow.is_tensor, tensors.values()))):
        return
    if any(map(tensorflow.is_symbolic_tensor, tensors.values())):
        return
    statistics = {name: np.array(tensor) for name, tensor in tensors.items()}
    if all(np.isfinite(each).all() for each in statistics.values()):
        return
    note = Adaptation(layer.name, user_stack(), statistics)
    if isinstance(data, tensorflow.data.Dataset):
        note.pipeline = importlib.import_module(_READER).pipeline_of(data)
    elif hasattr(data, "__array__"):
        note.entry = _first_bad_entry(data, statistics["mean"].dtype)
    data_notes.add(note)


def _first_bad_entry(data: Any, dtype: np.dtype) -> BadEntry | None:
    with np.errstate(all="ignore"):
        array = np.atleast_1d(np.asarray(data, dtype))
    if not (rows := np.flatnonzero(bad_rows(array)).tolist()):
        return None
    position = position_of(np.isfinite(array).argmin(), array.shape)
    names = getattr(data, "columns", None)
    column = getattr(data, "name", None) if names is None else names[position[-1]]
    name = None if column is None else str(column)
    return BadEntry(position, float(array[position]), name, tuple(rows))
