"""Says where a value is in the user's own data: which set, array, row and column."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.graph.faults import format_position
from nbtfdbg.graph.model_spec import DataField
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.wording import some_of
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Position

_MOST_LISTED = 20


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


def data_place(run: StoredRun, tensor: Tensor, position: Position) -> str:
    """As in "row 417, column `tenure`". A row that cannot be told is given within its batch."""
    field, data = field_of(run, tensor), run.job and run.job.data
    row, column = f"row {position[0]}", position[1] if len(position) == 2 else None
    if field is not None:
        examples = examples_of(run, position[:1])
        row = f"row {examples[0]}" if examples else f"{row} of this batch"
    if len(position) > 2:
        return f"{row}, at {format_position(position if field is None else position[1:])}"
    if name := data and field and data.column(field, column or 0):
        return f"{row}, column `{name}`"
    is_vector = column is None or (field is not None and run.batch()[field].shape[1] == 1)
    return row if is_vector else f"{row}, column {column}"


def examples_of(run: StoredRun, rows: Sequence[int]) -> tuple[int, ...]:
    """The positions of some rows of a batch in the user's data, with any that are equal to them."""
    data = run.job and run.job.data
    found = data.examples_in(run.batch()) if data and rows and run.has_values else None
    return tuple(sorted({n for row in rows if found and row < len(found) for n in found[row]}))


def with_examples(finding: Finding) -> Finding:
    """Bad data is listed whole, since the rest would be the next fault."""
    run, data = finding.run, finding.run.job and finding.run.job.data
    examples = examples_of(run, finding.rows)
    field = field_of(run, run.resolve(finding.op)) if finding.op_type == "Placeholder" else None
    if not (data and examples) or (field is None and _is_the_models(finding)):
        return finding
    if field is not None:
        examples = tuple(sorted({*examples, *data.nonfinite_examples(run.batch(), field)}))
    rows = some_of(list(map(str, examples)), _MOST_LISTED)
    told = f"The example at fault is row {rows}"
    if len(examples) > 1:
        told = f"The {len(examples):,} examples at fault are rows {rows}"
    is_said = len(examples) == 1 and f"row {rows}" in finding.message
    details = () if is_said else (f"{told} of the {run.phase} data, counted from 0.",)
    return dataclasses.replace(finding, examples=examples, details=(*details, *finding.details))


def _is_the_models(finding: Finding) -> bool:
    """No example is at fault if training has diverged, or if the whole batch goes wrong."""
    size = max(map(len, finding.run.batch().values()))
    return 1 < len(finding.rows) == size or bool(finding.growth and finding.growth.over == "step")
