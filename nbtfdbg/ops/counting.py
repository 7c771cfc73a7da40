"""Ops that count how often each small integer occurs."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe, merge
from nbtfdbg.ops.accumulation import explain_combination
from nbtfdbg.ops.checks import check_indices
from nbtfdbg.ops.shape_rules import ShapeRule, count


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
