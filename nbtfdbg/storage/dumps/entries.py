"""What a dump holds of one tensor, whichever format it is in, and how its ops use variables."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.statistics import FIELDS, MIN
from nbtfdbg.ops.state.variables import DECLARATION_TYPES
from nbtfdbg.runtime.observer import Iteration


class Entry(NamedTuple):
    """The value, or else a row of statistics and perhaps the shape.

    With an `update`, which is an op and the number of its input, it is a variable as that left it.
    """

    tensor: Tensor
    iteration: Iteration
    array: np.ndarray | None
    row: np.ndarray | None = None
    shape: tuple[int, ...] | None = None
    update: tuple[Operation, int] | None = None


def partial_row(**known: float) -> np.ndarray:
    """Statistics of which a dump has only some. Other counts are 0, and other moments NaN."""
    row = np.array([known.get(name, 0 if i < MIN else math.nan) for i, name in enumerate(FIELDS)])
    row[:MIN] = np.nan_to_num(row[:MIN], posinf=0, neginf=0)
    return row


def variable_behind(tensor: Tensor) -> Operation | None:
    """The variable that a reference or a handle stands for."""
    while tensor.op.inputs and (tensor.dtype.is_ref or tensor.dtype is dtypes.resource):
        if tensor.op.inputs[0].op.id >= tensor.op.id:
            return None
        tensor = tensor.op.inputs[0]
    return tensor.op if tensor.op.type in DECLARATION_TYPES else None


def nearest_known(tensors: Iterable[Tensor], is_known: Callable[[Tensor], bool]) -> list[Tensor]:
    """Those of `tensors` that are known, and for the others the known ones just behind them."""
    pending = list(dict.fromkeys(tensors))
    seen, found = set(pending), []
    for tensor in pending:
        if is_known(tensor):
            found.append(tensor)
        elif not (tensor.dtype.is_integer or tensor.dtype.is_bool):  # these carry no NaN
            pending += [source for source in dict.fromkeys(tensor.op.inputs) if source not in seen]
            seen.update(tensor.op.inputs)
    return found
