"""Learning rates that change with the step. Each is a scalar tensor of the rate's dtype."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, cast, convert, name_scope


@contextlib.contextmanager
def _schedule(name: str, learning_rate: Any, *numbers: Any) -> Iterator[list[Any]]:
    """The scope's name, the rate, and then `numbers` (the step first) in the rate's dtype."""
    if numbers[0] is None:
        raise ValueError("A schedule needs a global_step; see tf.train.get_or_create_global_step.")
    with name_scope(name, None, [learning_rate, *numbers]) as scope:
        rate = convert(learning_rate, name="learning_rate")
        if not rate.dtype.is_floating:
            raise TypeError(f"The learning rate must be a float, but is {rate.dtype.name}.")
        tensors = [convert(number, preferred_dtype=rate.dtype) for number in numbers]
        yield [scope, rate, *(cast(tensor, rate.dtype) for tensor in tensors)]


def _periods(step: Tensor, length: Tensor, staircase: bool) -> Tensor:
    return apply("Floor", step / length) if staircase else step / length


def _half_cosine(fraction: Tensor) -> Tensor:
    """Falls from 1 to 0 as `fraction` goes from 0 to 1."""
    return 0.5 * (1.0 + apply("Cos", math.pi * fraction))


def exponential_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    settings = learning_rate, global_step, decay_steps, decay_rate
    with _schedule(name or "ExponentialDecay", *settings) as (scope, rate, step, length, decay):
        return apply("Mul", rate, decay ** _periods(step, length, staircase), name=scope)


def natural_exp_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    factor = apply("Exp", -convert(decay_rate))
    return exponential_decay(learning_rate, global_step, decay_steps, factor, staircase, name)


def inverse_time_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    settings = learning_rate, global_step, decay_steps, decay_rate
    with _schedule(name or "InverseTimeDecay", *settings) as (scope, rate, step, length, decay):
        return apply("RealDiv", rate, 1 + decay * _periods(step, length, staircase), name=scope)


def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Tensor:
    settings = learning_rate, global_step, decay_steps, end_learning_rate, power
    with _schedule(name or "PolynomialDecay", *settings) as (scope, rate, step, length, end, power):
        if cycle:
            length = length * apply("Maximum", apply("Ceil", step / length), 1)
        remaining = 1 - apply("Minimum", step, length) / length
        return apply("AddV2", (rate - end) * remaining**power, end, name=scope)


def cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    settings = learning_rate, global_step, decay_steps, alpha
    with _schedule(name or "CosineDecay", *settings) as (scope, rate, step, length, alpha):
        cosine = _half_cosine(apply("Minimum", step, length) / length)
        return apply("Mul", rate, (1 - alpha) * cosine + alpha, name=scope)


def cosine_decay_restarts(
    learning_rate: Any,
    global_step: Any,
    first_decay_steps: Any,
    t_mul: Any = 2.0,
    m_mul: Any = 1.0,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    """Each period is `t_mul` times as long as the last, and starts `m_mul` times as high."""
    settings = learning_rate, global_step, first_decay_steps, t_mul, m_mul, alpha
    with _schedule(name or "SGDRDecay", *settings) as tensors:
        scope, rate, step, length, growth, fading, alpha = tensors
        time, is_even = step / length, apply("Equal", growth, 1)
        # The geometric series divides by zero for even periods, so it gets another ratio there.
        ratio = apply("SelectV2", is_even, 2, growth)
        grown = apply("Floor", apply("Log", 1 - time * (1 - ratio)) / apply("Log", ratio))
        restarts = apply("SelectV2", is_even, apply("Floor", time), grown)
        start = apply("SelectV2", is_even, restarts, (1 - ratio**grown) / (1 - ratio))
        cosine = fading**restarts * _half_cosine((time - start) / growth**restarts)
        return apply("Mul", rate, (1 - alpha) * cosine + alpha, name=scope)


def linear_cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    num_periods: Any = 0.5,
    alpha: Any = 0.0,
    beta: Any = 0.001,
    name: str | None = None,
) -> Tensor:
    settings = learning_rate, global_step, decay_steps, num_periods, alpha, beta
    with _schedule(name or "LinearCosineDecay", *settings) as tensors:
        scope, rate, step, length, periods, alpha, beta = tensors
        done = apply("Minimum", step, length) / length
        factor = (alpha + (1 - done)) * _half_cosine(2 * periods * done) + beta
        return apply("Mul", rate, factor, name=scope)


def piecewise_constant(
    x: Any, boundaries: Sequence[Any], values: Sequence[Any], name: str | None = None
) -> Tensor:
    """`values[i]` while `x` is at most `boundaries[i]`, and the last value after them all."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(
            f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, not {len(values)}."
        )
    with name_scope(name, "PiecewiseConstant", [x, boundaries, values]) as scope:
        x, result = convert(x), convert(values[-1])
        for boundary, value in reversed(list(zip(boundaries, values))):
            result = apply("SelectV2", x <= boundary, value, result)
        return apply("Identity", result, name=scope)
