"""The tensors of a run with their statistics, and the value behind a name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.walks import get_consuming_ops, graph_inputs
from nbtfdbg.kernels.statistics import FIELDS, NAN, NEG_INF, POS_INF, statistics_row
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Trace, Value
from nbtfdbg.runtime.observer import Iteration


class Measured(NamedTuple):
    """A tensor's statistics; in a loop, of its first pass with NaN or Inf, or else its last."""

    tensor: Tensor
    iteration: Iteration
    shape: tuple[int, ...]
    row: np.ndarray
    is_constant: bool


class Pass(NamedTuple):
    """One pass through the loop that has `op`."""

    op: Operation
    iteration: Iteration


def bad_count(rows: np.ndarray) -> np.ndarray:
    """How many elements are NaN or Inf, from statistics along the last axis."""
    return rows[..., NAN] + rows[..., POS_INF] + rows[..., NEG_INF]


def needs_trace(run: StoredRun) -> bool:
    """Whether only a costly `_trace` can tell of more than the run's fetches and feeds."""
    fetched = {tensor.name for tensor in run.series.fetches}
    measured = (tensor for table in run.tables for tensor in table.layout.rows)
    return run.has_values and all(t.name in fetched or not t.op.inputs for t in measured)


def measure(
    run: StoredRun, may_trace: bool = True, within: Pass | None = None
) -> dict[str, Measured]:
    """By name, in the order of execution, with constants last. The tensors of the loop that
    `within` is a pass of are measured in that pass."""
    found: dict[str, Measured] = {}
    pinned: dict[str, Measured] = {}
    loop = _loop_of(within.op) if within and within.iteration else set()
    for each in _from_trace(run) if may_trace and needs_trace(run) else _from_tables(run):
        earlier = found.get(each.tensor.name)
        if earlier is None or not bad_count(earlier.row):
            found[each.tensor.name] = each
        if within and each.iteration == within.iteration and each.tensor.op in loop:
            pinned[each.tensor.name] = each
    return dict(sorted((found | pinned).items(), key=lambda item: item[1].is_constant))


def measure_if_kept(run: StoredRun, within: Pass | None = None) -> dict[str, Measured]:
    """Where the replay fails, it has the statistics that were taken at the time."""
    try:
        return measure(run, within=within)
    except LookupError:
        return measure(run, may_trace=False, within=within)


def _loop_of(op: Operation) -> set[Operation]:
    """The ops that are joined to it by no tensor that enters or leaves a loop."""
    found, pending = {op}, [op]
    for each in pending:
        above = [] if role_of(each) == "Enter" else graph_inputs(each)
        below = [] if role_of(each) == "Exit" else get_consuming_ops(each.outputs)
        around = [x for x in above if role_of(x) != "Exit"]
        around += [x for x in below if role_of(x) != "Enter"]
        pending += [x for x in dict.fromkeys(around) if x not in found]
        found.update(around)
    return found


def rows_of(measured: dict[str, Measured]) -> np.ndarray:
    return np.array([each.row for each in measured.values()]).reshape(-1, len(FIELDS))


def _from_tables(run: StoredRun) -> Iterator[Measured]:
    for layout, iteration, rows in run.tables:
        for tensor, number in layout.rows.items():
            shape = layout.shapes.get(tensor, ())
            yield Measured(tensor, iteration, shape, rows[number], tensor.op.type == "Const")
        for tensor, row in layout.fixed.items():
            yield Measured(tensor, iteration, layout.shapes.get(tensor, ()), row, True)


def _from_trace(run: StoredRun) -> Iterator[Measured]:
    """In the order in which the program made its ops, which a replay need not keep to."""
    yield from sorted([*_from_tables(run), *_replayed(run)], key=_place_in_program)


def _place_in_program(each: Measured) -> tuple[int, bool]:
    """An eager step's results are in its graph before the ops that compute them."""
    op = each.tensor.op
    earlier = (x.op.id for x in op.inputs if role_of(x.op) != "NextIteration")
    last = max(earlier, default=-1)
    return max(op.id, last), last > op.id


def _replayed(run: StoredRun) -> Iterator[Measured]:
    for tensor, passes in run.trace().values.items():
        for iteration, value in passes.items():
            if isinstance(value.array, np.ndarray):
                row, is_constant = statistics_row(value.array), tensor.op.type == "Const"
                yield Measured(tensor, iteration, value.array.shape, row, is_constant)


class Found(NamedTuple):
    value: Value
    iteration: Iteration
    passes: list[Iteration]
    trace: Trace  # which owns the events behind the value


def find_value(run: StoredRun, name: str, iteration: Iteration | None = None) -> Found:
    """The name of an op without outputs gives a variable as that op left it.

    If `iteration` is not one of the tensor's, the first with NaN or Inf is, or else the last.
    Raises a `LookupError` in which the run's engine says why there is no value.
    """
    trace = run.trace()
    if ":" in name:
        tensor = run.resolve(name)
        passes = trace.values.get(tensor) or {(): Value(tensor, run.tensor(name))}
    else:
        passes = {
            event.iteration: max(event.written.values(), key=lambda value: value.has_nonfinite)
            for event in trace.events
            if event.op.name == name and event.written
        }
        if not passes:
            if not trace.is_partial and all(event.op.name != name for event in trace.events):
                raise LookupError(f"{name} did not run in this step, so it changed no variable.")
            raise LookupError(f"{name} has no outputs, and wrote no variable in this step.")
    if iteration is None or iteration not in passes:
        bad = (each for each, value in passes.items() if value.has_nonfinite)
        iteration = next(bad, next(reversed(passes)))
    value = passes[iteration]
    if not isinstance(value.array, np.ndarray):
        value = Value(value.tensor, run.tensor(value.name, iteration or None))
    return Found(value, iteration, list(passes), trace)


def selectable(op: Operation) -> str:
    """The name that stands for an op: its first output's, or else its own."""
    return op.outputs[0].name if op.outputs else op.name


def name_of(value: Value) -> str:
    """The name under which `find_value` gives this value."""
    return selectable(value.event.op) if value.variable and value.event else value.name
