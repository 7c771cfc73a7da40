"""For each kind of suspicion, the changes that would test it, and how each would be written."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from nbtfdbg.advice.edits import intents
from nbtfdbg.advice.edits.intents import Intent
from nbtfdbg.diagnosis.training import parts
from nbtfdbg.diagnosis.training.heads import loss_stack
from nbtfdbg.diagnosis.training.model import Head, ModelInfo
from nbtfdbg.diagnosis.training.op_types import ACTIVATIONS
from nbtfdbg.diagnosis.training.registry import Remedy
from nbtfdbg.diagnosis.training.sample import Sample, Update
from nbtfdbg.diagnosis.training.values import layer_of, names_of, numbers, op_of, rms
from nbtfdbg.experiments.trials import changes
from nbtfdbg.experiments.trials.changes import Change, Point
from nbtfdbg.experiments.trials.tasks import Task
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.source import Stack
from nbtfdbg.graph.wording import significant
from nbtfdbg.replay.rerun import ArrayFunction
from nbtfdbg.runs.trace import Event, Value

LEAST_SCALE = 0.1  # what a step is measured against in weights that start near 0
_USUAL_STEP = 0.01  # of a layer's size
_USUAL_ACTIVATION = {Task.CLASSES: "Softmax", Task.BINARY: "Sigmoid", Task.REGRESSION: None}
_USUAL_LOSS = {
    Task.CLASSES: "categorical_crossentropy",
    Task.BINARY: "binary_crossentropy",
    Task.REGRESSION: "mean_squared_error",
}
_PENALTY_SHARES = 0.03, 0.001  # of the fit to the data
_ADAM_RATE = 1e-3


def step_size(update: Update) -> float:
    return rms(update.after - update.before) / max(rms(update.before), LEAST_SCALE)


def _onwards(power: int, direction: int) -> list[tuple[int, int]]:
    """The next ones, each with the one before."""
    return [(power + n * direction, power + (n - 1) * direction) for n in (1, 2)]


class Remedies:
    """Each method gives none if its change cannot be made in this step."""

    def __init__(self, sample: Sample, model: ModelInfo) -> None:
        self._sample, self._model = sample, model

    def _stack(self, op: Operation) -> Stack:
        layer = layer_of(op)
        return layer.stack if layer and layer.stack else op.stack

    def rates(self, size: float, is_higher: bool) -> list[Remedy]:
        """From the power of ten that would bring steps of `size` to a usual one, up and down."""
        optimizers = self._model.optimizers.values()
        tensors = dict.fromkeys(tensor for each in optimizers for tensor in each.rates)
        if not tensors:
            return []
        first = next(each for each in optimizers if each.rates)
        aim = round(math.log10(_USUAL_STEP / size)) if 0 < size < np.inf else 0
        aim = max(aim, 1) if is_higher else min(aim, -1)
        found: dict[int, Remedy] = {}
        for power, previous in (
            (aim, None),
            (aim + 1, None),
            *_onwards(aim + 1, 1),
            *_onwards(aim, -1),
        ):
            if not power or (power > 0) != is_higher:
                continue
            rewrites = [changes.affine(tensor, 10.0**power) for tensor in tensors]
            remedy = Remedy(Change(f"With {10.0**power:g} times the learning rate", rewrites))
            if old := first.learning_rate:
                new = significant(old * 10.0**power)
                change = Change(f"With a learning rate of {new:g}", rewrites)
                intent = intents.NewNumber(first.stack, "learning_rate", old, new)
                remedy = Remedy(change, [intent], Fix("set_rate", rate=f"{new:g}"))
            found[power] = remedy._replace(
                follows=found[previous].change if previous in found else None
            )
        return list(found.values())

    def steady_rate(self, rate: float) -> Change:
        optimizers = self._model.optimizers.values()
        tensors = dict.fromkeys((tensor for each in optimizers for tensor in each.rates), rate)
        return Change(
            f"With the rate kept at {significant(rate):g}", [changes.numbers_set(tensors)]
        )

    def optimizer_setting(self, name: str, old: float, new: float) -> list[Remedy]:
        """One of Keras's, which is a constant among the ops that update."""
        sample, stack = self._sample, next(iter(self._model.optimizers.values())).stack
        forward = set(sample.forward)
        own = [e for e in sample.events if e not in forward and not e.op.forward]
        found = parts.retuned(
            parts.scalars_of(sample, own), old, new, parts.complement, np.negative
        )
        change = Change(f"With {name}={new:g}", [changes.numbers_set(found)])
        return [Remedy(change, [intents.NewNumber(stack, name, old, new)])] if found else []

    def scaled_input(self, value: Value, examples: np.ndarray) -> list[Remedy]:
        """`examples` are many of its rows."""
        if value.event and value.event.iteration:
            return []
        tensor, layer = value.tensor, layer_of(op_of(value))
        largest = float(np.abs(examples).max())
        scale = layer.settings.get("scale") if layer and layer.kind == "Rescaling" else None
        if layer and isinstance(scale, float) and largest < 1 and not layer.settings.get("offset"):
            change = Change("Without the second rescaling", [changes.affine(tensor, 1 / scale)])
            return [Remedy(change, [intents.NewNumber(layer.stack, "scale", scale, 1.0)])]
        axes = tuple(range(examples.ndim - 1))
        mean, deviation = examples.mean(axes or None), examples.std(axes or None)
        # A column that is nearly always the same, such as an image's corner, must not blow up.
        deviation = np.maximum(deviation, 0.1 * np.median(deviation)) + (deviation == 0)
        rewrite = changes.affine(tensor, 1 / deviation, -mean / deviation)
        return [Remedy(Change("With the inputs standardised", [rewrite]))]

    def scaled_targets(self, head: Head, labels: np.ndarray) -> list[Remedy]:
        number, mean, deviation = self._model.heads.index(head), labels.mean(), labels.std()
        rewrite = changes.targets_standardised(number, head.labels.tensor, mean, deviation)
        return [Remedy(Change("With the targets standardised", [rewrite]))] if deviation else []

    def usual_heads(self) -> list[Remedy]:
        """The activation and the loss that the labels ask for."""
        return [each for head in self._model.heads for each in self._usual_head(head)]

    def _usual_head(self, head: Head) -> Iterator[Remedy]:
        task, usual, labels = head.task, _USUAL_ACTIVATION[head.task], numbers(head.labels)
        if task is Task.BINARY and not np.isin(labels, (0, 1)).all() and np.ptp(labels):
            span = float(np.ptp(labels))
            rewrite = changes.affine(head.labels.tensor, 1 / span, -labels.min() / span)
            if head.labels.is_floating:
                yield Remedy(Change("With labels of 0 and 1", [rewrite]))
            return
        if (scores := parts.point_at(self._sample, head.scores)) is None:
            return
        if task is head.loss_task is Task.REGRESSION:
            yield from self.activations([head.activation] if head.activation else [], None)
            return
        old = head.activation.op.type if head.activation else None
        at_layer, at_loss = self._stack(op_of(head.predictions)), loss_stack(head, self._model)
        wants_logits = head.takes_logits and not head.is_bypassed and task is head.loss_task
        words, edits = [], list[Intent]()
        if task is Task.CLASSES and old is None and not wants_logits and task is head.loss_task:
            words.append("from_logits=True" if self._model.spec else "a loss that takes logits")
            edits.append(intents.NewLoss(at_loss, None, from_logits=True))
        elif old != (new := None if wants_logits else usual):
            words.append(f"a {ACTIVATIONS[new]}" if new else "no activation on the output")
            edits.append(intents.NewActivation(at_layer, *map(ACTIVATIONS.get, (old, new))))  # type: ignore[arg-type]
        if task is not head.loss_task:
            name = f"sparse_{_USUAL_LOSS[task]}" if head.is_sparse else _USUAL_LOSS[task]
            words.append(name)
            edits.append(intents.NewLoss(at_loss, name, from_logits=False))
        if words:
            rewrite = changes.usual_head(
                self._model.heads.index(head), scores, task, head.is_sparse
            )
            yield Remedy(Change(f"With {' and '.join(words)}", [rewrite]), edits)

    def activations(self, events: Sequence[Event], new: str | None) -> list[Remedy]:
        """Another, by its op's type, in place of each."""
        rewrites, edits = [], []
        for event in events:
            ends = event.inputs[0], event.outputs[0]
            before, after = (parts.point_at(self._sample, each) for each in ends)
            if before is None or after is None:
                return []
            rewrites.append(changes.new_activation(before, after, new))
            names = ACTIVATIONS[event.op.type], ACTIVATIONS[new] if new else None
            edits.append(intents.NewActivation(self._stack(event.op), *names))
        if not events:
            return []
        old = ACTIVATIONS[events[0].op.type]
        words = f"With {ACTIVATIONS[new]} in place of {old}" if new else f"Without the {old}"
        return [Remedy(Change(words, rewrites), edits)]

    def without(self, passage: parts.Passage) -> list[Remedy]:
        layer, source, result = passage
        rewrite = changes.bypass(source.tensor, result.tensor)
        if source in self._sample.learned:
            before, after = (parts.point_at(self._sample, each) for each in (source, result))
            if before is None or after is None:
                return []
            rewrite = changes.new_activation(before, after, None)
        return [Remedy(Change(f"Without `{layer.name}`", [rewrite]))]

    def added_activations(self, values: Sequence[Value]) -> list[Remedy]:
        points = [each for value in values if (each := parts.point_at(self._sample, value))]
        rewrites = [changes.new_activation(each, each, "Relu") for each in points]
        edits = [intents.NewActivation(self._stack(op_of(x)), None, "relu") for x in values]
        change = Change("With relu after the hidden layers", rewrites)
        return [Remedy(change, edits)] if len(points) == len(values) else []

    def initial_weights(self, variables: Iterable[Operation]) -> list[Remedy]:
        """With the biases of their Keras layers."""
        start: dict[Operation, ArrayFunction] = {}
        stacks: dict[int, Stack] = {}  # equal lines may be different calls
        for variable in variables:
            layer = layer_of(variable)
            own = [each for each in layer.weights if each in self._sample.updates] if layer else []
            start |= {each: changes.glorot(each.id) for each in own or [variable]}
            stacks[id(self._stack(variable))] = self._stack(variable)
        change = Change("With Glorot's initial weights", start=start)
        return (
            [Remedy(change, list(map(intents.DefaultInitializers, stacks.values())))]
            if start
            else []
        )

    def dropout(self, dropouts: Sequence[parts.Dropout], new: float) -> list[Remedy]:
        found: dict[Tensor, float] = {}
        for each in dropouts:
            scalars = parts.scalars_of(self._sample, each.events)
            forms = parts.complement, lambda rate: 1 / max(1 - rate, 1e-9)
            found |= parts.retuned(scalars, each.rate, new, *forms)
        change = Change(f"With a dropout rate of {new:g}", [changes.numbers_set(found)])
        edits = [
            intents.NewNumber(self._stack(each.result.op), "rate", each.rate, new)
            for each in dropouts
        ]
        return [Remedy(change, edits)] if found else []

    def penalties(self, penalties: Sequence[parts.Penalty], fit: float) -> Iterator[Remedy]:
        """`fit` is the rest of the loss."""
        total = sum(each.size for each in penalties)
        factors = [(each, each.factor) for each in penalties if each.factor]
        if not factors:
            return
        for power in {min(round(math.log10(x * fit / total)), -1): None for x in _PENALTY_SHARES}:
            found: dict[Tensor, float] = {}
            edits = []
            for each, old in factors:
                new = significant(old * 10.0**power)
                found |= parts.retuned(parts.scalars_of(self._sample, [each.event]), old, new)
                stack = each.event.op.stack or self._stack(next(iter(each.weights), each.event.op))
                edits.append(intents.NewNumber(stack, "penalty", old, new))
            factor = format_number(edits[0].new)
            change = Change(f"With a factor of {factor}", [changes.numbers_set(found)])
            yield Remedy(change, edits, Fix("set_penalty", factor=factor))

    def momentum(self, averages: Sequence[parts.MovingAverage], new: float) -> list[Remedy]:
        found: dict[Tensor, float] = {}
        edits = {}
        for each in averages:
            scalars = parts.scalars_of(self._sample, (e for e in each.events if e.op.type == "Mul"))
            found |= parts.retuned(scalars, each.momentum, new, parts.complement)
            stack = self._stack(each.variable)
            edits[id(stack)] = intents.NewNumber(stack, "momentum", each.momentum, new)
        fused = {
            e.op for x in averages for e in x.events if e.op.attrs.get(parts.FUSED_SHARE, 1) < 1
        }
        rewrites = (
            changes.numbers_set(found),
            changes.attribute_set(fused, parts.FUSED_SHARE, 1 - new),
        )
        change = Change(f"With a momentum of {new:g}", rewrites)
        return [Remedy(change, list(edits.values()), Fix("set_momentum", momentum=new))]

    def training(self, variables: Sequence[Operation], edits: Sequence[Intent]) -> list[Remedy]:
        """Of variables that the step only reads."""
        sample, first = self._sample, next(iter(self._model.optimizers.values()), None)
        points = [parts.point_at(sample, head.scores) for head in self._model.heads]
        if first is None or not points or None in points:
            return []
        values: Mapping[Operation, np.ndarray] = {v: sample.variables[v].array for v in variables}
        is_plain = first.is_plain and first.learning_rate is not None
        rate = first.learning_rate or _ADAM_RATE
        scores = [each for each in points if isinstance(each, Point)]
        rewrite = changes.also_trained(values, scores, rate, is_adaptive=not is_plain)
        return [Remedy(Change(f"With {names_of(variables)} trained too", [rewrite]), edits)]
