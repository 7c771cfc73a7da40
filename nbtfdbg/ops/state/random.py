"""Random ops. They use the generator's words as TensorFlow does, so seeds give its values."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.graph.state import RunContext
from nbtfdbg.kernels.random import WORDS_PER_BLOCK, Stream, fractions, words
from nbtfdbg.ops.builder.build import constant_shape, constant_value
from nbtfdbg.ops.common.precision import FLOATS

PHILOX, ANY_ALGORITHM = 1, 3  # values of a stateless op's `alg`

_MIXING_KEY = 0x02461E293EC8F720
_BLOCKS_PER_VALUE = 256  # reserved, whether or not they are used
_SMALLEST_FRACTION = 1e-7  # keeps the logarithm in the Box-Muller transform finite
_TRUNCATION = 2  # standard deviations

# Gives the place of an op's next values, and reserves a number of blocks there.
Reserve = Callable[[int], Stream]


class Random(OpDef):
    """Draws from the session's stream for this op or, if stateless, from one that inputs name."""

    defaults = {"seed": 0, "seed2": 0}
    stateful = True

    def draw(self, op: Operation, reserve: Reserve, /, *inputs: Any, **_: Any) -> np.ndarray:
        """The output, from the inputs other than the seeds."""
        raise NotImplementedError

    def execute(self, op: Operation, context: RunContext, *inputs: np.ndarray) -> np.ndarray:
        if self.stateful:
            return self.draw(op, functools.partial(_advance, op, context), *inputs)
        given = {argument.name: value for argument, value in zip(self.arguments.inputs, inputs)}
        if "seed" in given:
            stream = _stream_of_seed(given.pop("seed"))
        else:
            stream = _stream_of_key(given.pop("key"), given.pop("counter"), given.pop("alg"))
        return self.draw(op, lambda blocks: stream, *given.values())


def _advance(op: Operation, context: RunContext, blocks: int) -> Stream:
    key, lane = op.attrs["seed"], op.attrs["seed2"]
    if not (key or lane):
        key = context.state.entropy % 2**64 - 2**63
        digest = hashlib.blake2b(op.name.encode(), digest_size=8).digest()
        lane = int.from_bytes(digest, "little", signed=True)
    return Stream(key, lane, context.advance_random(op, blocks))


def _stream_of_seed(seed: np.ndarray) -> Stream:
    """One block of the generator mixes the seed, so that similar seeds give unrelated streams."""
    if seed.shape != (2,):
        raise ValueError(f"the seed must be two integers, not {shapes.describe(seed.shape)}")
    block, lane = seed.tolist()
    key, lane = words(Stream(_MIXING_KEY, lane, block), WORDS_PER_BLOCK).view(np.int64).tolist()
    return Stream(key, lane, 0)


def _stream_of_key(key: np.ndarray, counter: np.ndarray, algorithm: np.ndarray) -> Stream:
    if algorithm.tolist() not in (PHILOX, ANY_ALGORITHM):
        raise ValueError(f"only the Philox algorithm ({PHILOX}) is available, not {algorithm}")
    if key.shape != (1,) or counter.ndim != 1 or len(counter) < 2:
        raise ValueError("the key must be one number and the counter two")
    block, lane = counter[:2].astype(np.int64).tolist()
    return Stream(key.astype(np.int64).item(), lane, block)


@register
class StatelessRandomGetKeyCounter(OpDef):
    signature = "seed: Tseed -> key: uint64, counter: uint64"
    defaults = {"Tseed": dtypes.int64}

    def shapes(self, op: Operation) -> list[Shape]:
        shapes.merge(op.inputs[0].dims, (2,))
        return [(1,), (2,)]

    def compute(self, op: Operation, seed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        key, lane, block = np.array(_stream_of_seed(seed), np.int64).view(np.uint64)
        return np.array([key]), np.array([block, lane])


class Sampler(Random):
    """Fills a shape with independent values."""

    signature = "shape: T -> output: dtype"
    static_inputs = ("shape",)
    allowed_types = (dtypes.int32, dtypes.int64)
    output_types: Sequence[dtypes.DType] = FLOATS

    def shapes(self, op: Operation) -> list[Shape]:
        if (dtype := op.outputs[0].dtype) not in self.output_types:
            names = ", ".join(allowed.name for allowed in self.output_types)
            raise ValueError(f"it makes one of {names}, not {dtype.name}")
        shapes.with_rank(op.inputs[0].dims, 1)
        return [constant_shape(op.inputs[0])]

    def sample(self, stream: Stream, count: int, dtype: np.dtype, /, *_: Any, **__: Any) -> Any:
        raise NotImplementedError

    def draw(
        self, op: Operation, reserve: Reserve, shape: np.ndarray, *parameters: np.ndarray
    ) -> np.ndarray:
        sizes = shape.tolist()
        if shape.ndim != 1 or min(sizes, default=0) < 0:
            raise ValueError(f"the shape must be a list of sizes, none negative, but is {sizes}")
        count, dtype = math.prod(sizes), op.outputs[0].dtype.numpy
        if count == 0:
            return np.empty(sizes, dtype)
        values = self.sample(reserve(count * _BLOCKS_PER_VALUE), count, dtype, *parameters)
        return values.astype(dtype, copy=False).reshape(sizes)


def _words_per_value(dtype: np.dtype) -> int:
    return 2 if dtype.itemsize == 8 else 1


def as_fractions(bits: np.ndarray, dtype: Any) -> np.ndarray:
    """Values in [0, 1) that `dtype` holds exactly, from as many low bits as its mantissa has."""
    digits = ml_dtypes.finfo(dtype).nmant
    if dtype == np.float64:
        bits = bits[0::2].astype(np.uint64) << 32 | bits[1::2]
    working = np.float64 if dtype == np.float64 else np.float32
    return (bits & (2**digits - 1)).astype(working) * working(2.0**-digits)


def _as_normals(bits: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The Box-Muller transform, which makes two normal values from each two fractions."""
    uniform = as_fractions(bits, np.float64 if dtype == np.float64 else np.float32)
    radius = np.sqrt(-2 * np.log(np.maximum(uniform[0::2], _SMALLEST_FRACTION)))
    angle = (2 * np.pi * uniform[1::2].astype(np.float64)).astype(uniform.dtype)
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1).reshape(-1)


@register
class RandomUniform(Sampler):
    output_range = (0, 1)

    def sample(self, stream: Stream, count: int, dtype: np.dtype) -> np.ndarray:
        if dtype == np.float32:
            return fractions(stream, count)
        return as_fractions(words(stream, count * _words_per_value(dtype)), dtype)


@register
class RandomUniformInt(Sampler):
    signature = "shape: T, minval: Tout, maxval: Tout -> output: Tout"
    output_types = (dtypes.int32, dtypes.int64)

    def shapes(self, op: Operation) -> list[Shape]:
        for bound in op.inputs[-2:]:
            shapes.with_rank(bound.dims, 0)
        return super().shapes(op)

    def sample(
        self, stream: Stream, count: int, dtype: np.dtype, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        if low.ndim or high.ndim or low >= high:
            raise ValueError(f"minval and maxval must be scalars in order, not {low} and {high}")
        bits = words(stream, count * _words_per_value(dtype)).view(f"u{dtype.itemsize}")
        return (bits % (int(high) - int(low))).view(dtype) + low


@register
class RandomStandardNormal(Sampler):
    def sample(self, stream: Stream, count: int, dtype: np.dtype) -> np.ndarray:
        even = count + count % 2
        return _as_normals(words(stream, even * _words_per_value(dtype)), dtype)[:count]


@register
class TruncatedNormal(Sampler):
    def sample(self, stream: Stream, count: int, dtype: np.dtype) -> np.ndarray:
        """Each group of one block's worth of values draws from its own stretch of the stream."""
        width = WORDS_PER_BLOCK // _words_per_value(dtype)
        groups, spacing = -(-count // width), width * _BLOCKS_PER_VALUE // WORDS_PER_BLOCK
        values = np.empty((groups, width), np.float64 if width == 2 else np.float32)
        filled, short = np.zeros(groups, np.intp), np.arange(groups)
        while short.size:
            blocks = words(stream, groups * WORDS_PER_BLOCK, spacing).reshape(groups, -1)
            for drawn in _as_normals(blocks[short].reshape(-1), dtype).reshape(-1, width).T:
                accepted = (np.abs(drawn) < _TRUNCATION) & (filled[short] < width)
                takers = short[accepted]
                values[takers, filled[takers]] = drawn[accepted]
                filled[takers] += 1
            short = short[filled[short] < width]
            stream = stream._replace(block=stream.block + 1)
        return values.reshape(-1)[:count]


@register
class RandomShuffle(Random):
    signature = "value: T -> output: T"

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.inputs[0].dims]

    def draw(self, op: Operation, reserve: Reserve, value: np.ndarray) -> np.ndarray:
        if value.size <= 1 or len(value) <= 1:
            return value.copy()
        swaps = len(value) - 1
        stream = reserve(-(-swaps // WORDS_PER_BLOCK))
        order = list(range(len(value)))
        for row, word in enumerate(words(stream, swaps).tolist()):
            other = row + word % (len(order) - row)
            order[row], order[other] = order[other], order[row]
        return value[order]


@register
class Multinomial(Random):
    """A class whose logit is not finite is never drawn. A row of those gives the class count."""

    signature = "logits: T, num_samples: int32 -> output: output_dtype"
    defaults = {**Random.defaults, "output_dtype": dtypes.int64}
    static_inputs = ("num_samples",)

    def shapes(self, op: Operation) -> list[Shape]:
        logits, num_samples = op.inputs[:2]
        shapes.with_rank(num_samples.dims, 0)
        count = constant_value(num_samples)
        known = None if count is None or count < 0 else int(count)
        return [(shapes.with_rank(logits.dims, 2)[0], known)]

    def draw(
        self, op: Operation, reserve: Reserve, logits: np.ndarray, num_samples: np.ndarray
    ) -> np.ndarray:
        if logits.ndim != 2 or logits.shape[1] == 0:
            shape = shapes.describe(logits.shape)
            raise ValueError(f"logits must be a matrix with at least one class, not {shape}")
        if num_samples.ndim or num_samples < 0:
            raise ValueError(f"num_samples must be a count, but is {num_samples}")
        rows, count = len(logits), int(num_samples)
        classes = np.empty((rows, count), op.outputs[0].dtype.numpy)
        if classes.size == 0:
            return classes
        reserved = rows * (count + -count % WORDS_PER_BLOCK) * 2  # two words a draw
        stream = reserve(reserved * _BLOCKS_PER_VALUE)
        draws = as_fractions(words(stream, 2 * classes.size), np.float64).reshape(rows, count)
        scores = logits.astype(np.float64)
        scores[~np.isfinite(scores)] = -np.inf
        peaks = scores.max(axis=1, keepdims=True, initial=np.finfo(np.float64).min)
        for row, totals in enumerate(np.exp(scores - peaks).cumsum(axis=1)):
            classes[row] = np.searchsorted(totals, draws[row] * totals[-1], side="right")
        return classes


class _FamilySampler(Random):
    """Draws a shape of values for each parameter. A seed repeats them, but not TensorFlow's."""

    static_inputs = ("shape",)

    def shapes(self, op: Operation) -> list[Shape]:
        outer, inner = constant_shape(op.inputs[0]), op.inputs[1].dims
        return [None if outer is None or inner is None else (*outer, *inner)]

    def sample(self, generator: np.random.Generator, parameter: np.ndarray, /) -> Any:
        raise NotImplementedError

    def draw(self, op: Operation, reserve: Reserve, shape: np.ndarray, parameter: Any) -> Any:
        generator = np.random.default_rng(words(reserve(1), WORDS_PER_BLOCK))
        spread = np.broadcast_to(parameter.astype(np.float64), (*shape, *parameter.shape))
        with np.errstate(all="ignore"):
            return np.asarray(self.sample(generator, spread)).astype(op.outputs[0].dtype.numpy)


@register
class RandomGamma(_FamilySampler):
    signature = "shape: S, alpha: T -> output: T"
    allowed_types = FLOATS

    def sample(self, generator: np.random.Generator, alpha: np.ndarray) -> Any:
        return generator.standard_gamma(np.where(alpha > 0, alpha, np.nan))

    def explain(self, fault: Fault) -> Explanation | None:
        alpha = fault.element_of(1)
        if fault.at(alpha) > 0:
            return None
        return Explanation(
            f"a gamma distribution needs a positive alpha, and {fault.quote(alpha)} = "
            f"{format_number(fault.at(alpha))}",
            Fix("positive_alpha"),
            [alpha],
        )


@register
class RandomPoissonV2(_FamilySampler):
    signature = "shape: S, rate: R -> output: dtype"
    defaults = {**Random.defaults, "R": dtypes.float64, "dtype": dtypes.int64}

    def sample(self, generator: np.random.Generator, rate: np.ndarray) -> Any:
        if not (rate >= 0).all():
            raise ValueError(f"a Poisson rate must be 0 or more, but one is {rate.min()}")
        return generator.poisson(rate)


def _register_stateless(name: str, sampler: Sampler, bounds: str = "", **defaults: Any) -> None:
    """Registers the form that takes a seed, and the one that takes a key and a counter."""
    forms = {
        "": ("T, seed: Tseed", {"Tseed": dtypes.int64} | ({} if bounds else {"T": dtypes.int32})),
        "V2": ("Tshape, key: uint64, counter: uint64, alg: int32", {"Tshape": dtypes.int32}),
    }
    for version, (inputs, types) in forms.items():
        signature = f"shape: {inputs}{bounds} -> output: dtype"
        op_type = f"Stateless{name}{version}"
        register(
            sampler.variant(op_type, signature=signature, defaults=types | defaults, stateful=False)
        )


_register_stateless("RandomUniform", RandomUniform(), dtype=dtypes.float32)
_register_stateless("RandomNormal", RandomStandardNormal(), dtype=dtypes.float32)
_register_stateless("TruncatedNormal", TruncatedNormal(), dtype=dtypes.float32)
_register_stateless("RandomUniformInt", RandomUniformInt(), ", minval: dtype, maxval: dtype")
register(
    Multinomial().variant(
        "StatelessMultinomial",
        signature="logits: T, num_samples: int32, seed: Tseed -> output: output_dtype",
        defaults={"Tseed": dtypes.int64, "output_dtype": dtypes.int64},
        stateful=False,
    )
)
