"""Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.ops.builder.build import apply, cast
from nbtfdbg.ops.common.shape_rules import ShapeRule, require_rank_at_least, sizes


class _Transform(ShapeRule):
    signature = "input: Tcomplex -> output: Tcomplex"
    defaults = {"Tcomplex": dtypes.complex64}
    rank: int
    function: str  # in `numpy.fft`

    def shape_rule(self, op: Operation, x: Shape, *_: Any) -> Shape:
        require_rank_at_least(x, self.rank)
        return x

    def compute(self, op: Operation, x: np.ndarray, *lengths: np.ndarray) -> np.ndarray:
        shape = self.output_shape(op, x, *lengths)
        if not x.size or 0 in shape or any(0 in each for each in lengths):
            return np.zeros(shape, op.outputs[0].dtype.numpy)
        stated = lengths[0].tolist() if lengths else None
        return getattr(np.fft, self.function)(x, stated, range(-self.rank, 0))

    def gradient(self, op: Operation, grad: Tensor) -> Any:
        size = cast(apply("Prod", apply("Shape", grad)[-self.rank :], 0), grad.dtype)
        if self.type.startswith("I"):
            return apply(self.type[1:], grad) / size
        return apply(f"I{self.type}", grad) * size


def padded_to(x: Tensor, last_sizes: Tensor) -> Tensor:
    """`x` with zeros added to its last axes, where those are shorter than `last_sizes`."""
    shape = apply("Shape", x)
    others = apply("Size", shape) - apply("Size", last_sizes)
    missing = apply("Maximum", apply("ConcatV2", [shape[:others], last_sizes], 0) - shape, 0)
    padded = apply("Pad", x, apply("Pack", [missing * 0, missing], axis=1))
    if x.dims is not None and last_sizes.dims and (count := last_sizes.dims[0]):
        padded.set_shape(x.dims[:-count] + (None,) * count)
    return padded


def _halved(lengths: tuple[Any, ...]) -> tuple[Any, ...]:
    """The shape of a real signal's spectrum, of which half is redundant and left out."""
    return (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1)


class _FromReal(_Transform):
    """An input that is longer than `fft_length` needs is cut short."""

    signature = "input: Treal, fft_length: int32 -> output: Tcomplex"
    defaults = {"Treal": dtypes.float32, "Tcomplex": dtypes.complex64}
    static_inputs = ("fft_length",)

    def sides(self, lengths: tuple[Any, ...]) -> tuple[Any, Any]:
        """The transformed sizes of the input and of the output."""
        return lengths, _halved(lengths)

    def shape_rule(self, op: Operation, x: Shape, *lengths: Any) -> Shape:
        require_rank_at_least(x, self.rank)
        needed, given = self.sides(sizes(lengths[0], "fft_length", self.rank))
        if x is None:
            return None
        if any(size and least and size < least for size, least in zip(x[-self.rank :], needed)):
            raise ValueError(f"fft_length needs sizes of at least {describe(needed)} at the end")
        return (*x[: -self.rank], *given)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        x, lengths = op.inputs
        whole = apply(self.type.replace("R", "I"), padded_to(grad, lengths))
        result = cast(whole, x.dtype) * cast(apply("Prod", lengths, 0), x.dtype)
        return [padded_to(result, apply("Shape", x)), None]


class _ToReal(_FromReal):
    signature = "input: Tcomplex, fft_length: int32 -> output: Treal"

    def sides(self, lengths: tuple[Any, ...]) -> tuple[Any, Any]:
        return _halved(lengths), lengths

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        x, lengths = op.inputs
        # A frequency counts twice unless it is its own mirror image.
        frequencies = apply("Range", 0, lengths[-1] // 2 + 1, 1)
        counts = apply("SelectV2", apply("Equal", 2 * frequencies % lengths[-1], 0), 1, 2)
        spectrum = apply(self.type[1:], grad, lengths, Tcomplex=x.dtype)
        result = spectrum * cast(counts / apply("Prod", lengths, 0), x.dtype)
        return [padded_to(result, apply("Shape", x)), None]


for _rank, _suffix in enumerate(["", "2D", "3D"], 1):
    for _name, _kind in {
        "FFT": _Transform,
        "IFFT": _Transform,
        "RFFT": _FromReal,
        "IRFFT": _ToReal,
    }.items():
        register(_kind().variant(_name + _suffix, rank=_rank, function=_name.lower() + "n"))
