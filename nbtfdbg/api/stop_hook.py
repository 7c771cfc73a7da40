"""The hook that ends training at the first real fault, and keeps the verdict."""

from __future__ import annotations

from collections.abc import Iterable

from nbtfdbg.api.handles import Finding, with_handle
from nbtfdbg.api.recording import Recording, new_store
from nbtfdbg.api.stopping import new_faults
from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.ignoring import Ignored
from nbtfdbg.diagnosis.verdict import Verdict
from nbtfdbg.engines.embedded.recorder import Recorder
from nbtfdbg.hooks.hook import Hook, SessionRunArgs, SessionRunContext, SessionRunValues
from nbtfdbg.hooks.stoppers import NanLossDuringTrainingError
from nbtfdbg.runs.memory import DEFAULT_BUDGET
from nbtfdbg.runtime.engines import let_watchers_in
from nbtfdbg.runtime.options import observed
from nbtfdbg.tf import logging


class StopOnFaultHook(Hook):
    """Records its session's runs, and asks to stop once a NaN or Inf reaches a fetch or variable.

    A harmless one, such as a mask, stops nothing. With `fail_on_fault` it raises instead, before
    any hook can save the spoiled variables. The keywords are those of `record`.
    """

    priority = 2000

    def __init__(
        self,
        fail_on_fault: bool = False,
        *,
        memory_budget: int = DEFAULT_BUDGET,
        ignore: str | Iterable[str] = (),
    ) -> None:
        self._recorder = Recorder(store := new_store(memory_budget))
        self._verdict = Verdict(store, Ignored(ignore))
        self._fail_on_fault = fail_on_fault
        self._judged = 0  # runs
        self.recording = Recording(Analysis(store, self._verdict))

    @property
    def finding(self) -> Finding | None:
        """The first fault, which may be an error that a run raised."""
        with self._recorder.store.lock:
            return next(map(with_handle, self._verdict.loud_findings()), None)

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        let_watchers_in(run_context.session)
        return SessionRunArgs(None, options=observed(None, self._recorder.observer))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        with (store := self._recorder.store).lock:
            news = new_faults(self._verdict, self._judged)
            self._judged = store.screened().count
        if news and self._fail_on_fault:
            raise NanLossDuringTrainingError(str(news[0]))
        if news:
            run_context.request_stop()
            logging.warning("Stopping. %s", news[0])
