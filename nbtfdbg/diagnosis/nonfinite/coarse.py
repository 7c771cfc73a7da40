"""Where a NaN or Inf began, told tensor by tensor for a run that has statistics but no values."""

from __future__ import annotations

from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.wording import finding_at
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.walks import get_backward_walk_ops
from nbtfdbg.graph.wording import nonfinite_counts
from nbtfdbg.kernels.statistics import NAN, stats_from_row
from nbtfdbg.ops.state.variables import DECLARATION_TYPES
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import NONFINITE, Sink

_READS = (*DECLARATION_TYPES, "ReadVariableOp")


def describe(run: StoredRun, sink: Sink, fix: Fix) -> Finding | None:
    """Blames the first bad tensor behind `sink`. None if that is only an infinite constant."""
    holder = sink.holder
    # A variable goes bad in one of its users.
    ends = holder.outputs[0].consumers() if isinstance(holder, Operation) else [holder.op]
    behind = set(get_backward_walk_ops(ends))
    on_purpose: set[Operation] = set()
    for layout, iteration, rows in run.tables:
        for tensor, number in layout.rows.items():
            op, row = tensor.op, rows[number]
            if op not in behind or not row[NONFINITE].any():
                continue
            if not row[NAN] and (op.type == "Const" or any(t.op in on_purpose for t in op.inputs)):
                on_purpose.add(op)
                continue
            counts = nonfinite_counts(stats_from_row(row))
            if not run.counts_are_exact:
                counts = "NaN or Inf"
            message = f"{tensor.name} has {counts}, and no tensor before it has any."
            kind = "nonfinite_at_start" if op.type in _READS else "nonfinite"
            return finding_at(op, kind, run, message, fix, iteration=iteration)
    return None
