"""Where to look first."""

from __future__ import annotations

from typing import NamedTuple

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.findings import Finding, as_traced
from nbtfdbg.diagnosis.training.graph_model import loss_of
from nbtfdbg.graph.graph import Graph
from nbtfdbg.kernels.statistics import SIZE
from nbtfdbg.runs.run import StoredRun, TensorName
from nbtfdbg.runtime.observer import Iteration
from nbtfdbg.views.queries.listing import measure, selectable


class Place(NamedTuple):
    run: StoredRun
    tensor: str | None
    position: tuple[int, ...] | None = None
    iteration: Iteration | None = None


def name_in(graph: Graph, op: str, tensor: str | None = None) -> str | None:
    """`tensor` if it is an output of `op`, and else what stands for `op`."""
    if not graph.has_op(op):
        return None
    found = graph.get_operation_by_name(op)
    return tensor if any(each.name == tensor for each in found.outputs) else selectable(found)


def place_of(finding: Finding) -> Place:
    """The first bad element. An op that raised has none, so then it is the input at fault."""
    run, iteration = finding.run, finding.iteration or None
    if finding.kind == "error" and finding.inputs:
        name, index, _ = finding.inputs[0]
        return Place(run, name_in(run.graph, name.partition(":")[0], name), index, iteration)
    if not run.graph.has_op(finding.op):  # it is a map function's, so the feed stands for it
        names = (name_in(run.graph, link.op, link.tensor) for link in finding.chain)
        return Place(run, next(filter(None, names), None))
    tensor, position = finding.elements[0][:2] if finding.elements else (None, None)
    return Place(run, name_in(run.graph, finding.op, tensor), position, iteration)


def place_of_link(finding: Finding, number: int) -> Place:
    """It has no tensor if the link is a map function's, whose call a saved file lacks."""
    link, traced = finding.chain[number], as_traced(finding)
    run = traced.run if number < len(traced.chain) else finding.run
    known = (each for each in finding.inputs + finding.elements if each.tensor == link.tensor)
    position = next((each.position for each in known), None)
    # A loop's later ops may get the fault only in a later pass.
    iteration = None if link.role == "carrier" else finding.iteration or None
    return Place(run, name_in(run.graph, link.op, link.tensor), position, iteration)


def first_place(recording: Analysis) -> Place:
    """The first finding's, or else the longest series' last step that has values."""
    if not recording.runs:
        raise ValueError("The recording has no runs to show.")
    if recording.findings:
        return place_of(recording.findings[0])
    series = max(reversed(recording.store.series.values()), key=lambda each: len(each.runs))
    run = next((run for run in reversed(series.runs) if run.has_values), series.runs[-1])
    return Place(run, telling_tensor(run))


def telling_tensor(run: StoredRun) -> str | None:
    """The nearest matrix behind the loss or the first fetch, such as the logits, or else that."""
    fetch = next((t for t in (loss_of(run.series), *run.series.fetches) if t is not None), None)
    measured = measure(run, may_trace=False)
    if fetch is None:
        return next(iter(measured), None)
    queue = [fetch]
    for tensor in queue:
        known = measured.get(tensor.name)
        shape = known.shape if known else tensor.dims or ()
        is_varied = known is None or (known.row[SIZE] > 1 and not known.is_constant)
        if len(shape) > 1 and tensor.dtype.is_floating and is_varied and tensor.op.inputs:
            return tensor.name
        if len(queue) < 50:
            queue += tensor.op.inputs
    return fetch.name


def place_of_tensor(recording: Analysis, tensor: TensorName, step: int | None) -> Place:
    """In the series that the debugger opens on if that computes it, or else the longest that does.

    Without a `step`, it is that of the first finding, or else the last.
    """
    first = first_place(recording).run
    longest_first = sorted(recording.store.series.values(), key=lambda series: -len(series.runs))
    for run in [first, *(series.runs[-1] for series in longest_first)]:
        try:
            name = run.resolve(tensor).name
            is_computed = getattr(tensor, "graph", run.graph) is run.graph or run.is_recomputed
            if not is_computed or name not in measure(run):
                continue
        except LookupError:
            continue
        runs = run.series.runs
        if step is not None and not -len(runs) <= step < len(runs):
            raise LookupError(f"There is no step {step}: they are 0 to {len(runs) - 1}.")
        return Place(run if step is None else runs[step], name)
    first.resolve(tensor)  # which, for a name that no graph has, tells of those that are like it
    raise LookupError(f"No recorded run computed {getattr(tensor, 'name', tensor)}.")
