"""Reading and writing the diagonals and bands of matrices."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Dims, Shape
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.functions import where
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder.build import apply, zeros_like
from nbtfdbg.ops.common.shape_rules import require_rank_at_least, scalar
from nbtfdbg.ops.common.views import Assembly, Movement, Pieces, zero_like

_ALIGNMENTS = ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")  # above, then below


class _Band(NamedTuple):
    """A range of diagonals: 0 is the main one, and those above it count upwards.

    A band of several is packed with one row for each, from the highest down.
    """

    low: int
    high: int

    def packed_shape(self, matrices: Dims) -> Dims:
        require_rank_at_least(matrices, 2)
        *batch, rows, columns = matrices
        length = None
        if rows is not None and columns is not None:
            if any(k and not -rows < k < columns for k in self):
                raise ValueError(f"a {rows} by {columns} matrix lacks diagonals {list(self)}")
            length = min(rows + min(self.high, 0), columns - max(self.low, 0))
        if self.low == self.high:
            return (*batch, length)
        return (*batch, self.high - self.low + 1, length)

    def pairs(self, op: Operation, matrices: np.ndarray, packed: np.ndarray) -> Iterator[Any]:
        """Views of each diagonal in the contiguous `matrices`, and of its place in `packed`."""
        *batch, rows, columns = matrices.shape
        flat = matrices.reshape(*batch, rows * columns)
        above, below = op.attrs.get("align", "LEFT_LEFT").split("_")
        for k in range(self.low, self.high + 1):
            row = packed if self.low == self.high else packed[..., self.high - k, :]
            length = min(rows + min(k, 0), columns - max(k, 0))
            start = 0 if (above if k > 0 else below) == "LEFT" else row.shape[-1] - length
            diagonal = flat[..., max(k, -k * columns) :: columns + 1][..., :length]
            yield diagonal, row[..., start : start + length]


def _band(op: Operation, k: Any) -> Any:
    """The band that `k` names, or None if that is not known yet."""
    if op.attrs.get("align", _ALIGNMENTS[0]) not in _ALIGNMENTS:
        raise ValueError(f"align must be one of {', '.join(_ALIGNMENTS)}")
    ends = np.ravel(k).tolist()
    if None in ends:
        return None
    if len(ends) not in (1, 2) or ends[0] > ends[-1]:
        raise ValueError(f"k must be one number or two in rising order, not {ends}")
    return _Band(ends[0], ends[-1])


class _OnBand(Assembly):
    """The first version of each op has only the main diagonal, and fewer inputs."""

    static_inputs = ("k", "num_rows", "num_cols")

    def related(self, op: Operation, op_type: str, *inputs: Any) -> Tensor:
        return apply(op_type, *inputs, align=op.attrs.get("align"))

    def band_of(self, op: Operation) -> Any:
        named = {argument.name: x for argument, x in zip(op.input_arguments(), op.inputs)}
        return named.get("k", 0)

    def taken_from(self, op: Operation, grad: Tensor) -> Tensor:
        return self.related(op, "MatrixDiagPartV3", grad, self.band_of(op), 0)


def _register_versions(definition: type[_OnBand], third_signature: str) -> None:
    register(definition)
    changes = {"signature": third_signature, "defaults": {"align": _ALIGNMENTS[0]}}
    register(definition().variant(f"{definition.__name__}V3", **changes))


class MatrixDiagPart(_OnBand):
    signature = "input: T -> diagonal: T"

    def shape_rule(self, op: Operation, x: Shape, k: Any = 0, padding: Shape = ()) -> Shape:
        shapes.with_rank(padding, 0)
        band = _band(op, k)
        return None if x is None or band is None else band.packed_shape(x)

    def pieces(self, op: Operation, output: Any, x: Any, k: Any = 0, padding: Any = None) -> Pieces:
        band = _band(op, k)
        if band.low != band.high:
            yield output, padding
        for diagonal, place in band.pairs(op, x, output):
            yield place, diagonal

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        zeros = zeros_like(op.inputs[0])
        return [self.related(op, "MatrixSetDiagV3", zeros, grad, self.band_of(op))]


class MatrixSetDiag(_OnBand):
    signature = "input: T, diagonal: T -> output: T"

    def shape_rule(self, op: Operation, x: Shape, packed: Shape, k: Any = 0) -> Shape:
        band = _band(op, k)
        if x is None or band is None:
            return x
        merged = shapes.merge(band.packed_shape(x), packed) or ()
        return (*merged[: len(x) - 2], *x[-2:])

    def pieces(self, op: Operation, output: Any, x: Any, packed: Any, k: Any = 0) -> Pieces:
        yield output, x
        yield from _band(op, k).pairs(op, output, packed)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        zeros = zeros_like(op.inputs[1])
        rest = self.related(op, "MatrixSetDiagV3", grad, zeros, self.band_of(op))
        return [rest, self.taken_from(op, grad)]


class MatrixDiag(_OnBand):
    signature = "diagonal: T -> output: T"

    def shape_rule(
        self,
        op: Operation,
        packed: Shape,
        k: Any = 0,
        rows: Any = -1,
        columns: Any = -1,
        padding: Shape = (),
    ) -> Shape:
        shapes.with_rank(padding, 0)
        band = _band(op, k)
        if packed is None or band is None:
            return None
        own_rank = 1 if band.low == band.high else 2
        require_rank_at_least(packed, own_rank)
        sizes, length = [scalar(rows, "num_rows"), scalar(columns, "num_cols")], packed[-1]
        if length is None or None in sizes:
            return (*packed[:-own_rank], *(None if size == -1 else size for size in sizes))
        least = [length - min(band.high, 0), length + max(band.low, 0)]
        if sizes == [-1, -1]:
            sizes = [max(least)] * 2
        shape = (*packed[:-own_rank], *(a if b == -1 else b for a, b in zip(least, sizes)))
        shapes.merge(band.packed_shape(shape), packed)
        return shape

    def pieces(self, op: Operation, output: Any, packed: Any, k: Any = 0, *others: Any) -> Pieces:
        yield output, others[-1] if others else zero_like(op, output)
        yield from _band(op, k).pairs(op, output, packed)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [self.taken_from(op, grad)]


_register_versions(MatrixDiagPart, "input: T, k: int32, padding_value: T -> diagonal: T")
_register_versions(MatrixSetDiag, "input: T, diagonal: T, k: int32 -> output: T")
_register_versions(
    MatrixDiag,
    "diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T -> output: T",
)


def _main_diagonal(square: np.ndarray, half: tuple[int, ...]) -> np.ndarray:
    """The elements `[*i, *i]` of a contiguous array of shape `[*half, *half]`."""
    return square.reshape(-1)[:: math.prod(half) + 1].reshape(half)


@register
class Diag(Assembly):
    signature = "diagonal: T -> output: T"

    def shape_rule(self, op: Operation, x: Shape) -> Shape:
        require_rank_at_least(x, 1)
        return None if x is None else x + x

    def pieces(self, op: Operation, output: Any, x: Any) -> Pieces:
        return [(output, zero_like(op, output)), (_main_diagonal(output, x.shape), x)]

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return apply("DiagPart", grad)


@register
class DiagPart(Assembly):
    signature = "input: T -> diagonal: T"

    def shape_rule(self, op: Operation, x: Shape) -> Shape:
        require_rank_at_least(x, 2)
        return None if x is None else shapes.merge(x[: len(x) // 2], x[len(x) // 2 :])

    def pieces(self, op: Operation, output: Any, x: Any) -> Pieces:
        return [(output, _main_diagonal(x, output.shape))]

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return apply("Diag", grad)


@register
class MatrixBandPart(Movement):
    """A negative number of diagonals keeps the whole triangle on that side."""

    signature = "input: T, num_lower: Tindex, num_upper: Tindex -> band: T"
    defaults = {"Tindex": dtypes.int64}
    static_inputs = ("num_lower", "num_upper")

    def shape_rule(self, op: Operation, x: Shape, lower: Any, upper: Any) -> Shape:
        require_rank_at_least(x, 2)
        for name, count, size in zip(self.static_inputs, (lower, upper), (x or ())[-2:]):
            count = scalar(count, name)
            if None not in (count, size) and count > size:
                raise ValueError(f"{name} is {count}, which is more than the matrix has ({size})")
        return x

    def _kept(self, op: Operation, x: np.ndarray, lower: Any, upper: Any) -> np.ndarray:
        rows, columns = self.output_shape(op, x, lower, upper)[-2:]
        k = np.arange(columns) - np.arange(rows)[:, None]
        return ((lower < 0) | (k >= -lower)) & ((upper < 0) | (k <= upper))

    def bind(self, op: Operation, program: Program, x: np.ndarray, *counts: Any) -> np.ndarray:
        return elementwise(program, where, self._kept(op, x, *counts), x, zero_like(op, x))

    def compute(self, op: Operation, x: np.ndarray, *counts: Any) -> np.ndarray:
        return np.where(self._kept(op, x, *counts), x, zero_like(op, x))

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [apply("MatrixBandPart", grad, *op.inputs[1:])]
