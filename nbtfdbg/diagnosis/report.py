"""The finished verdict on a recording, which the card, the JSON and the saved file all read."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Protocol

from nbtfdbg.diagnosis.findings import LOUD_KINDS, Finding
from nbtfdbg.runs.store import Stop


class Status(enum.Enum):
    FAILED = "FAILED"
    SILENT = "SILENT FAULT"
    HEALTHY = "HEALTHY"
    PARTIAL = "PARTLY CHECKED"
    INTERRUPTED = "INTERRUPTED"
    STOPPED = "STOPPED"
    EMPTY = "NO RUNS"


class Effort(enum.IntEnum):
    """How far a verdict goes. What was worked out before is used in any case."""

    STATISTICS = 0  # no replay
    LOUD = 1  # NaN, Inf and errors are diagnosed
    FULL = 2  # and silent faults
    TRIALS = 3  # and their fixes are tried


@dataclass(frozen=True)
class Report:
    """Of the caveats, `unchecked` are on what the verdict does not cover, and `remarks` the rest.

    `scope` tells how far silent faults were looked for. `has_checked_values` is false if no run
    that was checked computed anything.
    """

    runs: int
    checked_runs: int
    has_checked_values: bool
    findings: tuple[Finding, ...]
    notes: tuple[Finding, ...]
    unchecked: tuple[str, ...]
    remarks: tuple[str, ...]
    scope: str
    stop: Stop | None = None
    is_preliminary: bool = False  # more effort may find more
    risks: tuple[Finding, ...] = ()  # once they are sought
    unsought: tuple[str, ...] = ()  # the remarks on what that search left out

    @property
    def caveats(self) -> list[str]:
        return [*self.unchecked, *self.remarks]

    @property
    def shows_risks(self) -> bool:
        """Whether a card has them. What has gone wrong matters more than what may."""
        return self.has_checked_values and self.status is not Status.FAILED

    @property
    def status(self) -> Status:
        if self.findings:
            return Status.FAILED if self.findings[0].kind in LOUD_KINDS else Status.SILENT
        if self.stop is not None:
            is_interrupt = isinstance(self.stop.error, KeyboardInterrupt)
            return Status.INTERRUPTED if is_interrupt else Status.STOPPED
        if not self.runs:
            return Status.EMPTY
        is_whole = self.checked_runs == self.runs and not (self.unchecked or self.is_preliminary)
        return Status.HEALTHY if is_whole and self.has_checked_values else Status.PARTIAL


class Reporter(Protocol):
    def report(self, effort: Effort) -> Report: ...

    def seek_risks(self) -> None:
        """Later reports have them. They change no status, so no effort includes this."""
