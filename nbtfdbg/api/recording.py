"""`record()`, and the `Recording` that it gives."""

from __future__ import annotations

import contextlib
import numbers
import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from nbtfdbg.api.display import mimebundle, views
from nbtfdbg.api.handles import Finding, Run, handle_of, with_handle
from nbtfdbg.api.stand_in import real_frameworks
from nbtfdbg.api.stopping import Stopper
from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.ignoring import Ignored
from nbtfdbg.diagnosis.layers.history import LayerHistory, histories
from nbtfdbg.diagnosis.report import Effort
from nbtfdbg.diagnosis.verdict import Verdict
from nbtfdbg.graph.wording import counted
from nbtfdbg.runs.handles import Handle
from nbtfdbg.runs.memory import DEFAULT_BUDGET
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.engines import Watch, engines
from nbtfdbg.runtime.guard import guard

if TYPE_CHECKING:
    from nbtfdbg.views.widgets.debugger import Debugger

_MOST_SHOWN = 100
_MOST_TRIALS = 1000


class _Runs(Sequence[Run]):
    """Reads like a list, which grows with the recording."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        store.catch_up()

    @property
    def _runs(self) -> Sequence[StoredRun]:
        self._store.publish_backlog()
        return self._store.runs

    def __len__(self) -> int:
        return len(self._runs)

    def __iter__(self) -> Iterator[Run]:
        return map(handle_of, self._runs)

    @overload
    def __getitem__(self, position: int) -> Run: ...

    @overload
    def __getitem__(self, position: slice) -> list[Run]: ...

    def __getitem__(self, position: Any) -> Any:
        found = self._runs[position]
        return list(map(handle_of, found)) if isinstance(found, list) else handle_of(found)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | _Runs):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.is_, self, other))

    def __repr__(self) -> str:
        more = f" and {len(self) - _MOST_SHOWN:,} more" if len(self) > _MOST_SHOWN else ""
        return f"{self[:_MOST_SHOWN]}{more}"


class Recording(Handle[Analysis]):
    """What `record()` gives. It can be used while it grows, and after its sessions are closed."""

    @property
    def runs(self) -> Sequence[Run]:
        """One for each call, in order."""
        return _Runs(self._held.store)

    @property
    def status(self) -> str:
        """The card's badge, such as "HEALTHY" or "FAILED"."""
        return self._held.report().status.value

    @property
    def findings(self) -> list[Finding]:
        """What to act on, most important first. Empty for a healthy program."""
        return list(map(with_handle, self._held.findings))

    @property
    def notes(self) -> list[Finding]:
        """Harmless oddities, such as a -Inf mask, and suspicions that the run does not bear out."""
        return list(map(with_handle, self._held.report().notes))

    @property
    def risks(self) -> list[Finding]:
        """Ops that have made no NaN or Inf yet and can, likeliest first. They change no `status`.

        Each has a `witness`: a `what_if` run in which it does. The first use searches for them.
        """
        return list(map(with_handle, self._held.risks))

    @property
    def caveats(self) -> list[str]:
        """What could not be checked or kept, in sentences."""
        return self._held.report().caveats

    @property
    def layers(self) -> dict[str, LayerHistory]:
        """The history of each Keras layer, or TF1 name scope, over the training steps.

        The first use replays a sample of the steps, with all of those that led up to a fault.
        """
        return histories(self._held.surveys.loops())

    @property
    def widget(self) -> Debugger:
        """The `widgets.Debugger` that was last displayed for this recording, or else a new one."""
        return views().widget_of(self._held)

    def save(self, path: str | os.PathLike[str], *, whole_sources: bool = False) -> None:
        """Writes one file for `nbtfdbg.open`. An earlier file stays until the new one is whole.

        Of the program it holds only the statements that made ops, unless `whole_sources` is set.
        """
        from nbtfdbg.storage.writing import save  # which is slow to import

        save(self._held, Path(path).expanduser(), whole_sources)

    def restore(self, target: object, run: SupportsIndex | None = None) -> Run:
        """Puts the state that `run` began with into `target`, and gives that run.

        `target` is a Keras model, whose optimizer goes with it, a session, or a list of variables,
        models and optimizers. By default the state is the last sound one before the first fault:
        if training diverged, that is from before it began to. After an error, nothing has changed.
        """
        from nbtfdbg.api.restoring import restore

        return handle_of(restore(self._held, target, run))

    def assert_healthy(self, *, risks: bool = False) -> None:
        """Raises `AssertionError` with the verdict if there is a finding, or nothing was checked.

        With `risks`, it also does if there is a risk. What went unchecked is told in a warning.
        """
        __tracebackhide__ = True  # pytest then points at the caller
        report = self._held.with_risks() if risks else self._held.report()
        has_stopped = report.stop and report.stop.program == "script"
        if report.findings or has_stopped:
            raise AssertionError(str(self))
        if risks and report.risks:
            raise AssertionError(views().risks_as_text(self._held))
        if not report.has_checked_values:
            reason = "Nothing was checked: no recorded run computed a tensor."
            raise AssertionError(" ".join([reason, *report.caveats]))
        for sentence in *report.unchecked, *(report.unsought if risks else ()):
            warnings.warn(sentence, RuntimeWarning, stacklevel=2)

    def __str__(self) -> str:
        return views().as_text(self._held)

    def __repr__(self) -> str:
        # Debuggers and test runners call this unasked, so it must not train.
        report = self._held.with_effort(Effort.FULL, self._held.report)
        found = counted(len(report.findings), "finding")
        so_far = " so far" if report.is_preliminary else ""
        return f"<Recording of {len(self.runs)} runs, with {found}{so_far}>"

    def _ipython_display_(self) -> None:
        views().show(self._held)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return mimebundle(self._held)


def new_store(memory_budget: int) -> RunStore:
    if not isinstance(memory_budget, numbers.Real) or not 0 <= memory_budget < 2**63:
        raise ValueError(f"memory_budget must be a number of bytes, not {memory_budget!r}.")
    return RunStore(int(memory_budget))


@contextlib.contextmanager
def record(
    *,
    memory_budget: int = DEFAULT_BUDGET,
    ignore: str | Iterable[str] = (),
    stop_on_fault: bool = False,
    trials: float = 1,
) -> Iterator[Recording]:
    """Gives a `Recording` of every run made inside the block, on any session and thread.

    Past `memory_budget` bytes, old runs lose their values and keep their statistics.
    The first faulty run is never dropped. `ignore` lists kinds of finding, ops and name scopes
    that the verdict should leave out.

    With `stop_on_fault`, training ends soon after a NaN or Inf that is a finding: Keras's `fit`
    returns, as on early stopping, and any other loop gets a `FaultError`.

    `trials` multiplies the work that the verdict may spend on training again to try its fixes.
    With 0 it tries none.
    """
    if not isinstance(trials, numbers.Real) or not 0 <= trials <= _MOST_TRIALS:
        raise ValueError(f"trials must be a number from 0 to {_MOST_TRIALS}, not {trials!r}.")
    store = new_store(memory_budget)
    verdict = Verdict(store, Ignored(ignore), float(trials))
    recording = Recording(Analysis(store, verdict))
    if stop_on_fault:
        store.lookouts.append(Stopper(store, verdict))
    watches = [engine.recording(store) for engine in engines()]
    try:
        for watch in watches:
            with guard("Some runs could not be watched", store.admit), real_frameworks():
                watch.start()
        yield recording
    except (Exception, KeyboardInterrupt) as error:
        store.note_stop(error, "block")
        raise
    finally:
        try:
            # While the engines are still watched, so that the variables are as runs left them.
            with guard("The last runs were not checked", store.admit), store.lock:
                store.finalize()
                store.make_room()
        finally:
            # Not `despite_interrupts`: one that came as that was called would leave us watching.
            interrupt, is_stopped = None, False
            while not is_stopped:
                try:
                    _stop(watches, store)
                    is_stopped = True
                except KeyboardInterrupt as raised:
                    interrupt = raised
            if interrupt is not None:
                raise interrupt


def _stop(watches: Sequence[Watch], store: RunStore) -> None:
    store.lookouts.clear()
    for watch in watches:
        with guard("An engine was not put back as it was", store.admit):
            watch.stop()
