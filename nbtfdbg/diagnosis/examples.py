"""Says where a value is in the user's own data: which set, array, row and column."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from nbtfdbg.diagnosis.findings import Finding, grows_by_step
from nbtfdbg.graph.faults import format_position
from nbtfdbg.graph.model_spec import DataField
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.walks import upstream
from nbtfdbg.graph.wording import some_of
from nbtfdbg.replay.causes import data_in
from nbtfdbg.runs.pipelines import NotFollowedError, SearchWork
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.supplies import Supplies
from nbtfdbg.runs.trace import Position

_MOST_LISTED = 20
_TOLD = re.compile(r"The [\d, ]*examples? at fault")


def field_of(run: StoredRun, tensor: Tensor) -> DataField | None:
    model = run.graph.model
    return model.fields.get(run.graph.namesake(tensor)) if model and run.job else None


def data_name(run: StoredRun, tensor: Tensor) -> str:
    """As in "validation targets" or "training input `age`". Else it is the tensor's name."""
    if (field := field_of(run, tensor)) is None:
        return tensor.name
    if not field.keys:
        return f"{run.phase} {field.role}"
    keys = (f"`{key}`" if isinstance(key, str) else str(key) for key in field.keys)
    return f"{run.phase} {field.role.removesuffix('s')} {'/'.join(keys)}"


def the_data(run: StoredRun, tensor: Tensor) -> str:
    """Its `data_name`, as a sentence takes it."""
    return f"the {data_name(run, tensor)}" if field_of(run, tensor) else tensor.name


def data_place(run: StoredRun, tensor: Tensor, position: Position) -> str:
    """As in "row 417, column `tenure`". A row that cannot be told is given within its batch."""
    field, data = field_of(run, tensor), run.job and run.job.data
    row, column = f"row {position[0]}", position[1] if len(position) == 2 else None
    if field is not None:
        examples = examples_of(run, position[:1], tensor.op)
        row = f"row {examples[0]}" if examples else f"{row} of this batch"
    if len(position) > 2:
        return f"{row}, at {format_position(position if field is None else position[1:])}"
    if name := data and field and data.column(field, column or 0):
        return f"{row}, column `{name}`"
    is_vector = column is None or (field is not None and _fed(run, tensor).shape[1] == 1)
    return row if is_vector else f"{row}, column {column}"


def examples_of(run: StoredRun, rows: Sequence[int], op: Operation) -> tuple[int, ...]:
    """The positions of some of the rows at an op in the user's data, with any that equal them."""
    data = run.job and run.job.data
    found = data.examples_in(run.batch()) if data and rows and run.has_values else None
    rows = [row + _rows_before(run, op) for row in rows] if found else ()
    return tuple(sorted({n for row in rows if found and row < len(found) for n in found[row]}))


def _fed(run: StoredRun, tensor: Tensor) -> np.ndarray:
    return run.fed_values()[run.own_tensor(tensor)]


def _rows_before(run: StoredRun, op: Operation) -> int:
    """Those of the run's earlier batches than the one that the op works on."""
    fields = run.graph.model.fields if run.graph.model else {}
    if len(set(fields.values())) == len(fields):
        return 0
    behind = upstream([op])
    own = next((each for each in fields if each.op in behind), None)
    if own is None:
        return 0
    alike = [each for each in fields if fields[each] == fields[own]]
    return sum(len(_fed(run, each)) for each in alike[: alike.index(own)])


def fed_arrays(run: StoredRun) -> dict[str, np.ndarray]:
    """A step's data by name, whether it was fed or drawn. In Keras, only the batch."""
    data = data_in(run.trace())
    batch = [each for each in data if field_of(run, each.tensor)]
    return {value.name: value.array for value in reversed(batch or data)}


def with_examples(finding: Finding, supplies: Supplies) -> Finding:
    """Bad data is listed whole, since the rest would be the next fault. That of a pipeline is
    listed by whoever follows it back."""
    run, data = finding.run, finding.run.job and finding.run.job.data
    is_fed = finding.op_type == "Placeholder"
    field = field_of(run, run.resolve(finding.op)) if is_fed else None
    op = run.graph.get_operation_by_name(finding.op) if finding.rows else None
    examples = () if op is None else examples_of(run, finding.rows, op)
    if data and examples and field is not None:
        examples = tuple(sorted({*examples, *data.nonfinite_examples(run.batch(), field)}))
    elif not (examples or (supplies.candidates(run) and not is_fed)) or _is_the_models(finding):
        return finding
    if examples:
        return told_examples(finding, examples, f"the {run.phase} data")
    work, feeds = SearchWork(), list(fed_arrays(run).values())
    for supply in supplies.candidates(run):
        with contextlib.suppress(NotFollowedError):
            if found := supply.pipeline.examples(feeds, finding.rows, work):
                return told_examples(finding, tuple(found), "the pipeline's source")
    return finding


def told_examples(
    finding: Finding, examples: tuple[int, ...], among: str, is_whole: bool = True
) -> Finding:
    """The sentence on them takes the place of an earlier one."""
    rows = some_of(list(map(str, examples)), _MOST_LISTED)
    told = f"The example at fault is row {rows}"
    if len(examples) > 1:
        told = f"The {len(examples):,} examples at fault are rows {rows}"
    more = "" if is_whole else " Not all of it was searched, so there may be more."
    is_said = is_whole and len(examples) == 1 and re.search(f"row {rows}[,.]", finding.message)
    details = () if is_said else (f"{told} of {among}, counted from 0.{more}",)
    others = (each for each in finding.details if not _TOLD.match(each))
    return dataclasses.replace(finding, examples=examples, details=(*details, *others))


def _is_the_models(finding: Finding) -> bool:
    """No example is at fault if training has diverged, or if the whole batch goes wrong."""
    if not finding.rows or grows_by_step(finding.growth):
        return True
    sizes = {len(array) for array in fed_arrays(finding.run).values() if array.ndim}
    return len(finding.rows) > 1 and finding.rows[-1] + 1 == len(finding.rows) in sizes
