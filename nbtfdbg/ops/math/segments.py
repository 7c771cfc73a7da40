"""Reductions over the rows that share a segment id."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import Element, InvalidArgumentError
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels import indexing
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.arrays.gathers import gather_or_zeros, require_integers
from nbtfdbg.ops.arrays.partitions import of_rows, row_shape
from nbtfdbg.ops.builder.build import apply, cast, shape_of, zeros_like
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.ops.common.accumulation import explain_combination
from nbtfdbg.ops.common.checks import check_indices, first_position, index_error
from nbtfdbg.ops.common.elementwise import NUMBERS
from nbtfdbg.ops.common.shape_rules import ShapeRule, count, require_rank_at_least

# For each reduction, how the rows are combined.
_COMBINERS = {
    "Sum": "add",
    "Mean": "add",
    "SqrtN": "add",
    "Prod": "mul",
    "Max": "max",
    "Min": "min",
}


def _neutral(combine: str, dtype: np.dtype) -> np.ndarray:
    """What an unsorted reduction starts from, and so gives for an empty segment."""
    limits = dtypes.as_dtype(dtype)
    return np.array({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[combine], dtype)


def _gradient(reduction: str, data: Tensor, ids: Tensor, output: Tensor, grad: Tensor) -> Tensor:
    """The gradient for `data` of a reduction over its rows, sorted or not."""
    dtype, segments = grad.dtype, shape_of(output)[0]

    def segment_total(values: Tensor) -> Tensor:
        return gather_or_zeros(apply("UnsortedSegmentSum", values, ids, segments), ids)

    spread = gather_or_zeros(grad, ids)
    if reduction == "Sum":
        return spread
    if reduction in ("Mean", "SqrtN"):
        rows = segment_total(apply("OnesLike", data))
        return spread / (rows if reduction == "Mean" else apply("Sqrt", rows))
    if reduction == "Prod":
        # The product of a row's fellows, found without ever dividing by zero.
        is_zero = apply("Equal", data, 0)
        factors = apply("SelectV2", is_zero, 1, data)
        fellows = (
            gather_or_zeros(apply("UnsortedSegmentProd", factors, ids, segments), ids) / factors
        )
        zero_fellows = segment_total(cast(is_zero, dtype)) - cast(is_zero, dtype)
        return spread * apply("SelectV2", zero_fellows > 0, 0, fellows)
    won = apply("Equal", data, gather_or_zeros(output, ids))
    ties = apply("Maximum", segment_total(cast(won, dtype)), 1)
    return apply("SelectV2", won, spread / ties, zeros_like(data))


class SegmentReduction(ShapeRule):
    reduction = "Sum"
    allowed_types = NUMBERS

    @property
    def is_monotone(self) -> bool:  # type: ignore[override]
        return self.reduction != "Prod"

    def members(self, inputs: Any, segment: int) -> list[Any]:
        """The positions of the rows of the data that a segment takes in."""
        return np.argwhere(inputs[1] == segment).tolist()

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [_gradient(self.reduction, op.inputs[0], op.inputs[1], op.outputs[0], grad)]

    def explain(self, fault: Fault) -> Explanation | None:
        segment, *within = fault.position
        terms = [Element(0, (*row, *within)) for row in self.members(fault.inputs, segment)]
        return explain_combination(fault, _COMBINERS[self.reduction], terms)


class UnsortedSegmentReduction(SegmentReduction):
    """A row with a negative id is left out."""

    signature = "data: T, segment_ids: Tindices, num_segments: Tnumsegments -> output: T"
    defaults = {"Tnumsegments": dtypes.int32}
    static_inputs = ("num_segments",)

    def shape_rule(self, op: Operation, data: Shape, ids: Shape, segments: Any) -> Shape:
        require_integers(op, 1)
        return of_rows(count(segments, "num_segments"), row_shape(data, ids))

    def bind(self, op: Operation, program: Program, data: Any, ids: Any, segments: Any) -> Any:
        shape, combine = self.output_shape(op, data, ids, segments), _COMBINERS[self.reduction]
        output = copy(program, np.broadcast_to(_neutral(combine, data.dtype), shape))

        def error() -> Exception:
            return index_error(op, 1, ids, shape[0], "segments", allow_negative=True)

        indexing.scatter(program, output, ids, data, combine, error, skip_negative=True)
        return output


def _require_sorted(op: Operation, input: int, ids: np.ndarray) -> None:
    falls = ids < 0
    falls[1:] |= ids[1:] < ids[:-1]
    if np.count_nonzero(falls):
        position = first_position(falls)
        raise InvalidArgumentError(
            None,
            op,
            f"{op.inputs[input].name}[{position[0]}] = {ids[position]} is out of order: "
            "segment ids must start at 0 or more and never fall.",
            element=Element(input, position),
            fix=Fix("sort_segments"),
        )


def _reduce_sorted(reduction: str, data: np.ndarray, ids: np.ndarray, segments: int) -> np.ndarray:
    combine = _COMBINERS[reduction]
    output = np.full((segments, *data.shape[1:]), int(combine == "mul"), data.dtype)
    if combine in ("max", "min"):
        output[ids] = data  # any member will do to start from, and empty segments stay 0
    program = Program()
    indexing.scatter(program, output, np.ascontiguousarray(ids), data, combine)
    program.run()
    if reduction not in ("Mean", "SqrtN"):
        return output
    rows = np.maximum(np.bincount(ids, minlength=segments), 1).reshape(-1, *[1] * (data.ndim - 1))
    if data.dtype.kind in "iu":
        return ((output - np.fmod(output, rows)) // rows).astype(data.dtype)
    divisors = (rows if reduction == "Mean" else np.sqrt(rows)).astype(data.dtype)
    with np.errstate(all="ignore"):
        return output / divisors


class SortedSegmentReduction(SegmentReduction):
    """The ids never fall, and the last one decides how many rows the output has."""

    signature = "data: T, segment_ids: Tindices -> output: T"

    def shape_rule(self, op: Operation, data: Shape, ids: Shape) -> Shape:
        require_integers(op, 1)
        return of_rows(None, row_shape(data, shapes.with_rank(ids, 1)))

    def compute(self, op: Operation, data: np.ndarray, ids: np.ndarray) -> np.ndarray:
        self.output_shape(op, data, ids)
        _require_sorted(op, 1, ids)
        return _reduce_sorted(self.reduction, data, ids, int(ids[-1]) + 1 if ids.size else 0)


class SparseSegmentReduction(SegmentReduction):
    """A sorted reduction of the rows that `indices` picks."""

    signature = "data: T, indices: Tidx, segment_ids: Tsegmentids -> output: T"
    defaults = {"Tidx": dtypes.int32, "Tsegmentids": dtypes.int32, "sparse_gradient": False}
    static_inputs = ("num_segments",)

    def shape_rule(
        self, op: Operation, data: Shape, indices: Shape, ids: Shape, segments: Any = None
    ) -> Shape:
        require_rank_at_least(data, 1)
        shapes.merge(shapes.with_rank(indices, 1), ids)
        return None if data is None else (count(segments, "num_segments"), *data[1:])

    def compute(self, op: Operation, data: Any, indices: Any, ids: Any, *stated: Any) -> Any:
        segments = self.output_shape(op, data, indices, ids, *stated)[0]
        _require_sorted(op, 2, ids)
        if segments is None:
            segments = int(ids[-1]) + 1 if ids.size else 0
        else:
            check_indices(op, 2, ids, segments, "segments")
        check_indices(op, 1, indices, len(data), "rows")
        return _reduce_sorted(self.reduction, data.take(indices, 0), ids, segments)

    def members(self, inputs: Any, segment: int) -> list[Any]:
        return inputs[1][inputs[2] == segment, None].tolist()

    def gradient(self, op: Operation, grad: Tensor) -> list[Any]:
        data, indices, ids = op.inputs[:3]
        picked = apply("GatherV2", data, indices, 0)
        rows = _gradient(self.reduction, picked, ids, op.outputs[0], grad)
        slices = IndexedSlices(rows, indices, shape_of(data))
        return [slices if op.attrs["sparse_gradient"] else slices.as_tensor()]


for _name in ("Sum", "Prod", "Max", "Min"):
    register(UnsortedSegmentReduction().variant(f"UnsortedSegment{_name}", reduction=_name))
for _name in ("Sum", "Mean", "Prod", "Max", "Min"):
    register(SortedSegmentReduction().variant(f"Segment{_name}", reduction=_name))
for _name in ("Sum", "Mean", "SqrtN"):
    _sparse = register(SparseSegmentReduction().variant(f"SparseSegment{_name}", reduction=_name))
    register(
        _sparse.variant(
            f"{_sparse.type}WithNumSegments",
            signature=_sparse.signature.replace(" ->", ", num_segments: Tnumsegments ->"),
            defaults={**_sparse.defaults, "Tnumsegments": dtypes.int32},
        )
    )
