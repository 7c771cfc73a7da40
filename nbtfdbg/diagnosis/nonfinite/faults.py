"""Replays the runs that screening picked, and decides which of their faults are news."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from nbtfdbg.diagnosis.examples import field_of, with_examples
from nbtfdbg.diagnosis.findings import Finding, grows_by_step, has_huge_input
from nbtfdbg.diagnosis.nonfinite import accounts, coarse, errors, harmless
from nbtfdbg.diagnosis.nonfinite.before_feed import followed
from nbtfdbg.diagnosis.nonfinite.confirming import confirmed
from nbtfdbg.diagnosis.nonfinite.handovers import Returned, element_like, with_use
from nbtfdbg.diagnosis.nonfinite.origins import Path, Search, Start
from nbtfdbg.diagnosis.nonfinite.swallowed import FUSED, how_it_was_lost, was_fused_away
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.state.variables import DECLARATION_TYPES
from nbtfdbg.replay.causes import TracedElement, element_at
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.jobs import PREDICTION, VALIDATION
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import Screen, Sink, Suspect, is_failure
from nbtfdbg.runs.supplies import Supplies
from nbtfdbg.runs.trace import Trace, has_nonfinite
from nbtfdbg.runtime.guard import guard

_MOST_CONFIRMED = 3  # each costs a few replays
_MOST_ALIKE = 32  # sinks that are followed back, of the hundreds that one NaN may spoil
_NEARLY_INFINITE = 1e30
_FOUND_BAD = (Start.VARIABLE, Start.ASSIGNED)


class LoudFaults:
    """The NaNs, Infs and errors in the first `examined` suspects. Each method that learns more
    gives a new object, so an interrupt leaves this one as it was.

    `runs` are the recording's. `unchecked` has sentences on those that could not be examined.
    """

    def __init__(
        self, runs: Sequence[StoredRun], supplies: Supplies, is_ignored: Callable[[Finding], bool]
    ) -> None:
        self.examined = 0
        self.findings: list[Finding] = []
        self.unchecked: list[str] = []
        self.blamed: set[Operation] = set()
        self.on_purpose: dict[Operation, Finding] = {}
        self._runs, self._supplies, self._is_ignored = runs, supplies, is_ignored
        self._screen = Screen()
        self._reported: set[tuple[object, bool]] = set()  # an ignored one must hide no other
        self._returned: tuple[Returned, ...] = ()
        self._variables: dict[object, Start] = {}  # what each bad one counts as from now on

    @property
    def heeded(self) -> list[Finding]:
        """Only these may stand for a later fault, or an ignored one would hide it."""
        return [each for each in self.findings if not self._is_ignored(each)]

    def with_next(self, screen: Screen, may_replay: bool = True) -> LoudFaults:
        suspect = screen.suspects[self.examined]
        return self._copy(self.examined + 1).examine(suspect, screen, may_replay)

    def with_failed_replay(self, run: StoredRun, screen: Screen) -> LoudFaults:
        return self._copy(self.examined).examine(Suspect(run, []), screen, may_replay=True)

    def _copy(self, examined: int) -> LoudFaults:
        other = copy.copy(self)
        names = ("findings", "unchecked", "blamed", "on_purpose", "_reported", "_variables")
        vars(other).update({name: vars(self)[name].copy() for name in names}, examined=examined)
        return other

    def examine(self, suspect: Suspect, screen: Screen, may_replay: bool) -> LoudFaults:
        """Changes this object, so it is for a new copy. If a replay fails, statistics must do."""
        run, self._screen = suspect.run, screen
        if run.series.is_large and self._began_spoiled(suspect):
            spoiled = (sink.holder for sink in suspect.sinks if isinstance(sink.holder, Operation))
            self._variables |= dict.fromkeys(map(run.identity, spoiled), Start.KNOWN_FAULT)
            return self
        for replays in dict.fromkeys([may_replay, False]):
            with guard(f"Run {run.index} could not be examined", self.unchecked.append):
                self._examine(suspect, self._trace_of(suspect) if replays else Trace())
                break
        self.findings.sort(key=lambda finding: finding.run.index)
        return self

    def _began_spoiled(self, suspect: Suspect) -> bool:
        """With most variables bad from a fault that is told, the rest are bound to follow."""
        used = [self._variables.get(each) for each in suspect.run.variables_used()]
        has_other_signs = suspect.feeds or suspect.run.error or suspect.seen is not None
        return not has_other_signs and 2 * used.count(Start.KNOWN_FAULT) > len(used)

    def _trace_of(self, suspect: Suspect) -> Trace:
        run = suspect.run
        try:
            trace = run.trace()
        except NotKeptError as error:
            self.unchecked.append(f"Run {run.index} could not be examined. {error}")
            return Trace()
        # A replay may well pass on a NaN that the program lost.
        if trace.doubt and not (suspect.feeds or was_fused_away(run, trace)):
            self.unchecked.append(f"The account of run {run.index} may be wrong: {trace.doubt}.")
        return trace

    def _examine(self, suspect: Suspect, trace: Trace) -> None:
        run = suspect.run
        search = Search(trace, functools.partial(self._start_of, run))
        if error := (run.error if is_failure(run.error) else trace.error):
            element = errors.offending_element(run, trace)
            path = search.path_to(element) if element and element.badness else None
            cause = accounts.describe(run, trace, path, is_refused=True) if path else None
            finding = errors.describe(run, trace, element, cause)
            self._report((type(error), run.series.program, finding.op), finding, trace)
            if path and cause and path.start is not Start.KNOWN_FAULT:
                self._report(_dedup_key(cause), cause, trace)
        for feed in filter(None, map(trace.feeds.get, suspect.feeds)):
            if how := how_it_was_lost(run, trace, feed):
                first = element_at(feed, np.isnan(feed.array).argmax())
                finding = accounts.swallowed(run, trace, first, how)
                self.blamed.add(feed.tensor.op)
                self._report(_dedup_key(finding), finding)
        if suspect.seen is not None and (path := self._path_to_like(run, trace, suspect.seen)):
            self._judge(run, trace, path)
        spoiled: dict[Operation, Start] = {}
        untraced = []  # told last, since another sink may lead to their cause
        harmed = Counter[float]()  # sinks, by the earliest event that they may owe it to
        for sink in suspect.sinks:
            if element := _first_bad_element(trace, sink):
                bound, is_harmless = search.bound(element.value), False
                if not sink.is_nan or harmed[bound] < _MOST_ALIKE:
                    is_harmless = self._follow(suspect, trace, search.path_to(element), sink)
                    harmed[bound] += not is_harmless
            elif not (is_harmless := self._was_infinite_already(run, trace, sink)):
                untraced.append(sink)
            if isinstance(sink.holder, Operation) and spoiled.get(sink.holder) is None:
                spoiled[sink.holder] = Start.ON_PURPOSE if is_harmless else Start.KNOWN_FAULT
        for sink in untraced:
            self._report_untraced(run, trace, sink)
        self._variables.update((run.identity(op), start) for op, start in spoiled.items())

    def _follow(self, suspect: Suspect, trace: Trace, path: Path, sink: Sink) -> bool:
        """Judges a path, from where it began if that was in an earlier call."""
        run, first = suspect.run, path.elements()[0]
        if path.start is Start.FEED and (maker := suspect.makers.get(first.value.tensor)):
            earlier = self._trace_of(Suspect(maker, []))
            origin = self._path_to_like(maker, earlier, first.value.array)
            if origin is not None and origin.start is not Start.ON_PURPOSE:
                self._judge(maker, earlier, origin)
                self._tell_use(origin.elements()[0].op.name, run, first, sink, is_sure=True)
                return False
        if path.start is Start.FEED and not field_of(run, first.value.tensor):
            for returned in (each for each in self._returned if each.may_be(first)):
                self._tell_use(returned.op, run, first, sink, is_sure=False)
                return False
        is_harmless = self._judge(run, trace, path)
        is_returned = isinstance(sink.holder, Tensor) and run.series.function and not run.job
        is_told = any(each.run is run and each.op == first.op.name for each in self.findings)
        if is_returned and is_told and path.start is Start.OP:
            last = path.element
            self._returned += (Returned(first.op.name, last.badness, last.value.array.shape),)
        return is_harmless

    def _path_to_like(self, run: StoredRun, trace: Trace, array: np.ndarray) -> Path | None:
        element = element_like(trace, array)
        search = Search(trace, functools.partial(self._start_of, run))
        return search.path_to(element) if element else None

    def _tell_use(
        self, op: str, run: StoredRun, fed: TracedElement, sink: Sink, is_sure: bool
    ) -> None:
        self.findings = [
            with_use(each, run, fed, sink, is_sure) if each.op == op else each
            for each in self.findings
        ]

    def _judge(self, run: StoredRun, trace: Trace, path: Path) -> bool:
        """Reports a path if it is news, and tells whether it is harmless."""
        if path.start is Start.KNOWN_FAULT:
            return False
        elements = path.elements()
        # A function's graph lacks the initialisers that would tell whether an Inf is meant.
        began_infinite = path.start in _FOUND_BAD and elements[0].badness == "Inf"
        may_be_meant = began_infinite and run.series.function is not None
        culprit = accounts.culprit_of(path.start, elements)
        if culprit is None or (may_be_meant and harmless.is_only_kept(elements)):
            source = elements[0].value.tensor.op
            self.on_purpose.setdefault(source, harmless.on_purpose_note(run, elements))
            return True
        op = culprit.op.original  # an op shares its fault with its gradient
        if op not in self.blamed and (finding := accounts.describe(run, trace, path)):
            self.blamed.add(op)
            if not self._is_aftermath(finding):
                self._report(_dedup_key(finding), finding, trace)
        return False

    def _is_aftermath(self, finding: Finding) -> bool:
        """Max pooling turns NaN into the lowest float, which overflows again further on. And
        weights that have diverged overflow in validation too, even while they are finite."""
        run = finding.run
        if has_huge_input(finding) and run.phase in (VALIDATION, PREDICTION):
            diverged = (each.run for each in self.heeded if grows_by_step(each.growth))
            if any(set(x.variables_used()) & set(run.variables_used()) for x in diverged):
                return True
        is_told = any(each.run.series.program is run.series.program for each in self.heeded)
        return is_told and has_huge_input(finding, _NEARLY_INFINITE)

    def _report(self, key: object, finding: Finding, trace: Trace | None = None) -> None:
        """With the `trace` that it was found in, a finding is put to the test."""
        if self._is_first(key, finding):
            if trace is not None and trace.drift:
                told = f"The numbers here may not be the program's: {trace.drift}."
                finding = dataclasses.replace(finding, details=(*finding.details, told))
            if trace is not None and was_fused_away(finding.run, trace):
                finding = dataclasses.replace(finding, details=(*finding.details, FUSED))
            if trace is not None and len(self.findings) < _MOST_CONFIRMED:
                with guard("A finding could not be put to the test", self.unchecked.append):
                    finding = confirmed(finding, trace)
            with guard("The examples at fault were not found", self.unchecked.append):
                finding = with_examples(finding, self._supplies)
            cause = None
            with guard("Bad data was not followed back", self.unchecked.append):
                finding, cause = followed(finding, self._supplies)
            if cause is None or self._is_first(cause, finding):
                self.findings.append(finding)

    def _is_first(self, key: object, finding: Finding) -> bool:
        entry = key, self._is_ignored(finding)
        is_first = entry not in self._reported
        self._reported.add(entry)
        return is_first

    def _report_untraced(self, run: StoredRun, trace: Trace, sink: Sink) -> None:
        if trace.is_partial:
            if finding := coarse.describe(run, sink, Fix("dump_whole_tensors")):
                self._report(_dedup_key(finding), finding)
        elif not self.heeded:
            remedy = Fix("allow_replay") if run.has_values else Fix("larger_budget")
            finding = coarse.describe(run, sink, remedy)
            # Where only some tensors have statistics, only a feed is sure to be the first.
            if finding is None or (run.has_partial_statistics and finding.op_type != "Placeholder"):
                finding = accounts.untraced(run, trace, sink)
            self._report(run, finding)

    def _was_infinite_already(self, run: StoredRun, trace: Trace, sink: Sink) -> bool:
        """For a variable that a replay, which stopped early, did not get to."""
        if sink.is_nan or not isinstance(sink.holder, Operation):
            return False
        is_initial = run.series.function is not None or harmless.starts_infinite(sink.holder)
        return is_initial and has_nonfinite(trace.unreached.get(sink.holder))

    def _start_of(self, run: StoredRun, element: TracedElement) -> Start:
        value, is_infinite = element.value, element.badness == "Inf"
        if value.event is not None:
            is_written = is_infinite and value.event.op.type == "Const"
            return Start.ON_PURPOSE if is_written else Start.OP
        if value.variable is None:
            is_mask = is_infinite and harmless.was_harmlessly_fed(value.tensor, run, self._screen)
            return Start.ON_PURPOSE if is_mask else Start.FEED
        identity = run.identity(value.variable)
        known = self._variables.get(identity)
        if known is Start.KNOWN_FAULT or (known and is_infinite):
            return known
        if is_infinite and not run.series.function and harmless.starts_infinite(value.variable):
            return Start.ON_PURPOSE
        earlier = itertools.islice(self._runs, run.index if run.has_every_tensor else 0)
        was_used = any(identity in each.variables_used() for each in earlier)
        return Start.ASSIGNED if was_used or run.was_assigned(value.variable) else Start.VARIABLE


def _dedup_key(finding: Finding) -> object:
    """What is equal in findings that one change would cure. Only the first of them is reported."""
    run = finding.run
    if finding.kind == "nonfinite_at_start" or finding.op_type in DECLARATION_TYPES:
        return finding.kind
    if grows_by_step(finding.growth):
        return run.series.runs  # once training diverges, one op after another overflows
    op = run.graph.get_operation_by_name(finding.op).original
    is_data = finding.op_type == "Placeholder"
    if is_data and run.job and run.job.data:  # training and validation may share the arrays
        return run.job.data, op.name
    if is_data:
        return run.series.program, op.name
    # A function's line may be called from several places, and its graphs come and go.
    is_of_line = run.series.function is not None and op.stack
    return (op.stack[0] if is_of_line else (run.graph, op.stack)), op.type, finding.fix


def _first_bad_element(trace: Trace, sink: Sink) -> TracedElement | None:
    if isinstance(sink.holder, Operation):
        value = trace.variables.get(sink.holder)
    else:
        value = next(reversed(trace.values.get(sink.holder, {}).values()), None)
    if value is None or not value.has_nonfinite:
        return None
    is_bad = np.isnan(value.array) if sink.is_nan else np.isinf(value.array)
    if trace.drift and not is_bad.any():  # an overflow may have gone a little more or less far
        is_bad = ~np.isfinite(value.array)
    return element_at(value, is_bad.argmax()) if is_bad.any() else None
