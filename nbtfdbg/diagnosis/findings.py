"""What a diagnosis tells the user."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from nbtfdbg.advice.edits.edit import Edit
from nbtfdbg.graph.faults import format_number, format_position
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.runs.handles import held
from nbtfdbg.runs.jobs import TRAINING

if TYPE_CHECKING:
    from nbtfdbg.diagnosis.risks.witness import Witness
    from nbtfdbg.runs.run import StoredRun

RISK = "risk"
# Every other kind is the name of a rule for silent faults.
LOUD_KINDS = ("nonfinite", "nonfinite_at_start", "error", "harmless_nonfinite")


class ElementValue(NamedTuple):
    """One element of a tensor."""

    tensor: str
    position: tuple[int, ...]
    value: float

    def __str__(self) -> str:
        return f"{self.tensor}{format_position(self.position)} = {format_number(self.value)}"


class Link(NamedTuple):
    """One op on the way from a fault's inputs to the fetch or variable that it reached.

    `role` is "input" before the op at fault, "origin" for that op, and "carrier" after it.
    `summary` is a few words on the tensor: "3 zeros", "3 -Inf".
    """

    op: str
    op_type: str
    tensor: str
    role: str
    summary: str


class Growth(NamedTuple):
    """The largest magnitude in a tensor, on the steps or loop iterations before an overflow."""

    tensor: str
    over: str  # "step" or "iteration"
    positions: tuple[int, ...]
    magnitudes: tuple[float, ...]


def has_huge_input(finding: Finding, least: float = 1e10) -> bool:
    """By default, one that only training which has diverged would give."""
    return any(least < abs(each.value) < math.inf for each in finding.inputs)


def grows_by_step(growth: Growth | None) -> bool:
    """As when training diverges, and not within one step's loop."""
    return growth is not None and growth.over == "step"


class Trial(NamedTuple):
    """Training again from the kept state, with and without a change such as "With a sigmoid".

    `before` and `after` are the task's errors without it and with it, by `measure`: "error" is the
    share of wrong answers, "unexplained variance" a share too, "relative error" the mean over
    several outputs of each one's error over a constant's, and "loss" the objective itself.
    One that is not finite means that training diverged. The curves have those errors at `at_steps`.
    """

    change: str
    steps: int
    before: float
    after: float
    measure: str = "error"
    at_steps: tuple[int, ...] = ()
    curve_before: tuple[float, ...] = ()
    curve_after: tuple[float, ...] = ()

    def __str__(self) -> str:
        before, after = (format_error(each, self.measure) for each in (self.before, self.after))
        took = f" in {self.steps:,} steps" if self.steps else ""
        if not math.isfinite(self.after):
            return f"{self.change}, training diverged."
        if not math.isfinite(self.before):
            return f"{self.change}, training stayed finite, and the {self.measure} was {after}" + (
                f" after {self.steps:,} steps."
            )
        verb = "fell" if self.after < self.before else "went"
        return f"{self.change}, the {self.measure} {verb} from {before} to {after}{took}."


def format_error(error: float, measure: str) -> str:
    if measure == "loss" or error >= 100:
        return format_number(error)
    return f"{error:.1%}" if 0 < error < 0.01 else f"{error:,.0%}"


@dataclass(frozen=True)
class Finding:
    """One thing that went wrong, or in `Recording.notes` an oddity or a mere suspicion.
    In `Recording.risks` it has not happened yet.

    `elements` lists the first few of the `count` bad elements that `op` made, and `inputs` the
    elements that it made the first of them from. For an op of a gradient, `source` is the line of
    `forward_op`. `callers` are the user's frames above `source`, and `details` further sentences.
    """

    kind: str
    run: StoredRun
    op: str
    op_type: str
    source: SourceLine | None
    message: str
    fix: str
    iteration: tuple[int, ...] = ()
    forward_op: str | None = None
    callers: tuple[SourceLine, ...] = field(default=(), repr=False)
    count: int = 0
    elements: tuple[ElementValue, ...] = field(default=(), repr=False)
    inputs: tuple[ElementValue, ...] = field(default=(), repr=False)
    chain: tuple[Link, ...] = field(default=(), repr=False)
    growth: Growth | None = field(default=None, repr=False)
    details: tuple[str, ...] = field(default=(), repr=False)
    rows: tuple[int, ...] = field(default=(), repr=False)  # of the batch, where they can be told
    examples: tuple[int, ...] = field(default=(), repr=False)  # in the user's own arrays
    layer: str | None = None
    replica: str | None = None
    # Whether a replay without the blamed values was free of the fault. None if none was made.
    is_confirmed: bool | None = None
    confirmation: str | None = field(default=None, repr=False)  # that replay, in a sentence
    trial: Trial | None = field(default=None, repr=False)
    edit: Edit | None = field(default=None, repr=False)  # only ever the change that was tried
    # Of a risk, the what-if in which it comes true. `elements`, `inputs` and `chain` are of that.
    witness: Witness | None = field(default=None, repr=False, compare=False)
    # If `op` is a map function's, the same of the call that showed it. It is not saved.
    _aside: Finding | None = field(default=None, repr=False, compare=False)

    @property
    def step(self) -> int:
        return self.run.step

    @property
    def phase(self) -> str | None:
        """In Keras, "training", "validation" or "prediction"."""
        return self.run.phase

    @property
    def epoch(self) -> int | None:
        """In Keras's `fit`, from 0."""
        return (held(self.run).position or {}).get("epoch")

    @property
    def batch(self) -> int | None:
        """In Keras, the batch's number within its epoch, from 0."""
        return (held(self.run).position or {}).get("batch")

    def __str__(self) -> str:
        line = f" ({self.source})" if self.source else ""
        return f"Step {self.step}{whereabouts(self)}{line}: {self.message} {self.fix}".strip()


def as_traced(finding: Finding) -> Finding:
    """The one whose run has its op."""
    return finding._aside or finding  # noqa: SLF001


def whereabouts(finding: Finding) -> str:
    """What a step's number does not say, to follow it."""
    known = {
        "in": None if finding.phase == TRAINING else finding.phase,
        "epoch": finding.epoch,
        "batch": finding.batch,
        "in layer": finding.layer,
        "on": finding.replica,
    }
    return "".join(f", {word} {value}" for word, value in known.items() if value is not None)
