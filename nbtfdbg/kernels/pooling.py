"""Max and average pooling of images of shape [batch, *pixels, channels], and their gradients.

Padding is never read: each position has a list of just those taps that lie in the image.
NaN is treated as TensorFlow's CPU kernels treat it. A maximum passes over it, and the gradient
goes to the first tap unless a later one compares greater.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from nbtfdbg.kernels import target
from nbtfdbg.kernels.compiler import Kernel, intrinsic, kernel
from nbtfdbg.kernels.contraction import offsets
from nbtfdbg.kernels.copying import contiguous
from nbtfdbg.kernels.intrinsics import advance
from nbtfdbg.kernels.machine_code import WORD
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.simd import Simd
from nbtfdbg.kernels.windows import Ints, Window, check_gradient, contiguous_strides

# Vectors of channels that share one walk over the taps.
_VECTORS = 4
_POSITIONS_PER_TASK = 64
_NANOSECONDS_PER_VECTOR = 1.0

_Values = list[ir.Value]


class _Channels(Simd):
    """Emits code for a few vectors of channels at one position.

    `images` and `spread` are shaped like the images, and `pooled` like the output. Each pointer
    is at the first of these channels, and in the images at the window's first tap.
    """

    def __init__(
        self, builder: ir.IRBuilder, masks: Sequence[ir.Value | None], *values: ir.Value
    ) -> None:
        self.images, self.spread, self.pooled, self.taps, self.count, self.accumulate = values
        super().__init__(builder, self.images, target.VECTOR_BYTES)
        self._masks = masks

    def maximum(self) -> None:
        """`spread` is the one value that the maximum starts from."""
        best = self._variables(self.splat(self.builder.load(self.spread)))
        for _, offset in self._each_tap():
            for place, value in zip(best, self._load(self.images, offset)):
                self._set_where(self._exceeds(value, place), place, value)
        self._store(self._values(best), self.pooled)

    def average(self) -> None:
        sums = self._variables(self.zeros)
        for _, offset in self._each_tap():
            for place, value in zip(sums, self._load(self.images, offset)):
                self.builder.store(self.add(self.builder.load(place), value), place)
        self._store(self._shares(self._values(sums)), self.pooled)

    def spread_evenly(self) -> None:
        shares = self._shares(self._load(self.pooled))
        self._spread(lambda tap: shares)

    def spread_to_maximum(self) -> None:
        winners = self._at_maximum(lambda tap, offset: [self._tap_number(tap)] * len(self._masks))
        grads = self._load(self.pooled)

        def share(tap: ir.Value) -> _Values:
            wins = (self.builder.icmp_signed("==", w, self._tap_number(tap)) for w in winners)
            return [self.builder.select(won, grad, self.zeros) for won, grad in zip(wins, grads)]

        self._spread(share)

    def take_at_maximum(self) -> None:
        taken = self._at_maximum(lambda tap, offset: self._load(self.spread, offset))
        self._store(taken, self.pooled)

    def _at_maximum(self, candidates: Callable[[ir.Value, ir.Value], _Values]) -> _Values:
        """In each lane, what `candidates(tap, offset)` gives for the tap that wins."""
        best = [self.variable(value) for value in self._load(self.images)]
        chosen = [self.variable(value) for value in candidates(WORD(0), WORD(0))]
        for tap, offset in self._each_tap(1):
            offers = zip(self._load(self.images, offset), candidates(tap, offset))
            for place, choice, (value, candidate) in zip(best, chosen, offers):
                wins = self._exceeds(value, place)
                self._set_where(wins, place, value)
                self._set_where(wins, choice, candidate)
        return self._values(chosen)

    def _spread(self, share: Callable[[ir.Value], _Values]) -> None:
        with self.builder.if_else(self.equal(self.accumulate, 0)) as branches:
            for adds, branch in enumerate(branches):
                with branch:
                    for tap, offset in self._each_tap():
                        values = share(tap)
                        if adds:
                            values = list(map(self.add, self._load(self.spread, offset), values))
                        self._store(values, self.spread, offset)

    def _each_tap(self, first: int = 0) -> Iterator[tuple[ir.Value, ir.Value]]:
        with self.loop(first, self.count) as tap:
            yield tap, self.read(self.taps, tap)

    def _tap_number(self, tap: ir.Value) -> ir.Value:
        return self.splat(self.builder.trunc(tap, ir.IntType(self.itemsize * 8)))

    def _shares(self, totals: _Values) -> _Values:
        count = self.splat(self.builder.sitofp(self.count, self.element))
        return [self.builder.fdiv(total, count) for total in totals]

    def _exceeds(self, value: ir.Value, place: ir.Value) -> ir.Value:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return compare(">", value, self.builder.load(place))

    def _set_where(self, condition: ir.Value, place: ir.Value, value: ir.Value) -> None:
        self.builder.store(self.builder.select(condition, value, self.builder.load(place)), place)

    def _variables(self, initial: ir.Value) -> _Values:
        return [self.variable(initial) for _ in self._masks]

    def _values(self, places: _Values) -> _Values:
        return [self.builder.load(place) for place in places]

    def _load(self, pointer: ir.Value, offset: ir.Value | int = 0) -> _Values:
        start = self.at(pointer, offset)
        return [self.load(self.at(start, i * self.lanes), m) for i, m in enumerate(self._masks)]

    def _store(self, values: _Values, pointer: ir.Value, offset: ir.Value | int = 0) -> None:
        start = self.at(pointer, offset)
        for index, (value, mask) in enumerate(zip(values, self._masks)):
            self.store(value, self.at(start, index * self.lanes), mask)


_Step = Callable[[_Channels], None]


@functools.cache
def _kernel(step: _Step) -> Kernel:
    # 0 where `spread` is a single value, and 1 where it is shaped like the images.
    moves = int(step is not _Channels.maximum)

    @intrinsic()
    def pool_position(builder: ir.IRBuilder, channels: ir.Value, *values: ir.Value) -> None:
        images, spread, pooled, *rest = values
        simd = Simd(builder, images, target.VECTOR_BYTES)

        def emit(channel: ir.Value, masks: Sequence[ir.Value | None]) -> None:
            starts = simd.at(images, channel), simd.at(spread, channel, moves)
            step(_Channels(builder, masks, *starts, simd.at(pooled, channel), *rest))

        whole = builder.and_(channels, WORD(-_VECTORS * simd.lanes))
        with simd.loop(0, whole, _VECTORS * simd.lanes) as channel:
            emit(channel, [None] * _VECTORS)
        with simd.loop(whole, channels, simd.lanes) as channel:
            for mask in simd.masks(builder.sub(channels, channel)):
                emit(channel, [mask])

    @kernel(key=step.__name__)
    def pool(
        start: int,
        stop: int,
        images: Any,
        spread: Any,
        pooled: Any,
        windows: Any,
        taps: Any,
        positions: int,
        blocks: int,
        image_size: int,
        channels: int,
        accumulate: int,
    ) -> None:
        for task in range(start, stop):
            image, block = divmod(task, blocks)
            if accumulate:
                for index in range(image * image_size, (image + 1) * image_size):
                    spread[index] = 0
            for position in range(positions * block // blocks, positions * (block + 1) // blocks):
                window = advance(windows, 3 * position)
                origin = image * image_size + window[0]
                pool_position(
                    channels,
                    advance(images, origin),
                    advance(spread, origin * moves),
                    advance(pooled, (image * positions + position) * channels),
                    advance(taps, window[1]),
                    window[2],
                    accumulate,
                )

    return pool


class _Tables(NamedTuple):
    """Where the windows of one image lie."""

    # For each position: the offset of its first pixel, where its taps begin, and their number.
    windows: np.ndarray
    taps: np.ndarray
    reads: int


@functools.lru_cache(maxsize=64)
def _tables(window: Window, image_shape: Ints) -> _Tables:
    pixels, strides = image_shape[:-1], contiguous_strides(image_shape)
    windows = np.empty((*window.output_shape((1, *image_shape), 1)[1:-1], 3), np.int64)
    taps, first = [np.empty(0, np.int64)], 0
    for region in window.output_regions(pixels):
        axes = list(zip(region, strides))
        own_taps = offsets((len(run.taps), run.per_tap * stride) for run, stride in axes)
        if not own_taps.size:
            raise ValueError(f"Some windows lie wholly in the padding of {window}.")
        origins = offsets(
            ((len(run.targets), run.per_target * stride) for run, stride in axes),
            sum(run.source * stride for run, stride in axes),
        )
        box = windows[tuple(slice(run.targets.start, run.targets.stop) for run in region)]
        box[..., 0] = origins.reshape(box.shape[:-1])
        box[..., 1:] = first, own_taps.size
        taps.append(own_taps)
        first += own_taps.size
    return _Tables(windows, np.concatenate(taps), int(windows[..., 2].sum()))


def _launch(
    program: Program,
    step: _Step,
    window: Window,
    arrays: tuple[np.ndarray, np.ndarray, np.ndarray],
    spreads: bool = False,
) -> None:
    images = arrays[0]
    batch, *pixels, channels = images.shape
    windows, taps, reads = _tables(window, images.shape[1:])
    positions = windows.size // 3
    # Unless each pixel is in just one window, a task clears a whole image and then adds to it.
    apart = all(size <= stride for size, stride in zip(window.size, window.strides))
    accumulate = spreads and not (apart and reads == math.prod(pixels))
    blocks = 1 if accumulate else -(-positions // _POSITIONS_PER_TASK)
    vectors = batch * (reads + positions) * -(-channels * images.itemsize // target.VECTOR_BYTES)
    sizes = positions, blocks, math.prod(images.shape[1:]), channels, accumulate
    cost = vectors * _NANOSECONDS_PER_VECTOR
    program.add(_kernel(step), batch * blocks, *arrays, windows, taps, *sizes, cost=cost)


def _pooled(
    program: Program, step: _Step, images: np.ndarray, other: np.ndarray, window: Window
) -> np.ndarray:
    out = program.empty(window.output_shape(images.shape, images.shape[-1]), images.dtype)
    _launch(program, step, window, (contiguous(program, images), other, out))
    return out


def max_pool(program: Program, images: np.ndarray, window: Window, lowest: Any) -> np.ndarray:
    """The greatest of `lowest` and the pixels in each window."""
    return _pooled(program, _Channels.maximum, images, np.array([lowest], images.dtype), window)


def average_pool(program: Program, images: np.ndarray, window: Window) -> np.ndarray:
    """The mean of the pixels in each window. Padding does not count."""
    images = contiguous(program, images)
    return _pooled(program, _Channels.average, images, images, window)


def take_at_maxima(
    program: Program, images: np.ndarray, values: np.ndarray, window: Window
) -> np.ndarray:
    """For each window, the element of `values` at the pixel where `images` is greatest."""
    check_gradient(values.shape, images.shape)
    return _pooled(program, _Channels.take_at_maximum, images, contiguous(program, values), window)


def max_pool_gradient(
    program: Program, images: np.ndarray, grad: np.ndarray, window: Window
) -> np.ndarray:
    """The gradient of `max_pool`."""
    check_gradient(grad.shape, window.output_shape(images.shape, images.shape[-1]))
    out = program.empty(images.shape, images.dtype)
    arrays = contiguous(program, images), out, contiguous(program, grad)
    _launch(program, _Channels.spread_to_maximum, window, arrays, spreads=True)
    return out


def average_pool_gradient(
    program: Program, image_shape: Ints, grad: np.ndarray, window: Window
) -> np.ndarray:
    """The gradient of `average_pool`."""
    check_gradient(grad.shape, window.output_shape(image_shape, image_shape[-1]))
    out = program.empty(image_shape, grad.dtype)
    arrays = out, out, contiguous(program, grad)
    _launch(program, _Channels.spread_evenly, window, arrays, spreads=True)
    return out
