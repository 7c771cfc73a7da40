"""The table of rules for silent faults, and what a rule answers."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from nbtfdbg.diagnosis.findings import LOUD_KINDS, RISK, Trial

if TYPE_CHECKING:
    from nbtfdbg.advice.edits.intents import Intent
    from nbtfdbg.diagnosis.training.evidence import Evidence
    from nbtfdbg.diagnosis.training.programs import Inference
    from nbtfdbg.experiments.trials.changes import Change
    from nbtfdbg.graph.fixes import Fix
    from nbtfdbg.graph.operation import Operation
    from nbtfdbg.graph.source import SourceLine
    from nbtfdbg.runs.run import StoredRun
    from nbtfdbg.runs.spans import ReplayedRun

# A user's rule yields plain tuples, and may give the op as a tensor or a name.
Check: TypeAlias = "Callable[[Evidence], Iterable[tuple[object, ...]] | None]"


class Rank(enum.IntEnum):
    """The order of findings. Within a rank, it is the order in which rules were defined."""

    MISTAKE = enum.auto()  # the program does not say what was meant
    SETTING = enum.auto()  # a scale or a rate, which brings on symptoms
    SYMPTOM = enum.auto()
    LAST_RESORT = enum.auto()  # any other finding would explain it, so it is told only alone
    UNEXPLAINED = enum.auto()  # it names no cause, so it stands only if every trial fails


class Remedy(NamedTuple):
    """A change to try. If it works, `intents` are its edit, and `fix` is advised.

    It is judged in the training's own graph, or that of a `judge`. It is compared with training
    again unchanged, or with the model as the run that it is `against` left it.
    """

    change: Change
    intents: Sequence[Intent] = ()
    fix: Fix | None = None
    judge: Inference | None = None
    against: ReplayedRun | None = None
    steps: int | None = None  # if not as many as the program took
    follows: Change | None = None  # in a search, it is tried only if that is the best so far


class Diagnostic(NamedTuple):
    """What a rule saw. Unless it `is_sure`, it becomes a note, or a finding if one of its
    `remedies` works. One that `is_guess` has no evidence but a poor model, and is never a note.

    `run` is where it first held, and `stack` the lines to blame if they are not those of `op`.
    `blind_spot` is a caveat on what its trials cannot see, for when they do not bear it out.
    """

    op: Operation
    message: str
    fix: Fix | str  # text comes from users' rules
    is_sure: bool = True
    run: StoredRun | None = None
    remedies: Sequence[Remedy] = ()
    is_guess: bool = False
    stack: tuple[SourceLine, ...] = ()
    trial: Trial | None = None  # one that took no training
    blind_spot: str = ""


class Rule(NamedTuple):
    rank: Rank
    check: Check
    needs_trend: bool


RULES: dict[str, Rule] = {}


def rule(kind: str, rank: Rank, needs_trend: bool = False) -> Callable[[Check], Check]:
    """A rule that needs a trend skips short loops. Only a mistake can be told without one."""

    def register(check: Check) -> Check:
        # A user's rule of this kind may have come before this module was imported.
        RULES.setdefault(kind, Rule(rank, check, needs_trend or rank is not Rank.MISTAKE))
        return check

    return register


def silent_rule(kind: str) -> Callable[[Check], Check]:
    """Decorates a function that looks for one kind of silent fault, in every later verdict.

    It is given the evidence on a training loop (`graph`, `steps`, `values(tensor)`, `losses`) and
    yields `(op, message, fix)` for each fault. A rule replaces any earlier one of the same kind.
    """
    if not isinstance(kind, str) or not kind.isidentifier() or kind in (*LOUD_KINDS, RISK):
        raise ValueError(
            f'A rule needs a kind of its own, as in @silent_rule("huge_logits"), not {kind!r:.80}.'
        )

    def register(check: Check) -> Check:
        RULES[kind] = Rule(Rank.MISTAKE, check, needs_trend=False)
        return check

    return register
