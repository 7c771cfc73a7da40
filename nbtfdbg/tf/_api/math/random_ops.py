"""Random tensors and their seeds."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, constant_shape, convert, name_scope, zeros_like
from nbtfdbg.ops.state.random import ANY_ALGORITHM

__all__ = [
    "get_seed",
    "multinomial",
    "random_crop",
    "random_gamma",
    "random_normal",
    "random_poisson",
    "random_shuffle",
    "random_uniform",
    "set_random_seed",
    "truncated_normal",
]

# These two are TensorFlow's, so that a program's seeds select the same streams.
_DEFAULT_GRAPH_SEED = 87654321
_SEED_LIMIT = 2**31 - 1

# Adds a sampling op: it takes the op's stateful type, the shape, other inputs and attributes.
Draw = Callable[..., Tensor]


def set_random_seed(seed: int | None) -> None:
    """Makes the random ops that are added to the default graph from now on repeatable."""
    get_default_graph().seed = seed


def get_seed(op_seed: int | None) -> tuple[int | None, int | None]:
    """The two seeds of a new op. With only a graph seed, its place in the graph is the other."""
    graph = get_default_graph()
    if graph.seed is None and op_seed is None:
        return None, None
    first = int(_DEFAULT_GRAPH_SEED if graph.seed is None else graph.seed) % _SEED_LIMIT
    second = int(graph.version if op_seed is None else op_seed) % _SEED_LIMIT
    return (first, second) if first or second else (0, _SEED_LIMIT)  # two zeros mean no seed


def _seeded(seed: int | None, op_type: str, *inputs: Any, **attrs: Any) -> Tensor:
    first, second = get_seed(seed)
    return apply(op_type, *inputs, seed=first, seed2=second, **attrs)


def _stateless(seed: Any, op_type: str, shape: Tensor, *inputs: Any, **attrs: Any) -> Tensor:
    key, counter = apply("StatelessRandomGetKeyCounter", seed)
    op_type = f"Stateless{op_type.replace('Standard', '')}V2"
    return apply(op_type, shape, key, counter, ANY_ALGORITHM, *inputs, **attrs)


def _shape_tensor(shape: Any) -> Tensor:
    is_empty = isinstance(shape, list | tuple) and not shape
    return convert(shape, dtypes.int32 if is_empty else None, "shape")


def _uniform(draw: Draw, shape: Any, minval: Any, maxval: Any, dtype: Any, name: str) -> Tensor:
    dtype = dtypes.as_dtype(dtype).base_dtype
    if maxval is None:
        if dtype.is_integer:
            raise ValueError(f"Random {dtype.name} values need a maxval.")
        maxval = 1
    starts_at_zero = isinstance(minval, int) and minval == 0
    is_unit = starts_at_zero and isinstance(maxval, int) and maxval == 1
    with name_scope(name, None, [shape, minval, maxval]) as scope:
        shape = _shape_tensor(shape)
        if is_unit and not dtype.is_integer:
            return draw("RandomUniform", shape, dtype=dtype)
        low, high = convert(minval, dtype, "min"), convert(maxval, dtype, "max")
        if dtype.is_integer:
            return draw("RandomUniformInt", shape, low, high, name=scope)
        unit = draw("RandomUniform", shape, dtype=dtype)
        if starts_at_zero:
            return unit * high
        return apply("AddV2", unit * (high - low), low, name=scope)


def _normal(
    draw: Draw, op_type: str, shape: Any, mean: Any, stddev: Any, dtype: Any, name: str
) -> Tensor:
    with name_scope(name, None, [shape, mean, stddev]) as scope:
        shape = _shape_tensor(shape)
        mean, stddev = convert(mean, dtype, "mean"), convert(stddev, dtype, "stddev")
        return apply("AddV2", draw(op_type, shape, dtype=dtype) * stddev, mean, name=scope)


def random_uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    draw = functools.partial(_seeded, seed)
    return _uniform(draw, shape, minval, maxval, dtype, name or "random_uniform")


def random_gamma(
    shape: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`shape` values for each pair of `alpha` and the rate `beta`. None of them is 0."""
    with name_scope(name, "random_gamma", [shape, alpha, beta]):
        alpha, beta = convert(alpha, dtype, "alpha"), convert(1 if beta is None else beta, dtype)
        unit = _seeded(seed, "RandomGamma", _shape_tensor(shape), alpha + zeros_like(beta))
        return apply("Maximum", unit / beta, ml_dtypes.finfo(unit.dtype.numpy).tiny)


def random_poisson(
    lam: Any,
    shape: Any,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "random_poisson", [lam, shape]):
        return _seeded(seed, "RandomPoissonV2", _shape_tensor(shape), convert(lam), dtype=dtype)


def random_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    draw, name = functools.partial(_seeded, seed), name or "random_normal"
    return _normal(draw, "RandomStandardNormal", shape, mean, stddev, dtype, name)


def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Normal values, of which those beyond two standard deviations are drawn again."""
    draw, name = functools.partial(_seeded, seed), name or "truncated_normal"
    return _normal(draw, "TruncatedNormal", shape, mean, stddev, dtype, name)


def random_shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    return _seeded(seed, "RandomShuffle", value, name=name)


def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    with name_scope(name, "random_crop", [value, size]) as scope:
        value, size = convert(value, name="value"), convert(size, dtypes.int32, "size")
        room = apply("Shape", value) - size
        fits = apply("All", room >= 0, [0])
        check = apply("Assert", fits, ["The crop is larger than the value:", size], summarize=-1)
        with value.graph.control_dependencies([check]):
            choices = room + 1
        draws = random_uniform(apply("Shape", size), 0, _SEED_LIMIT, dtypes.int32, seed)
        crop = apply("Slice", value, draws % choices, size, name=scope)
        crop.set_shape(constant_shape(size))
        return crop


def multinomial(
    logits: Any,
    num_samples: Any,
    seed: int | None = None,
    name: str | None = None,
    output_dtype: Any = None,
) -> Tensor:
    with name_scope(name, "multinomial", [logits]):
        logits = convert(logits, name="logits")
        return _seeded(seed, "Multinomial", logits, num_samples, output_dtype=output_dtype)


def categorical(
    logits: Any,
    num_samples: Any,
    dtype: Any = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    return multinomial(logits, num_samples, seed, name or "categorical", dtype)


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    draw = functools.partial(_stateless, seed)
    return _uniform(draw, shape, minval, maxval, dtype, name or "stateless_random_uniform")


def stateless_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    draw, name = functools.partial(_stateless, seed), name or "stateless_random_normal"
    return _normal(draw, "RandomStandardNormal", shape, mean, stddev, dtype, name)


def stateless_truncated_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    draw, name = functools.partial(_stateless, seed), name or "stateless_truncated_normal"
    return _normal(draw, "TruncatedNormal", shape, mean, stddev, dtype, name)


def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    with name_scope(name, "stateless_categorical", [logits, seed]):
        return apply("StatelessMultinomial", logits, num_samples, seed, output_dtype=dtype)


def stateless_multinomial(
    logits: Any,
    num_samples: Any,
    seed: Any,
    output_dtype: Any = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    name = name or "stateless_multinomial"
    return stateless_categorical(logits, num_samples, seed, output_dtype, name)
