"""Puts the path of a NaN or Inf into words: who made it, from what, and what to change."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from nbtfdbg.diagnosis.examples import data_name, data_place, field_of
from nbtfdbg.diagnosis.findings import Finding, Link
from nbtfdbg.diagnosis.nonfinite import circumstances
from nbtfdbg.diagnosis.nonfinite.gradient_loops import behind_plumbing, forward_iteration
from nbtfdbg.diagnosis.nonfinite.origins import Path, Start
from nbtfdbg.diagnosis.wording import element_value, finding_at, link
from nbtfdbg.graph.faults import Explanation, Fault, as_real, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.wording import nonfinite_counts
from nbtfdbg.kernels.statistics import tensor_stats
from nbtfdbg.replay.causes import TracedElement, element_at, is_data
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import Sink
from nbtfdbg.runs.trace import Event, Trace, Value, bad_rows

_MOST_ELEMENTS = 8
_FEWEST_IN_A_COLUMN = 8
_ACCOUNT_OF_A_GAP = Explanation(
    "of its own arithmetic or of inputs that the dump lacks; it is the first such op in the dump",
    Fix("dump_more_tensors"),
)


def culprit_of(
    start: Start, elements: Sequence[TracedElement], is_refused: bool = False
) -> TracedElement | None:
    """The element to blame, or None if an infinity written on purpose has only been passed on."""
    if start is not Start.ON_PURPOSE:
        return elements[0]
    if turned := next((each for each in elements if each.badness == "NaN"), None):
        return turned
    # Masked scores may well be fetched. An infinite loss, or weight, is never meant.
    end = elements[-1].value
    in_gradient = next((each for each in elements if each.op.forward), None)
    mixed = next((each for each in elements[1:] if not _passes_on(each.value.event)), in_gradient)
    if is_refused or (mixed and (in_gradient or end.variable or end.array.size == 1)):
        return elements[0] if is_data(elements[0].value) else mixed or elements[0]
    return None


def _passes_on(event: Event | None) -> bool:
    if event is None or event.definition is None or event.written or event.recalled:
        return True
    return event.definition.is_elementwise or event.definition.moves_elements


def describe(
    run: StoredRun, trace: Trace, path: Path, is_refused: bool = False, is_imagined: bool = False
) -> Finding | None:
    """`is_refused` says that the path ends at an op which raised an error because of it. A run that
    `is_imagined` is a what-if, to which the recorded steps did not lead."""
    elements = path.elements()
    culprit = culprit_of(path.start, elements, is_refused)
    if culprit is None:
        return None
    value, number = culprit.value, elements.index(culprit)
    if is_data(value):
        finding = _fed(run, culprit)
    elif path.start is Start.ASSIGNED:
        message = (
            f"Variable {culprit.op.name} had {_counts(value.array)} when this step began. It was "
            "set while recording, but outside the steps that were seen."
        )
        finding = _counted(run, culprit, message, Fix("check_assignment"))
    elif value.event is None:
        finding = _at_start(run, trace, culprit)
    elif value.event.op.type == "Const":
        message = f"The constant {culprit.op.name} has {_holding(run, culprit)}."
        finding = _counted(run, culprit, message, Fix("check_constant"))
    else:
        finding = _made(run, trace, culprit, elements[:number], is_imagined)
    carriers = []
    for element in _first_of_each_op(elements[number:])[1:]:
        carriers.append(link(element.value, "carrier"))
        trace.spill.unload()
    chain = (*finding.chain, link(value, "origin"), *carriers)
    return dataclasses.replace(finding, chain=chain, rows=_rows(trace, elements[number:]))


def swallowed(run: StoredRun, trace: Trace, element: TracedElement, how: str) -> Finding:
    """For NaN in the data that reached no result."""
    finding = _fed(run, element)
    rows, chain = _rows(trace, [element]), (link(element.value, "origin"),)
    return dataclasses.replace(finding, message=f"{finding.message} {how}", rows=rows, chain=chain)


def _rows(trace: Trace, elements: Sequence[TracedElement]) -> tuple[int, ...]:
    """The examples at fault, as long as the path keeps to tensors with one row for each."""
    sizes = {len(v.array) for v in trace.feeds.values() if np.ndim(v.array)}
    if is_data(elements[0].value) and elements[0].position:
        sizes.add(len(elements[0].value.array))
    batched = itertools.takewhile(lambda e: e.position and len(e.value.array) in sizes, elements)
    if not (found := [each for each in batched if each.value.variable is None]):
        return ()
    # Rows that were masked on the way are bad in the first tensor only, and rows that a
    # statistic over the batch spoiled in the last only.
    first, last = (np.flatnonzero(bad_rows(x.value.array)).tolist() for x in (found[0], found[-1]))
    return tuple(sorted({*first} & {*last}) or first)


def _first_of_each_op(elements: Sequence[TracedElement]) -> list[TracedElement]:
    """A path may go round a loop many times."""
    firsts: dict[Operation, TracedElement] = {}
    for element in elements:
        firsts.setdefault(element.op, element)
    return list(firsts.values())


def _counted(
    run: StoredRun,
    element: TracedElement,
    message: str,
    fix: Fix,
    is_new: np.ndarray | None = None,
    kind: str = "nonfinite",
    **more: Any,
) -> Finding:
    """A finding on the bad elements of a value, or on the new ones. The traced one comes first."""
    bad = np.flatnonzero(~np.isfinite(element.value.array) if is_new is None else is_new)
    others = (element_at(element.value, flat) for flat in bad[:_MOST_ELEMENTS])
    shown = tuple(map(element_value, dict.fromkeys([element, *others])))[:_MOST_ELEMENTS]
    return finding_at(element.op, kind, run, message, fix, count=len(bad), elements=shown, **more)


def _counts(array: np.ndarray) -> str:
    return nonfinite_counts(tensor_stats(array))


def _holding(run: StoredRun, element: TracedElement) -> str:
    if not element.position:
        return format_number(element.number)
    is_one = np.count_nonzero(~np.isfinite(element.value.array)) == 1
    where = "in" if is_one else "such as the one in"
    place = data_place(run, element.value.tensor, element.position)
    return f"{_counts(element.value.array)}, {where} {place}"


def _fed(run: StoredRun, element: TracedElement) -> Finding:
    value = element.value
    details = circumstances.earlier_harmless(run, value)
    if element.badness == "Inf" and value.array.itemsize <= 4:
        largest = format_number(ml_dtypes.finfo(value.array.dtype).max)
        details += (f"A number beyond {largest} also becomes Inf when fed as {value.array.dtype}.",)
    message = f"The data fed for {value.name} has {_holding(run, element)}."
    if field_of(run, value.tensor) and element.position:
        where = data_place(run, value.tensor, element.position)
        number = format_number(element.number)
        message = f"The data has {number} in the {data_name(run, value.tensor)}, {where}."
    fix = Fix("clean_data")
    if _fills_column(element):
        message += f" So have all {len(value.array):,} rows of this batch."
        fix = Fix("column_of_nan")
    return _counted(run, element, message, fix, op_type="Placeholder", details=details)


def _fills_column(element: TracedElement) -> bool:
    """To drop such rows would leave none."""
    array = element.value.array
    if array.ndim not in (1, 2) or len(array) < _FEWEST_IN_A_COLUMN or element.badness != "NaN":
        return False
    return bool(np.isnan(array[(slice(None), *element.position[1:])]).all())


def _at_start(run: StoredRun, trace: Trace, element: TracedElement) -> Finding:
    inputs = (source for event in trace.events for source in (*event.inputs, *event.outputs))
    spoiled = {v.variable for v in inputs if v.variable and v.event is None and v.has_nonfinite}
    counts, others = _counts(element.value.array), len(spoiled) - 1
    also = ""
    if others > 0:
        also = f", and {others} more variable{'s were' if others > 1 else ' was'} bad too"
    message = f"Variable {element.op.name} already had {counts} when the recording began{also}."
    return _counted(run, element, message, Fix("start_again"), kind="nonfinite_at_start")


def _made(
    run: StoredRun,
    trace: Trace,
    element: TracedElement,
    before: Sequence[TracedElement],
    is_imagined: bool,
) -> Finding:
    """`before` is the path of an infinity that was written on purpose, if there is one."""
    event, result = element.value.event, as_real(element.value.array)
    assert event is not None
    op, inputs = event.op, event.inputs
    if op.forward and event.iteration:
        inputs = [behind_plumbing(source) for source in inputs]
    names = None if inputs is event.inputs else [source.name for source in inputs]
    fault = Fault(op, [as_real(source.array) for source in inputs], result, element.position, names)
    if event.has_gaps:
        explanation = _ACCOUNT_OF_A_GAP
    else:
        explanation = _own_account(fault) or _general_account(event, fault, before)
    evidence = [TracedElement(inputs[index], position) for index, position in explanation.evidence]
    is_new = _newly_bad(event, element, bool(before))
    subject = f"The gradient of {op.original.name}" if op.forward else op.name
    target = f" in {element.value.variable.name}" if element.value.variable else ""
    passes = forward_iteration(trace, event)
    when = f" in iteration {', '.join(map(str, passes))}" if passes else ""
    reason = explanation.reason
    if any(tensor.dtype.is_complex for tensor in op.inputs):
        reason += " (complex values are given as magnitudes)"
    upstream = _upstream(before[-1:] or evidence, event)
    finding = _counted(
        run,
        element,
        f"{subject} made {_counts(result[is_new])}{target}{when}, because {reason}.",
        explanation.fix,
        is_new,
        iteration=event.iteration,
        inputs=tuple(map(element_value, evidence or before[-1:])),
        chain=tuple(_input_link(value, evidence) for value in reversed(upstream)),
        details=_on_purpose(before),
    )
    if is_imagined:
        return finding
    earlier = circumstances.earlier_harmless(run, element.value)
    finding = dataclasses.replace(finding, details=(*finding.details, *earlier))
    return circumstances.add_history(finding, trace, event, upstream, explanation.overflow)


def _newly_bad(event: Event, element: TracedElement, only_nan: bool) -> np.ndarray:
    """The bad elements of a result, less those that plainly came in bad."""
    is_finite = (lambda x: ~np.isnan(x)) if only_nan and element.badness == "NaN" else np.isfinite
    is_new = np.array(~is_finite(element.value.array))
    if event.definition is not None and event.definition.is_elementwise:
        for source in event.inputs:
            if source.has_nonfinite:
                is_new &= is_finite(source.array)
    is_new[element.position] = True
    return is_new


def _own_account(fault: Fault) -> Explanation | None:
    """What the op's definition says, or for part of a gradient, the forward op's."""
    forward, definition = fault.op.forward, fault.op.definition
    with np.errstate(all="ignore"):
        if forward is not None and forward.definition is not None:
            explanation = forward.definition.explain_gradient(forward, fault)
            if explanation is not None:
                return explanation
        return None if definition is None else definition.explain(fault)


def _general_account(event: Event, fault: Fault, before: Sequence[TracedElement]) -> Explanation:
    """For an op that has no way to go wrong but overflow, or whose definition names none."""
    if before:
        return Explanation(f"it computes with {element_value(before[-1])}", Fix("finite_operand"))
    numbers = [i for i, x in enumerate(event.inputs) if x.is_floating and x.array.size]
    if not numbers:
        return Explanation("that is what it gave", Fix("check_op"))
    is_elementwise = event.definition is not None and event.definition.is_elementwise
    evidence = [fault.element_of(i) if is_elementwise else fault.largest_of(i) for i in numbers]
    evidence = sorted(evidence, key=lambda each: -abs(fault.at(each)))[:2]
    quoted = " and ".join(f"{fault.quote(e)} = {format_number(fault.at(e))}" for e in evidence)
    dtype = fault.result.dtype
    largest = float(ml_dtypes.finfo(dtype).max)
    terms = max(fault.inputs[index].size for index in numbers)
    if abs(fault.at(evidence[0])) * terms < largest**0.5:
        fix = Fix("check_domain")
        return Explanation(f"it has no finite result for inputs such as {quoted}", fix, evidence)
    fix = Fix("widen_or_scale_inputs") if dtype == np.float16 else Fix("scale_or_bound_inputs")
    reason = (
        f"the result is beyond {largest:.5g}, the largest {dtype}, "
        f"with inputs {'' if is_elementwise else 'as large as '}{quoted}"
    )
    return Explanation(reason, fix, evidence, overflow=True)


def _on_purpose(before: Sequence[TracedElement]) -> tuple[str, ...]:
    if not before:
        return ()
    source = before[0].op
    line = f" ({source.source})" if source.source else ""
    told = f"The infinity comes from {source.name}{line}, and is harmless until this op."
    if before[0].value.array.dtype == np.float16:
        return told, "In float16, any number beyond 65504 becomes Inf, such as -1e9."
    return (told,)


def _upstream(evidence: Sequence[TracedElement], event: Event) -> list[Value]:
    """The input most to blame, and then the computed value just before it."""
    computed = [each.value for each in evidence if each.op.type != "Const"]
    zero = [each.value for each in evidence if each.number == 0 and each.value in computed]
    values = (zero[-1:] or computed or [x for x in event.inputs if x.is_floating])[:1]
    if values and values[0].event is not None:
        sources = (x for x in values[0].event.inputs if x.is_floating)
        values += [x for x in sources if x.tensor.op.type != "Const"][:1]
    return values


def _input_link(value: Value, evidence: Sequence[TracedElement]) -> Link:
    if value.array.size > 1 and any(each.value is value and each.number == 0 for each in evidence):
        zeros = tensor_stats(value.array).zeros
        return link(value, "input", "1 zero" if zeros == 1 else f"{zeros:,} zeros")
    return link(value, "input")


def untraced(run: StoredRun, trace: Trace, sink: Sink) -> Finding:
    """For a bad fetch or variable whose run cannot be had again as it was."""
    op = sink.holder if isinstance(sink.holder, Operation) else sink.holder.op
    found = f"{sink.holder.name} has {'NaN' if sink.is_nan else 'Inf'}"
    if trace.gap is not None:
        op, account = trace.gap
        return finding_at(op, "nonfinite", run, f"{found}; {account.reason}.", account.fix)
    message = f"{found}, and the run could not be replayed to find out why."
    return finding_at(op, "nonfinite", run, message, Fix("see_caveats"))
