"""Puts a run's exception into words, and follows the value that caused it to its feed."""

from __future__ import annotations

from nbtfdbg.diagnosis.examples import data_name, data_place, field_of
from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.wording import advice_for, element_value, finding_at, link
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.replay.causes import TracedElement, direct_sources, is_data
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import is_failure
from nbtfdbg.runs.trace import Trace


def _op_of(run: StoredRun, trace: Trace) -> Operation | None:
    """The op that raised, or else the first that the run was asked for."""
    wanted = [*(tensor.op for tensor in run.series.fetches), *run.series.targets]
    op = getattr(trace.error or run.error, "op", None)
    return op if isinstance(op, Operation) else next(iter(wanted), None)


def offending_element(run: StoredRun, trace: Trace) -> TracedElement | None:
    offender = getattr(trace.error or run.error, "element", None)
    if offender is None or not trace.events or trace.events[-1].op is not _op_of(run, trace):
        return None
    return TracedElement(trace.events[-1].inputs[offender.input], offender.position)


def describe(
    run: StoredRun, trace: Trace, element: TracedElement | None, cause: Finding | None
) -> Finding:
    """`cause` is the account of `element`, if that is NaN or Inf."""
    error, op = trace.error or run.error, _op_of(run, trace)
    said = getattr(error, "message", None) or str(error)
    message = f"{op.name if op else 'The run'} raised {type(run.error).__name__}: {said}"
    if op and not is_failure(run.error):
        message = (
            f"{op.name} got a value that it should refuse: {said} XLA and GPUs do not check this, "
            "so the step went on with a wrong result."
        )
    fix = getattr(error, "fix", None) or Fix("check_inputs")
    if op is None:
        return Finding("error", run, "", "", None, message, advice_for(run, fix))
    if cause is not None:
        told = {"chain": cause.chain, "inputs": cause.inputs, "details": (cause.message,)}
        return finding_at(op, "error", run, message, cause.fix, **told)
    if element is None or element.value.array.dtype.kind not in "iuf":
        return finding_at(op, "error", run, message, fix)
    way = _way_back(element)
    first, rows = way[0], way[0].position[:1] if is_data(way[0].value) else ()
    if is_data(first.value):
        tensor = first.value.tensor
        at = f", {data_place(run, tensor, first.position)}" if first.position else ""
        source = data_name(run, tensor) if field_of(run, tensor) else f"feed {tensor.name}"
        message += f" The value came from the {source}{at}"
        message += "." if first.number == element.number else f", where it was {first.number}."
    inputs = tuple(map(element_value, dict.fromkeys([element, first])))
    chain = tuple(link(each.value, "input") for each in way)
    return finding_at(op, "error", run, message, fix, inputs=inputs, chain=chain, rows=rows)


def _way_back(element: TracedElement) -> list[TracedElement]:
    """The elements from a feed to `element`, if ops only moved or changed them one by one."""
    consumers: dict[TracedElement, TracedElement | None] = {element: None}
    pending = [element]
    for current in pending:
        if is_data(current.value):
            way = [current]
            while (following := consumers[way[-1]]) is not None:
                way.append(following)
            return way
        for source in (current.value.event and direct_sources(current)) or ():
            if source not in consumers and source.value.array.dtype.kind in "iuf":
                consumers[source] = current
                pending.append(source)
    return [element]
