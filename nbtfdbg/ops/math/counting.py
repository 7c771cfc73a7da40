"""Ops that count how often each small integer occurs."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.errors import Element, InvalidArgumentError
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe, merge
from nbtfdbg.ops.common.accumulation import explain_combination
from nbtfdbg.ops.common.checks import check_indices, first_position
from nbtfdbg.ops.common.shape_rules import ShapeRule, count


@register
class Bincount(ShapeRule):
    """Values of `size` or more are not counted. With no weights, each value counts as 1."""

    signature = "arr: int32, size: int32, weights: T -> bins: T"
    static_inputs = ("size",)

    def rows(self, values: Shape) -> Shape:
        """The leading axes along which values are counted apart."""
        return ()

    def shape_rule(self, op: Operation, values: Shape, size: Any, weights: Shape) -> Shape:
        if weights is not None and None not in weights and 0 not in weights:
            merge(values, weights)
        rows = self.rows(values)
        return None if rows is None else (*rows, count(size, "size"))

    def compute(self, op: Operation, values: Any, size: Any, weights: Any) -> np.ndarray:
        bins = np.zeros(self.output_shape(op, values, size, weights), weights.dtype)
        check_indices(op, 0, np.minimum(values, 0), max(bins.shape[-1], 1), "bins")
        counted = values < bins.shape[-1]
        if bins.ndim == 1 and not weights.size and bins.dtype.kind == "i":
            bins[:] = np.bincount(values[counted], minlength=len(bins))
            return np.minimum(bins, 1) if op.attrs.get("binary_output") else bins
        places = (*np.argwhere(counted).T[: bins.ndim - 1], values[counted])
        if op.attrs.get("binary_output"):
            bins[places] = 1
        else:
            with np.errstate(all="ignore"):
                np.add.at(bins, places, weights[counted] if weights.size else 1)
        return bins

    def explain(self, fault: Fault) -> Explanation | None:
        row, value = fault.position[:-1], fault.position[-1]
        hits = np.argwhere(fault.inputs[0][row] == value).tolist()
        return explain_combination(fault, "add", [Element(2, (*row, *at)) for at in hits])


@register
class DenseBincount(Bincount):
    """Counts each row of a matrix apart."""

    signature = "input: Tidx, size: Tidx, weights: T -> output: T"
    defaults = {"binary_output": False}

    def rows(self, values: Shape) -> Shape:
        if values is not None and len(values) > 2:
            raise ValueError(f"the values must be a vector or a matrix, not {describe(values)}")
        return None if values is None else values[:-1]


@register
class HistogramFixedWidth(ShapeRule):
    """Values outside the range count in the first or the last bin."""

    signature = "values: T, value_range: T, nbins: int32 -> out: dtype"
    defaults = {"dtype": dtypes.int32}
    static_inputs = ("nbins",)

    def shape_rule(self, op: Operation, values: Shape, value_range: Shape, nbins: Any) -> Shape:
        merge(value_range, (2,))
        if count(nbins, "nbins") == 0:
            raise ValueError("nbins must be at least 1")
        return (nbins,)

    def compute(self, op: Operation, values: Any, value_range: Any, nbins: Any) -> np.ndarray:
        (size,) = self.output_shape(op, values, value_range, nbins)
        low, high = value_range.astype(np.float64)
        if not 0 < high - low < np.inf:
            raise ValueError(f"value_range must be two finite numbers in order, not {value_range}")
        if np.isnan(values).any():
            element = Element(0, first_position(np.isnan(values)))
            raise InvalidArgumentError(None, op, "a NaN falls in no bin", element=element)
        places = (np.clip(values.astype(np.float64), low, high) - low) / ((high - low) / size)
        bins = np.minimum(places, size - 1).astype(np.intp)
        return np.bincount(bins.ravel(), minlength=size).astype(op.attrs["dtype"].numpy)
