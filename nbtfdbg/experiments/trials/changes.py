"""What a trial can change.

A step has its gradient's ops already. So where a change is to the forward pass, only the piece of
the gradient that it touches is built anew, and the rest, with the user's optimizer, stays.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nbtfdbg.experiments.trials.batches import Choice
from nbtfdbg.experiments.trials.copies import StepCopy
from nbtfdbg.experiments.trials.tasks import Task
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.wording import lowered
from nbtfdbg.ops.builder.build import apply, cast, constant, convert
from nbtfdbg.replay.rerun import ArrayFunction
from nbtfdbg.tf import gradients

Rewrite = Callable[[StepCopy], object]
_ADAM = 0.9, 0.999, 1e-7


@dataclass(frozen=True, eq=False)
class Change:
    """`words` are such as "With a sigmoid". `start` changes the values that variables begin with.

    `keeps` tells which examples to train on. Only those are judged, also without the change.
    """

    words: str
    rewrites: Sequence[Rewrite] = ()
    start: Mapping[Operation, ArrayFunction] = field(default_factory=dict)
    feeds: Mapping[Tensor, ArrayFunction] = field(default_factory=dict)
    shuffles: bool = False
    keeps: Choice | None = None

    def along_with(self, other: Change) -> Change:
        return Change(
            f"{self.words}, and {lowered(other.words)}",
            (*self.rewrites, *other.rewrites),
            {**self.start, **other.start},
            {**self.feeds, **other.feeds},
            self.shuffles or other.shuffles,
            self.keeps or other.keeps,
        )


class Point(NamedTuple):
    """A tensor of the forward pass, and the objective's gradient with respect to it."""

    value: Tensor
    gradient: Tensor


def _like(tensor: Tensor, other: Tensor) -> Tensor:
    return apply("Reshape", cast(tensor, other.dtype), apply("Shape", other))


def _number(value: float | np.ndarray, like: Tensor) -> Tensor:
    return constant(np.asarray(value, like.dtype.base_dtype.numpy))


def affine(tensor: Tensor, scale: float | np.ndarray, shift: float | np.ndarray = 0) -> Rewrite:
    """Of a tensor that no gradient goes back through."""

    def rewrite(copy: StepCopy) -> None:
        if tensor in copy:
            copy.reroute(tensor, lambda x: x * _number(scale, x) + _number(shift, x))

    return rewrite


def bypass(source: Tensor, result: Tensor) -> Rewrite:
    """Of ops that no gradient goes back through."""
    return lambda copy: copy.reroute(result, lambda _: copy[source])


def numbers_set(numbers: Mapping[Tensor, float]) -> Rewrite:
    def rewrite(copy: StepCopy) -> None:
        for tensor in filter(copy.__contains__, numbers):
            copy.set_number(tensor, numbers[tensor])

    return rewrite


def attribute_set(ops: Collection[Operation], name: str, value: float) -> Rewrite:
    return lambda copy: [copy[op.outputs[0]].op.attrs.update({name: value}) for op in ops]


def outliers_replaced(
    tensor: Tensor, low: np.ndarray, high: np.ndarray, usual: np.ndarray
) -> Rewrite:
    def build(x: Tensor) -> Tensor:
        is_within = (x >= _number(low, x)) & (x <= _number(high, x))
        return apply("SelectV2", is_within, x, _number(usual, x))

    return lambda copy: copy.reroute(tensor, build)


def targets_standardised(readout: int, labels: Tensor, mean: float, deviation: float) -> Rewrite:
    def rewrite(copy: StepCopy) -> None:
        affine(labels, 1 / deviation, -mean / deviation)(copy)
        x = copy.readouts[readout].predictions
        restored = x * _number(deviation, x) + _number(mean, x)
        copy.readouts[readout] = copy.readouts[readout]._replace(predictions=restored)

    return rewrite


def _activated(x: Tensor, activation: str | None) -> Tensor:
    return apply("Identity" if activation is None else activation, x)


def new_activation(before: Point, after: Point, activation: str | None) -> Rewrite:
    """In place of what lies between two points, which are the same if nothing does. `activation`
    is an op's type."""

    def rewrite(copy: StepCopy) -> None:
        x, incoming = copy[before.value], copy[after.gradient]
        y = copy.reroute(after.value, lambda _: _activated(x, activation))
        copy.reroute(
            before.gradient, lambda old: _like(gradients(y, x, _like(incoming, y))[0], old)
        )

    return rewrite


def usual_head(readout: int, scores: Point, task: Task, is_sparse: bool) -> Rewrite:
    """A softmax or a sigmoid with its cross-entropy, or no activation with the squared error.
    The gradient of each is a multiple of predictions less labels."""

    def rewrite(copy: StepCopy) -> None:
        x, old = cast(copy[scores.value], dtypes.float32), copy.readouts[readout]
        y = _activated(x, {Task.CLASSES: "Softmax", Task.BINARY: "Sigmoid"}.get(task))
        labels, count = old.labels, cast(apply("Size", x), x.dtype)
        if task is Task.CLASSES:
            depth = apply("Shape", x)[-1]
            count /= cast(depth, x.dtype)
            if is_sparse:
                labels = apply("OneHot", cast(labels, dtypes.int64), depth, 1.0, 0.0)
        gradient = (y - _like(labels, y)) * (2.0 if task is Task.REGRESSION else 1.0) / count
        copy.reroute(scores.gradient, lambda old: _like(gradient, old))
        copy.readouts[readout] = old._replace(predictions=y, threshold=0.5)

    return rewrite


def also_trained(
    shapes: Mapping[Operation, np.ndarray], scores: Sequence[Point], rate: float, is_adaptive: bool
) -> Rewrite:
    """Variables that the step has no update for, by Adam or else by plain gradient descent."""

    def rewrite(copy: StepCopy) -> None:
        variables = [copy.variables[op] for op in shapes]
        ys = [copy[each.value] for each in scores]
        seeds = [_like(copy[each.gradient], y) for each, y in zip(scores, ys)]
        found = gradients(ys, [op.outputs[0] for op in variables], seeds)
        grads = {op: convert(each) for op, each in zip(variables, found) if each is not None}
        for op, value in zip(variables, shapes.values()):
            if op in grads:
                with copy.graph.control_dependencies(grads.values()):
                    copy.targets.append(_update(copy, op, value, grads[op], rate, is_adaptive))

    return rewrite


def _update(
    copy: StepCopy, op: Operation, value: np.ndarray, grad: Tensor, rate: float, is_adaptive: bool
) -> Operation:
    handle = op.outputs[0]
    prefix = "Resource" if handle.dtype is dtypes.resource else ""
    if is_adaptive:
        slots = [copy.new_variable(op, np.zeros_like(value)) for _ in range(2)]
        powers = [cast(constant(beta) ** copy.step, grad.dtype) for beta in _ADAM[:2]]
        settings = [_number(each, grad) for each in (rate, *_ADAM)]
        made = apply(f"{prefix}ApplyAdam", handle, *slots, *powers, *settings, grad)
    else:
        made = apply(f"{prefix}ApplyGradientDescent", handle, _number(rate, grad), grad)
    return made if isinstance(made, Operation) else made.op


def glorot(seed: int) -> ArrayFunction:
    """Keras's default: uniform weights of variance 2 / (inputs + outputs), and biases of 0."""

    def draw(old: np.ndarray) -> np.ndarray:
        if old.ndim < 2:
            return np.zeros_like(old)
        limit = np.sqrt(6 / (old.size / old.shape[-1] + old.size / old.shape[-2]))
        return np.random.default_rng(seed).uniform(-limit, limit, old.shape).astype(old.dtype)

    return draw


def padding_first(sequences: Tensor) -> Rewrite:
    """Moves the steps of zeros at the end of each to its start. No gradient goes back to them."""

    def build(x: Tensor) -> Tensor:
        shape = apply("Shape", x)
        steps = apply("Reshape", x, apply("Pack", [shape[0], shape[1], -1]))
        is_real = cast(apply("Any", apply("NotEqual", steps, _number(0, x)), 2), dtypes.int32)
        positions = apply("Range", 0, shape[1], 1)
        lengths = apply("Max", is_real * (positions + 1), 1, keep_dims=True)
        return apply("GatherV2", x, (positions + lengths) % shape[1], 1, batch_dims=1)

    return lambda copy: copy.reroute(sequences, build)
