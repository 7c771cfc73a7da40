"""What a run adds to a box: a few words, and a colour that says the same."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from nbtfdbg.diagnosis.findings import LOUD_KINDS, Finding
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.graph.wording import nonfinite_counts, significant
from nbtfdbg.kernels.statistics import stats_from_row
from nbtfdbg.runtime.profile import Profile
from nbtfdbg.views.graphs.scene import MARK_COLUMNS, Box
from nbtfdbg.views.queries.listing import Measured, bad_count, rows_of


class Mark(NamedTuple):
    """`state` is origin, silent (a silent fault's origin), bad, idle or empty.

    `share` is of the costliest box's time or memory.
    """

    text: str = ""
    state: str = ""
    share: float = 0.0


def shapes_in(measured: Mapping[str, Measured]) -> Callable[[Tensor], Shape]:
    return lambda tensor: measured[tensor.name].shape if tensor.name in measured else tensor.dims


def bad_tensors(measured: dict[str, Measured]) -> set[str]:
    return {name for name, count in zip(measured, bad_count(rows_of(measured))) if count}


def health_marks(
    boxes: Sequence[Box], measured: Mapping[str, Measured], findings: Sequence[Finding]
) -> list[Mark]:
    """`findings` are those of the measured run."""

    def mark(box: Box) -> Mark:
        names = {op.name for op in box.ops}
        is_loud = [finding.kind in LOUD_KINDS for finding in findings if finding.op in names]
        health = _health(box, measured, any(is_loud))
        is_finite = health.state not in ("origin", "bad")
        return health._replace(state="silent") if is_loud and is_finite else health

    return [*map(mark, boxes)]


def _health(box: Box, measured: Mapping[str, Measured], is_origin: bool) -> Mark:
    known = [measured[t.name] for op in box.ops for t in op.outputs if t.name in measured]
    bad = [each for each in known if bad_count(each.row)]
    state = "origin" if is_origin else "bad" if bad else ""
    if bad and len(box.ops) == 1:
        stats = stats_from_row(bad[0].row)
        kinds = "NaN or Inf" if stats.nan else "Inf"
        counts = nonfinite_counts(stats), f"{bad_count(bad[0].row):,.0f} {kinds}", kinds
        return Mark(_short(*(f"✕ {text}" for text in counts)), state)
    if bad:
        return Mark(_short(f"✕ {len({each.tensor.op for each in bad}):,} bad", "✕ bad"), state)
    if is_origin:
        return Mark("✕ at fault", state)
    if not known:
        return Mark("no value", "idle") if any(op.outputs for op in box.ops) else Mark()
    output = None if box.output is None else measured.get(box.output.name)
    stats = stats_from_row((output or known[0]).row)
    if (len(box.ops) > 1 and output is None) or not stats.min <= stats.max:
        return Mark()
    return Mark(_range_text(stats.min + 0.0, stats.max + 0.0))  # not -0


def _range_text(low: float, high: float) -> str:
    """With three digits in every box, so that one can be read against the next, or with as many
    as tell the two ends apart."""
    if low == high:
        return _compact(low, 4)
    digits = next(n for n in range(3, 18) if _compact(low, n) != _compact(high, n))
    ends = [[_compact(end, n) for end in (low, high)] for n in (digits, 2)]
    texts = [joint.join(pair) for pair in ends if pair[0] != pair[1] for joint in (" to ", "…")]
    return _short(*texts, f"about {_compact(low, 3)}")


def _compact(number: float, digits: int) -> str:
    if number.is_integer() and abs(number) < 1e7:
        return str(int(number))
    rounded = significant(number, digits)
    if 1 <= abs(rounded) < 10 ** max(digits, 5) and rounded.is_integer():
        return str(int(rounded))
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{number:.{digits}g}")


def _short(*texts: str) -> str:
    return next(text for text in texts if len(text) <= MARK_COLUMNS)


def cost_marks(boxes: Sequence[Box], profile: Profile, is_time: bool) -> list[Mark]:
    costs: dict[str, float] = {
        op.name: cost.seconds if is_time else cost.nbytes for op, cost in profile.by_op().items()
    }

    def total(ops: Sequence[Operation]) -> float | None:
        found = [costs[op.name] for op in ops if op.name in costs]
        return sum(found) if found else None

    totals = [None if box.kind == "frame" else total(box.ops) for box in boxes]
    most = max(filter(None, totals), default=1)
    return [
        (Mark() if box.kind == "input" else Mark("not run", "idle"))
        if amount is None
        else Mark(_seconds(amount) if is_time else _bytes(amount), share=amount / most)
        for box, amount in zip(boxes, totals)
    ]


def _seconds(seconds: float) -> str:
    return _scaled(seconds * 1e6, 1000, ["µs", "ms", "s"])


def _bytes(count: float) -> str:
    return _scaled(count, 1024, ["B", "KiB", "MiB", "GiB"])


def _scaled(amount: float, base: int, units: list[str]) -> str:
    while amount >= 999.5 and len(units) > 1:
        amount, units = amount / base, units[1:]
    return f"{amount:.3g} {units[0]}"
