"""Arithmetic that silently loses its value."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.op_types import ACTIVATIONS
from nbtfdbg.diagnosis.training.parts import dropouts
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.values import (
    ancestors,
    called,
    made_by,
    numbers,
    size_of,
    source_of,
)
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.trace import Event, Value

_DIVISIONS = ("FloorDiv", "TruncateDiv", "Div")
_ZEROED = 0.9  # of the elements that were not zero
_WRAPPED = 0.05
_EXACT = {"Add": np.add, "AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply}
_LOST = 0.8
_MOSTLY_DROPPED, _ALL_DROPPED, _FEWEST_ELEMENTS = 0.85, 0.98, 100
_HALF, _MUCH_DROPPED, _USUAL_RATE = 0.5, 0.7, 0.2


def _zeroed(evidence: Evidence, op: Operation, index: int) -> tuple[float, int]:
    """Of the nonzero elements of one input, the share that `op` made zero, and their number."""
    lost = total = 0
    for event in (e for sample in evidence.samples for e in sample.events if e.op is op):
        before, after = numbers(event.inputs[index]), numbers(event.outputs[0])
        was_there, is_zero = np.broadcast_arrays(before != 0, after == 0)
        lost, total = lost + int((was_there & is_zero).sum()), total + int(was_there.sum())
    return lost / max(total, 1), total


def _is_used_as_number(sample: Sample, value: Value) -> bool:
    """As opposed to an index, a size or a hash."""
    casts = (user for user in sample.users[value] if user.op.type == "Cast")
    return value.is_floating or any(user.outputs[0].is_floating for user in casts)


def _truncates(event: Event) -> bool:
    if event.op.type == "Cast":
        given, result = event.inputs[0], event.outputs[0]
        return given.is_floating and (result.array.dtype.kind in "iu" or result.array.itemsize == 2)
    return event.op.type in _DIVISIONS


def _is_a_quantity(sample: Sample, event: Event) -> bool:
    """A schedule's `step // n` is rightly zero at first. Data, a ratio or a factor is not."""
    result = event.outputs[0]
    if size_of(result) > 1:
        return result in sample.from_data and _is_used_as_number(sample, result)
    if made_by(event.inputs[0], "Sum") and result in sample.from_data:
        return event.op.type != "Cast"
    if any(v.variable or (not v.event and size_of(v) == 1) for v in ancestors([result])):
        return False
    casts = (user.outputs[0] for user in sample.users[result] if user.op.type == "Cast")
    products = (u for v in (result, *casts) for u in sample.users[v] if u.op.type == "Mul")
    return any(product.outputs[0].is_floating for product in products)


@rule("truncated_to_zero", Rank.MISTAKE)
def truncated_to_zero(evidence: Evidence) -> Iterator[Diagnostic]:
    sample = evidence.last
    events = {e.op: e for e in sample.events if not e.op.forward and _truncates(e)}
    for op, event in events.items():
        if not evidence.model.objectives or event.outputs[0] in sample.backward:
            continue
        share, _ = _zeroed(evidence, op, 0)
        is_harmless = evidence.is_good and size_of(event.outputs[0]) > 1
        if share >= _ZEROED and not is_harmless and _is_a_quantity(sample, event):
            given, dtype = event.inputs[0], event.outputs[0].array.dtype
            how = f"casts to {dtype}" if op.type == "Cast" else "divides and rounds down"
            yield Diagnostic(
                op,
                f"{op.name} {how}, which turns {share:.0%} of the values of {given.name} into 0. "
                f"They were as large as {format_number(np.abs(numbers(given)).max())}.",
                Fix("divide_in_floats"),
            )


@rule("integer_overflow", Rank.MISTAKE)
def integer_overflow(evidence: Evidence) -> Iterator[Diagnostic]:
    for event in evidence.last.of_type(*_EXACT):
        result = event.outputs[0]
        if size_of(result) and result.array.dtype.kind in "iu" and result.array.itemsize <= 4:
            exact = _EXACT[event.op.type](*map(numbers, event.inputs))
            wrapped = exact != result.array
            if wrapped.mean() >= _WRAPPED and _is_used_as_number(evidence.last, result):
                yield Diagnostic(
                    event.op,
                    f"{event.op.name} computes in {result.array.dtype}, and {wrapped.mean():.0%} "
                    f"of its results wrap around: {exact[wrapped][0]:.0f} becomes "
                    f"{result.array[wrapped][0]}.",
                    Fix("cast_before_arithmetic"),
                )


@rule("update_lost", Rank.SETTING)
def update_lost(evidence: Evidence) -> Iterator[Diagnostic]:
    for variable, update in evidence.last.updates.items():
        dtype = evidence.last.variables[variable].array.dtype
        gradient, change = (
            update.gradient,
            evidence.change(variable) if dtype.itemsize <= 2 else None,
        )
        if gradient is None or change is None or update.before.ndim < 2:
            continue
        pushed = numbers(gradient) != 0
        if pushed.shape == change.shape and pushed.any():
            share = (change[pushed] == 0).mean()
            if share >= _LOST and not evidence.is_good:
                yield Diagnostic(
                    evidence.model.optimizers[variable].op,
                    f"The updates of {variable.name} are too small for {dtype}, and are rounded "
                    f"away: {share:.0%} of the weights that have a gradient never changed.",
                    Fix("float32_variables"),
                )
    for event in evidence.last.events:
        if event.op.type in ("AssignAdd", "AssignAddVariableOp") and event.written:
            total, addend = event.inputs
            if size_of(addend) != 1 or addend in evidence.last.backward:  # so it is no counter
                continue
            is_lost = addend.array.any() and np.array_equal(event.written[0].array, total.array)
            read = (value.variable for value in ancestors([addend]))
            if is_lost and total.variable not in read:
                yield Diagnostic(
                    event.op,
                    f"{event.op.name} adds {format_number(addend.array.item())} to "
                    f"{format_number(total.array.item())}, which in {total.array.dtype} "
                    "changes nothing.",
                    Fix("wider_counter"),
                    run=evidence.last.run,
                )


@rule("excessive_dropout", Rank.MISTAKE)
def excessive_dropout(evidence: Evidence) -> Iterator[Diagnostic]:
    outputs = [source_of(x) for x in evidence.model.predictions if evidence.model.heads]
    for last in (each for each in dropouts(evidence.last) if each.result.outputs[0] in outputs):
        yield Diagnostic(
            last.result.op,
            f"The dropout of {called(last.result.op)} comes after the last layer, so it sets "
            f"{last.rate:.0%} of the predictions themselves to 0.",
            Fix("dropout_before_output"),
            is_sure=last.source.event is not None and last.source.event.op.type in ACTIVATIONS,
            remedies=evidence.remedies.dropout([last], 0),
        )
    least = _HALF if evidence.may_guess else _MUCH_DROPPED
    heavy = [each for each in dropouts(evidence.last) if each.rate >= least]
    heavy.sort(key=lambda each: -each.rate)
    remedies = evidence.remedies.dropout(heavy, _USUAL_RATE) if heavy else []
    for each in heavy:
        op, is_large = (
            each.result.op,
            size_of(each.source) * len(evidence.samples) >= _FEWEST_ELEMENTS,
        )
        is_sure = each.rate >= (_ALL_DROPPED if evidence.is_good else _MOSTLY_DROPPED)
        yield Diagnostic(
            op,
            f"The dropout of {called(op)} drops {each.rate:.0%} of its input, so too little gets "
            "through.",
            Fix("dropout_rate"),
            is_sure and is_large and each.source in evidence.last.learned,
            remedies=remedies if each is heavy[0] else (),
            is_guess=each.rate < _MUCH_DROPPED,
        )
