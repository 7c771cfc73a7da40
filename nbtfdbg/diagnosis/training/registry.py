"""The table of rules for silent faults, and what a rule answers."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from nbtfdbg.diagnosis.findings import LOUD_KINDS

if TYPE_CHECKING:
    from nbtfdbg.diagnosis.training.evidence import Evidence
    from nbtfdbg.graph.fixes import Fix
    from nbtfdbg.graph.operation import Operation
    from nbtfdbg.runs.run import StoredRun

# A user's rule yields plain tuples, and may give the op as a tensor or a name.
Check: TypeAlias = "Callable[[Evidence], Iterable[tuple[object, ...]] | None]"


class Rank(enum.IntEnum):
    """The order of findings. Within a rank, it is the order in which rules were defined."""

    MISTAKE = enum.auto()  # the program does not say what was meant
    SETTING = enum.auto()  # a scale or a rate, which brings on symptoms
    SYMPTOM = enum.auto()
    LAST_RESORT = enum.auto()  # any other finding would explain it, so it is told only alone


class Diagnostic(NamedTuple):
    """What a rule saw. Unless it `is_sure`, it becomes a note. `run` is where it first held."""

    op: Operation
    message: str
    fix: Fix | str  # text comes from users' rules
    is_sure: bool = True
    run: StoredRun | None = None


class Rule(NamedTuple):
    rank: Rank
    check: Check
    needs_trend: bool


RULES: dict[str, Rule] = {}


def rule(kind: str, rank: Rank, needs_trend: bool = False) -> Callable[[Check], Check]:
    """A rule that needs a trend skips short loops. Only a mistake can be told without one."""

    def register(check: Check) -> Check:
        RULES[kind] = Rule(rank, check, needs_trend or rank is not Rank.MISTAKE)
        return check

    return register


def silent_rule(kind: str) -> Callable[[Check], Check]:
    """Decorates a function that looks for one kind of silent fault, in every later verdict.

    It is given the evidence on a training loop (`graph`, `steps`, `values(tensor)`, `losses`) and
    yields `(op, message, fix)` for each fault. A rule replaces any earlier one of the same kind.
    """
    if not isinstance(kind, str) or not kind.isidentifier() or kind in LOUD_KINDS:
        raise ValueError(
            f'A rule needs a kind of its own, as in @silent_rule("huge_logits"), not {kind!r:.80}.'
        )
    return rule(kind, Rank.MISTAKE)
