"""Parts of a step that have no op of their own: dropouts, layers, penalties, moving averages."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.training.model import ModelInfo
from nbtfdbg.diagnosis.training.op_types import (
    ADD_OR_BIAS,
    COPIES,
    FUSED_NORMS,
    RESHAPES,
    SELECTIONS,
)
from nbtfdbg.diagnosis.training.sample import Sample, is_gradient
from nbtfdbg.diagnosis.training.values import ancestors, made_by, numbers, op_of, size_of, source_of
from nbtfdbg.experiments.trials.changes import Point
from nbtfdbg.graph.model_spec import LayerSpec
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.runs.trace import Event, Value

_SUMS = (*RESHAPES, *ADD_OR_BIAS, "AddN", "Pack", "Sum")
_SCALINGS = ("Mul", "RealDiv")
_MASK_TESTS = ("GreaterEqual", "Greater", "Less", "LessEqual", "Floor")
_STATISTICS = ("Mean", "Sum", *FUSED_NORMS)
FUSED_SHARE = "exponential_avg_factor"  # one less the momentum, where an op does the averaging


def incoming(event: Event) -> Iterator[Value]:
    """The inputs of a gradient op that are gradients, not values kept from the forward pass."""
    for value in event.inputs:
        made = source_of(value, COPIES).event
        if value.is_floating and made and is_gradient(made) and not made.recalled:
            yield value


def point_at(sample: Sample, value: Value) -> Point | None:
    """Its gradient is what the gradient of the op that made it takes. That of an addition or a
    copy may have no ops, and passes on to the one before."""
    makers, each = set(), value
    while (event := each.event) and not event.iteration:
        makers.add(event.op)
        tied = (e for e in sample.events if e.op.forward is event.op)
        taken = [g for e in tied for g in incoming(e) if size_of(g) == size_of(value)]
        if gradient := next((g for g in taken if op_of(g).forward is not event.op), None):
            return Point(value.tensor, _before_copies(gradient).tensor)
        whole = [x for x in event.inputs if x in sample.learned and size_of(x) == size_of(value)]
        if event.op.type not in (*RESHAPES, *ADD_OR_BIAS) or len(whole) != 1:
            break
        each = whole[0]
    return None


def _before_copies(gradient: Value) -> Value:
    while (event := gradient.event) and event.op.type in (*RESHAPES, "Sum"):
        source = event.inputs[0]
        if size_of(source) != size_of(gradient) or not is_gradient(source.event):
            break
        gradient = source
    return gradient


def scalars_of(sample: Sample, events: Iterable[Event]) -> dict[Tensor, float]:
    """The plain numbers that some ops and their gradients take. An eager step has each twice."""
    ops = {event.op for event in events}
    taken = (x for e in sample.events if e.op in ops or e.op.forward in ops for x in e.inputs)
    return {
        source_of(value, ("Enter",)).tensor: numbers(value).item()
        for value in taken
        if value.is_floating and size_of(value) == 1 and not value.variable
        if value not in sample.learned and not is_gradient(value.event)
    }


def retuned(
    scalars: dict[Tensor, float], old: float, new: float, *forms: Callable[[float], float]
) -> dict[Tensor, float]:
    """A setting is among an op's numbers as itself, or in `forms` such as one less itself."""
    return {
        tensor: form(new)
        for form in (*forms, lambda same: same)
        for tensor, number in scalars.items()
        if np.isclose(number, form(old), rtol=1e-5, atol=1e-7 if form is complement else 0)
    }


def complement(share: float) -> float:
    return 1 - share


class Dropout(NamedTuple):
    """`events` are those that take its `rate` in some form."""

    result: Event
    source: Value
    rate: float
    events: list[Event]


def dropouts(sample: Sample) -> Iterator[Dropout]:
    """As in `where(uniform >= rate, x * scale, 0)`, or `x / keep * floor(keep + uniform)`."""
    for event in {each.op: each for each in sample.of_type("Mul", *SELECTIONS)}.values():
        masks = [test for value in event.inputs if (test := _random_test(value))]
        kept = [x for x in event.inputs if x.is_floating and size_of(x) > 1 and not _random_test(x)]
        if len(masks) != 1 or not kept:
            continue
        source, scaling = kept[0], made_by(kept[0], *_SCALINGS)
        test = (
            made_by(masks[0].inputs[0], *ADD_OR_BIAS) if masks[0].op.type == "Floor" else masks[0]
        )
        bounds = [numbers(x).item() for x in (test.inputs if test else ()) if size_of(x) == 1]
        if test is None or len(bounds) != 1:
            continue
        is_scaled = scaling is not None and size_of(scaling.inputs[1]) == 1
        events = [test, scaling] if scaling and is_scaled else [test]
        rate = bounds[0] if test.op.type.startswith("Greater") else 1 - bounds[0]
        yield Dropout(event, events[-1].inputs[0] if is_scaled else source, rate, events)


def _random_test(value: Value) -> Event | None:
    if (test := made_by(value, *_MASK_TESTS)) is None:
        return None
    drawn = ancestors(test.inputs, lambda e: e.inputs if e.op.type in (*ADD_OR_BIAS, "Mul") else ())
    return test if any("RandomUniform" in op_of(each).type for each in drawn) else None


class Passage(NamedTuple):
    layer: LayerSpec
    source: Value
    result: Value


def removable_layers(sample: Sample, model: ModelInfo) -> Iterator[Passage]:
    """Keras's layers that take one tensor and give one like it."""
    for layer in model.spec.layers if model.spec else ():
        results = [
            x for tensor in layer.outputs for x in sample.trace.values.get(tensor, {}).values()
        ]
        if layer.is_model or len(results) != 1 or not results[0].is_floating:
            continue
        (result,) = results
        behind = ancestors([result], functools.partial(_inputs_within, layer))
        outside = (
            x for x in behind if x.is_floating and (op_of(x).layer != layer.name or not x.event)
        )
        given = [x for x in outside if x in sample.from_data]
        forms = {(x.array.shape, x.array.dtype) for x in (*given, result) if size_of(x)}
        if len(given) == len(forms) == 1 and result.event and not result.event.iteration:
            yield Passage(layer, given[0], result)


def _inputs_within(layer: LayerSpec, event: Event) -> list[Value]:
    return event.inputs if event.op.layer == layer.name else []


class Penalty(NamedTuple):
    """A term of the loss that the labels have no part in. `event` makes it, and multiplies by
    `factor` if it has one."""

    event: Event
    factor: float | None
    size: float
    weights: list[Operation]  # empty if it is on activations


def penalties(sample: Sample, model: ModelInfo) -> list[Penalty]:
    compared: set[object] = {*(each.event for each in model.outputs), *model.targets}
    pending, found = list(model.objectives[:1] if compared else ()), []
    for value in pending:
        if (event := value.event) not in model.terms or event is None:
            continue
        behind = ancestors([value])
        terms = [each for each in event.inputs if each in sample.learned]
        factors = [x for x in event.inputs if x not in terms and x.is_floating and size_of(x) == 1]
        is_scaled = event.op.type == "Mul" and len(factors) == 1
        are_numbers = all(size_of(x) == 1 or made_by(x, "Pack") for x in terms)
        if any(x in compared or x.event in compared for x in behind):
            pending += terms if are_numbers else ()
        elif event.op.type in _SUMS and are_numbers:
            pending += terms
        elif size_of(value) == 1:
            weights = [x.variable for x in behind if x.variable and x.variable in sample.updates]
            own = [] if value in sample.from_data else list(dict.fromkeys(weights))
            factor = numbers(factors[0]).item() if is_scaled else None
            found.append(Penalty(event, factor, numbers(value).item(), own))
    return found


class MovingAverage(NamedTuple):
    """Of a batch's statistics. `events` are those that take its `momentum` in some form."""

    variable: Operation
    update: Event
    momentum: float
    events: list[Event]


def moving_averages(sample: Sample) -> Iterator[MovingAverage]:
    def arithmetic(event: Event) -> list[Value]:
        is_plain = event.op.type in RESHAPES or (
            event.definition and event.definition.is_elementwise
        )
        return event.inputs if (event.written or is_plain) and not is_gradient(event) else []

    forward = set(sample.forward)
    for variable, after in sample.trace.variables.items():
        if variable in sample.updates or not (
            after.event and after.is_floating and after.array.ndim
        ):
            continue
        behind = [value.event for value in ancestors([after], arithmetic) if value.event]
        statistics = [e for e in behind if e.op.type in _STATISTICS and e in forward]
        products = [event for event in behind if event.op.type == "Mul"]
        old = sample.variables.get(variable)
        of_old = [e for e in products if old in ancestors(e.inputs, arithmetic)]
        shares = [*scalars_of(sample, of_old).values()]
        shares += (each.op.attrs.get(FUSED_SHARE, 1) for each in statistics)
        if statistics and (share := next((each for each in shares if 0 < each < 1), None)):
            momentum = max(share, 1 - share)
            yield MovingAverage(variable, after.event, momentum, [*products, *statistics])
