"""Makes the `Report` on a store's runs, and keeps what it has worked out for the next one."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Collection, Iterator, Sequence

from nbtfdbg.diagnosis.findings import LOUD_KINDS, RISK, Finding, grows_by_step
from nbtfdbg.diagnosis.ignoring import Ignored
from nbtfdbg.diagnosis.nonfinite import harmless
from nbtfdbg.diagnosis.nonfinite.faults import LoudFaults
from nbtfdbg.diagnosis.report import Effort, Report
from nbtfdbg.diagnosis.risks.search import RiskSearch
from nbtfdbg.diagnosis.training.check import SilentCheck
from nbtfdbg.diagnosis.training.divergence import has_diverged, with_causes
from nbtfdbg.diagnosis.training.registry import RULES
from nbtfdbg.graph.wording import counted, some_of
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import NONFINITE, Screen
from nbtfdbg.runs.store import RunStore, Stop, last_interrupt
from nbtfdbg.runtime.guard import guard

_MOST_ARCHIVED_STEPS = 20_000  # of each series, for the course of its loss
_NOT_YET_TRIED = "Fixes have not been tried yet."
_INDICES_UNCHECKED = "Indices may not have been checked against their range"


class Verdict:
    """Findings in the order of their runs, since a later fault often comes of an earlier one.
    Silent faults come after those.

    Each piece of work is done aside and then kept by one assignment, so an interrupt loses only
    the time. The caller holds the store's lock.
    """

    def __init__(self, store: RunStore, ignored: Ignored, trials: float = 1) -> None:
        self._store = store
        self._ignored = ignored
        self._trials = trials  # times the usual work
        self._tried: dict[tuple[StoredRun, str], list[Finding]] = {}  # divergences, by run and op
        self._loud = LoudFaults(store.runs, store.supplies, ignored.covers)
        self._probed: frozenset[StoredRun] = frozenset()
        # With the screen and the rules that it was made for.
        self._silent: tuple[SilentCheck, object] = SilentCheck((), ignored.covers), None
        self._risks: dict[int, RiskSearch] = {}  # by the number of runs that it was made for

    def loud_findings(self) -> list[Finding]:
        """The NaNs, Infs and errors so far. Unlike `report`, it is cheap enough for every step."""
        self._examine(self._screened())
        return self._loud.heeded

    def seek_risks(self) -> None:
        screen = self._screened()
        if screen.count not in self._risks:
            self._examine(screen)
            search = RiskSearch(self._store, self._loud.findings, self._ignored)
            self._risks = {screen.count: search}

    def report(self, effort: Effort) -> Report:
        store, screen = self._store, self._screened()
        basis = screen.count, dict(RULES)
        if effort >= Effort.LOUD:
            self._examine(screen)
        if effort >= Effort.FULL and self._silent[1] != basis:
            self._probe_indices(screen)
            self._silent = self._check_silent(screen), basis
        if effort >= Effort.TRIALS:
            self._try_fixes()
        search = self._risks.get(screen.count)
        risks, unsought = (search.risks, tuple(search.remarks)) if search else ((), ())
        loud, (silent, silent_basis) = self._loud, self._silent
        is_untried = silent.awaits_trials or bool(self._untried())
        awaits_trials = is_untried and bool(self._trials)
        is_preliminary = silent_basis != basis or is_untried
        unchecked = [*store.blind_spots]
        if loud.examined < len(screen.suspects):
            unchecked.append("The diagnosis was interrupted. Display the recording to finish it.")
            while loud.examined < len(screen.suspects):
                loud = loud.with_next(screen, may_replay=False)
        notes = []
        with guard("Harmless NaN and Inf could not be listed", unchecked.append):
            notes = self._harmless(loud, screen)
        unchecked += [*loud.unchecked, *self._gaps(screen), *silent.unchecked]
        cured = (self._tried.get((x.run, x.op), [x]) for x in loud.heeded)
        told = self._heeded([finding for each in cured for finding in each])
        return Report(
            runs=len(store.runs),
            checked_runs=screen.checked,
            has_checked_values=screen.has_checked_values,
            findings=(*told, *_not_yet_told(silent.findings, told)),
            notes=(*silent.notes, *notes),
            unchecked=tuple(dict.fromkeys(unchecked)),
            remarks=(
                *self._on_ignored(loud, silent),
                *([_NOT_YET_TRIED] if awaits_trials else silent.remarks),
                *store.remarks(),
                *unsought,
            ),
            scope="Silent faults are not checked yet." if silent_basis != basis else silent.scope,
            stop=self._stop(),
            is_preliminary=is_preliminary,
            risks=risks,
            unsought=unsought,
        )

    def _screened(self) -> Screen:
        self._store.finalize()
        return self._store.screened()

    def _examine(self, screen: Screen) -> None:
        while self._loud.examined < len(screen.suspects):
            self._loud = self._loud.with_next(screen)
        self._store.supplies.examined = self._loud.examined
        self._store.supplies.release_finished(screen, len(self._store.runs))

    def _probe_indices(self, screen: Screen) -> None:
        """Replays the runs with the furthest indices, and if one fails, finds the first to."""
        for *earlier, last in screen.extremes.records():
            if last not in self._probed:
                with guard(_INDICES_UNCHECKED, self._store.admit):
                    if not last.has_values:
                        self._store.admit(f"{_INDICES_UNCHECKED}: some runs cannot be replayed.")
                    elif self._fails_in_replay(last):
                        first = bisect.bisect_left(earlier, True, key=self._fails_in_replay)
                        self._loud = self._loud.with_failed_replay([*earlier, last][first], screen)
                self._probed |= {last}

    def _fails_in_replay(self, run: StoredRun) -> bool:
        if not run.has_values:
            return False
        trace = run.trace()
        if trace.doubt:
            self._store.admit(f"{_INDICES_UNCHECKED} in run {run.index}: {trace.doubt}.")
        return trace.error is not None

    def _check_silent(self, screen: Screen) -> SilentCheck:
        """Judges each graph by its runs before any NaN or Inf. After one that is ignored, the runs
        that are free of it count too."""
        faults = [each for each in self._loud.findings if each.kind != "error"]
        heeded = self._heeded(faults)
        ends = {each.run.series.program: each.run.index for each in reversed(heeded)}
        loops = {series.runs: None for series in self._store.series.values()}
        runs = [
            run
            for steps in loops
            for run in steps.overview(_MOST_ARCHIVED_STEPS)
            if run.has_every_tensor and run.index < ends.get(run.series.program, screen.count)
        ]
        spoiled = {each.run for each in screen.suspects if any(x.is_nan for x in each.sinks)}
        spoiled.update(each.run for each in faults)
        sinks = {x.holder for each in screen.suspects if each.run in spoiled for x in each.sinks}
        lasting = {x for x in runs if x.is_aftermath or _has_bad_fetch(x, sinks)} - spoiled
        sound = [run for run in runs if not (run in lasting or run in spoiled)]
        sound.sort(key=operator.attrgetter("index"))
        silent = SilentCheck(sound, self._ignored.covers, will_try=bool(self._trials))
        if faults and lasting and not heeded:
            silent.unchecked.append(
                f"An ignored NaN or Inf kept {counted(len(lasting), 'more run')} from the check "
                "for silent faults."
            )
        for run in silent.failed_replays:
            self._loud = self._loud.with_failed_replay(run, screen)
        return silent

    def _untried(self) -> list[Finding]:
        first = self._loud.heeded[:1]
        return [x for x in first if has_diverged(x) and (x.run, x.op) not in self._tried]

    def _try_fixes(self) -> None:
        for finding in self._untried():
            cured = [finding]
            with guard("A fix could not be tried", self._store.admit):
                cured = with_causes(finding, self._trials, self._ignored.covers)
            self._tried[finding.run, finding.op] = cured
        silent, basis = self._silent
        if silent.awaits_trials:
            self._silent = silent.tried(self._trials), basis

    def _harmless(self, loud: LoudFaults, screen: Screen) -> list[Finding]:
        notes = dict(harmless.masked_notes(screen.oddities)) | loud.on_purpose
        return self._heeded([note for op, note in notes.items() if op.original not in loud.blamed])

    def _heeded(self, findings: Sequence[Finding]) -> list[Finding]:
        return [finding for finding in findings if not self._ignored.covers(finding)]

    def _gaps(self, screen: Screen) -> Iterator[str]:
        if screen.count and not screen.has_checked_values and not screen.suspects:
            yield "No run that could be checked computed a tensor."
        if screen.unexamined:
            yield (
                f"The same things went wrong again in {screen.unexamined:,} more runs, which were "
                "not examined."
            )
        if screen.first_interrupted is not None and self._stop() is None:
            yield f"Run {screen.first_interrupted} was interrupted, so not all of it was checked."

    def _on_ignored(self, loud: LoudFaults, silent: SilentCheck) -> Iterator[str]:
        if ignored := [*filter(self._ignored.covers, loud.findings), *silent.ignored]:
            names = some_of(list(dict.fromkeys(f"{each.kind} at {each.op}" for each in ignored)))
            yield f"Findings were ignored: {names}."
        graphs = {series.graph for series in self._store.series.values()}
        yield from self._ignored.caveats({*LOUD_KINDS, *RULES, RISK}, graphs)

    def _stop(self) -> Stop | None:
        return self._store.stop or last_interrupt(self._store.runs)


def _has_bad_fetch(run: StoredRun, among: Collection[object]) -> bool:
    fetches = (each for each in run.series.fetches if each in among) if among else ()
    return any(row[NONFINITE].any() for each in fetches for _, row in run.rows_of(each))


def _not_yet_told(silent: Sequence[Finding], loud: Sequence[Finding]) -> Iterator[Finding]:
    """An overflow that shows its growth has already told that the rate is too high."""
    told = {(f.kind, f.run.series.program) for f in loud}
    diverged = (f for f in loud if grows_by_step(f.growth))
    told.update(("learning_rate_too_high", f.run.series.program) for f in diverged)
    return (each for each in silent if (each.kind, each.run.series.program) not in told)
