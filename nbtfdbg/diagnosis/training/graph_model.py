"""Works out a `ModelInfo` from the ops of a step, for a program that cannot be asked."""

from __future__ import annotations

import re
from collections.abc import Iterator

from nbtfdbg.diagnosis.training.model import (
    Activation,
    Layer,
    LossKind,
    ModelInfo,
    Optimizer,
    Output,
    Term,
)
from nbtfdbg.diagnosis.training.op_types import ADD_OR_BIAS, LOOKUPS, PRODUCTS, RESHAPES, SELECTIONS
from nbtfdbg.diagnosis.training.sample import Sample, Update
from nbtfdbg.diagnosis.training.structure import collection
from nbtfdbg.diagnosis.training.values import ancestors, made_by, numbers, size_of, source_of
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.statistics import SIZE
from nbtfdbg.replay.optimizers import optimizer_of, rate_at, rate_tensor
from nbtfdbg.runs.run import Series
from nbtfdbg.runs.trace import Event, Value

_ACTIVATIONS = ("Relu", "Relu6", "Sigmoid", "Tanh", "Softmax")
_MONOTONIC = (*RESHAPES, *ADD_OR_BIAS, "AddN", "Pack", "Sum", "Mean", "Sqrt")
_SCALINGS = ("Mul", "RealDiv", "Div", "DivNoNan")


def model_of(sample: Sample) -> ModelInfo:
    graph, objectives = sample.run.graph, sample.gradient_roots
    hidden = set(ancestors(x for event in sample.of_type(*PRODUCTS) for x in event.inputs))
    trainable, terms = collection(graph, GraphKeys.TRAINABLE_VARIABLES), _terms(sample)
    return ModelInfo(
        inputs=_inputs(sample),
        layers=_layers(sample, hidden),
        products={op for op in sample.differentiated if op.type in PRODUCTS},
        activations=dict(_activations(sample, hidden)),
        outputs=list(_outputs(sample, terms)),
        objectives=objectives,
        loss=_unscaled(sample, objectives[0]) if objectives else None,
        terms=terms,
        fetched_losses=_fetched_losses(sample.run.series),
        optimizers={v: _optimizer(sample, update) for v, update in sample.updates.items()},
        trainable=trainable,
        frozen=collection(graph, GraphKeys.GLOBAL_VARIABLES) - trainable,
    )


def _optimizer(sample: Sample, update: Update) -> Optimizer:
    event, trace = update.event, sample.trace
    spec, rate = optimizer_of(event), rate_tensor(trace, event)
    if rate is None and (step := made_by(event.inputs[-1], "Mul")):  # as in `w -= rate * gradient`
        factors = [x for x in step.inputs if size_of(x) == 1 and x not in sample.backward]
        rate = factors[0].tensor if len(factors) == 1 else None
    kind = spec.kind if spec else event.op.type
    return Optimizer(
        event.op,
        None if rate is None else rate_at(trace, rate),
        [] if rate is None else _reads_of(rate),
        (spec and spec.stack) or event.op.stack,
        is_plain=kind.endswith(("SGD", "GradientDescent", "Momentum")) or "Assign" in kind,
        settings=spec.settings if spec else {},
    )


def _reads_of(tensor: Tensor) -> list[Tensor]:
    """Itself, or what is read from it if it is a variable's handle, also within a branch."""
    if tensor.dtype is not dtypes.resource:
        return [tensor]
    found, seen = [tensor], {tensor}
    for each in found:
        users = each.consumers() if each.dtype is dtypes.resource else ()
        fresh = dict.fromkeys(output for op in users for output in op.outputs if output not in seen)
        found += fresh
        seen.update(fresh)
    return [each for each in found if each.op.type == "ReadVariableOp"]


def loss_of(series: Series) -> Tensor | None:
    """The fetched scalar that is named like a loss, or else the first."""
    measured = (run for run in series.runs if any(any(run.rows_of(t)) for t in series.fetches))
    first = next((run for run in measured if run.error is None), None) if series.fetches else None
    scalars = [
        tensor
        for tensor in series.fetches
        if first and tensor.dtype.is_floating
        if any(row[SIZE] == 1 for _, row in first.rows_of(tensor))
    ]
    named = (tensor for tensor in _fetched_losses(series) if tensor in scalars)
    return next(named, scalars[0] if scalars else None)


def _fetched_losses(series: Series) -> list[Tensor]:
    """By their names. Keras's own is plain "loss", which comes first."""
    floats = (tensor for tensor in series.fetches if tensor.dtype.is_floating)
    named = (tensor for tensor in floats if re.search("loss|cost", tensor.name.lower()))
    return sorted(named, key=lambda tensor: tensor.op.name != "loss")


def _inputs(sample: Sample) -> list[Value]:
    operands = dict.fromkeys(
        value
        for event in sample.of_type(*PRODUCTS, *LOOKUPS, "ConcatV2", "Mul")
        if not sample.learned.isdisjoint(event.inputs)
        if event.op.type != "Mul"
        or any(source_of(x).variable in sample.updates for x in event.inputs)
        for value in event.inputs
        if not made_by(value, "Rsqrt")  # a normalisation's, which its scale is multiplied with
    )
    data = sample.from_data - sample.learned
    return list(dict.fromkeys(_sequence_of(x) for x in operands if x in data and size_of(x) > 1))


def _sequence_of(value: Value) -> Value:
    """All of what a recurrent layer is given, if this is one moment of it."""
    event = source_of(value).event
    if event is None or not value.is_floating:
        return value
    wholes = [each.source for each in event.recalled] if event.iteration else []
    wholes += event.inputs[:1] if event.op.type == "Unpack" else ()
    whole = source_of(wholes[0], ("Identity", "Transpose")) if wholes else value
    is_sequence = whole.array.ndim == 3 and whole.array.shape[::2] == value.array.shape
    return whole if is_sequence and not (whole.event and whole.event.iteration) else value


def _layers(sample: Sample, hidden: set[Value]) -> dict[Operation, Layer]:
    layers: dict[Operation, Layer] = {}
    for product in sample.of_type(*PRODUCTS):
        for weights in map(source_of, product.inputs):
            if (variable := weights.variable) in sample.updates and weights.array.ndim > 1:
                axis, fan_in = _unit_axis(product, variable), _fan_in(sample, product, weights)
                is_hidden = product.outputs[0] in hidden
                layers.setdefault(variable, Layer(product, axis, fan_in, is_hidden))
    return layers


def _unit_axis(product: Event, variable: Operation) -> int:
    if product.op.type != "MatMul":
        return -1
    if source_of(product.inputs[0]).variable is variable:
        return -1 if product.op.attrs.get("transpose_a") else 0
    return 0 if product.op.attrs.get("transpose_b") else -1


def _fan_in(sample: Sample, product: Event, weights: Value) -> float:
    shape = weights.array.shape
    is_transposed = product.op.attrs.get("transpose_b") or product.inputs[0] not in sample.from_data
    units = shape[0 if is_transposed and len(shape) == 2 and sample.from_data else -1]
    if product.op.type == "DepthwiseConv2dNative":
        units *= shape[-2]
    return size_of(weights) / max(units, 1)


def _activations(sample: Sample, hidden: set[Value]) -> Iterator[tuple[Operation, Activation]]:
    for event in sample.of_type(*_ACTIVATIONS):
        bias = made_by(event.inputs[0], *ADD_OR_BIAS)
        has_bias = bias is not None and any(source_of(value).variable for value in bias.inputs)
        follows_layer = has_bias or made_by(event.inputs[0], *PRODUCTS) is not None
        is_hidden = event.outputs[0] in hidden
        if event.op in sample.differentiated and (is_hidden or follows_layer):
            output = event.outputs[0]
            factors = (x for e in sample.users[output] if e.op.type == "Mul" for x in e.inputs)
            others = {x for x in factors if x is not output}  # a dropout's are neither of these
            is_gate = not (
                others.isdisjoint(sample.learned) and others.isdisjoint(sample.from_data)
            )
            yield event.op, Activation(event, is_hidden, follows_layer, is_gate)


def _unscaled(sample: Sample, value: Value) -> Value:
    while (event := value.event) and event.op.type in ("Identity", "Cast", "Mul"):
        learned = [x for x in event.inputs if x in sample.learned]
        scales = [numbers(x) for x in event.inputs if x not in learned]
        if len(learned) != 1 or not all(scale.size == 1 and scale > 0 for scale in scales):
            break
        value = learned[0]
    return value


def _terms(sample: Sample) -> dict[Event, Term]:
    terms = {value.event: Term(1, True) for value in sample.gradient_roots if value.event}
    for event in reversed(sample.forward):
        if whole := terms.get(event):
            for value, sign, is_unweighted in _parts(sample, event):
                if value.event and value in sample.learned:
                    term = Term(whole.sign * sign, whole.is_unweighted and is_unweighted)
                    terms.setdefault(value.event, term)
    return terms


def _parts(sample: Sample, event: Event) -> Iterator[tuple[Value, int, bool]]:
    kind, inputs = event.op.type, event.inputs
    if kind in _MONOTONIC:
        yield from ((value, 1, True) for value in inputs)
    elif kind in ("Neg", "Sub"):
        yield from ((value, sign, True) for value, sign in zip(inputs[::-1], (-1, 1)))
    elif kind in _SCALINGS:
        for value, other in [inputs, inputs[::-1]] if kind == "Mul" else [inputs]:
            factor = numbers(other)
            if other not in sample.learned and factor.size:
                sign = int((factor >= 0).all()) - int((factor <= 0).all())
                yield value, sign, bool(factor.min() == factor.max())


def _outputs(sample: Sample, terms: dict[Event, Term]) -> Iterator[Output]:
    for event in sample.forward:
        if compared := _compared(sample, event):
            kind, predictions, labels = compared
            sign, is_unweighted = terms.get(event, Term(0, False))
            sign = -sign if kind is LossKind.LOG else sign
            if size_of(predictions) and size_of(labels):
                yield Output(kind, event, predictions, labels, sign, is_unweighted)


def _compared(sample: Sample, event: Event) -> tuple[LossKind, Value, Value] | None:
    kind, inputs = event.op.type, event.inputs
    if kind == "SoftmaxCrossEntropyWithLogits":
        return LossKind.SOFTMAX, inputs[0], inputs[1]
    if kind == "SparseSoftmaxCrossEntropyWithLogits":
        return LossKind.SPARSE_SOFTMAX, inputs[0], inputs[1]
    if kind == "Log1p":
        return _sigmoid_cross_entropy(sample, event)
    if kind == "Mul" and (pair := _learned_and_given(sample, event)):
        log = made_by(pair[0], "Log")
        is_pair = log and pair[0].array.shape == pair[1].array.shape
        return (LossKind.LOG, log.inputs[0], pair[1]) if log and is_pair else None
    is_power = kind in ("Square", "Abs", "L2Loss", "Pow")
    difference = made_by(inputs[0], "Sub") if is_power else None
    difference = event if kind == "SquaredDifference" else difference
    pair = _learned_and_given(sample, difference) if difference else None
    return (LossKind.DISTANCE, *pair) if pair and size_of(pair[0]) == size_of(pair[1]) else None


def _learned_and_given(sample: Sample, event: Event) -> tuple[Value, Value] | None:
    given, learned = sorted(event.inputs, key=sample.learned.__contains__)
    return (learned, given) if learned in sample.learned and given not in sample.learned else None


def _sigmoid_cross_entropy(sample: Sample, log: Event) -> tuple[LossKind, Value, Value] | None:
    """It has no op of its own, but always has log1p(exp(-|logits|)) and logits * labels."""
    exp = made_by(log.inputs[0], "Exp")
    fold = made_by(exp.inputs[0], *SELECTIONS, "Neg") if exp else None
    if fold and fold.op.type == "Neg":
        fold = made_by(fold.inputs[0], "Abs")
    if fold is None:
        return None
    logits = fold.inputs[-1]
    scope = log.op.name.rpartition("/")[0]
    for user in sample.users[logits]:
        if user.op.type == "Mul" and user.op.name.rpartition("/")[0] == scope:
            labels = user.inputs[1] if user.inputs[0] is logits else user.inputs[0]
            if size_of(labels) == size_of(logits):
                return LossKind.SIGMOID, logits, labels
    return None
