"""What `%tfwatch` does once its options are read.

A recording is always open. A cell that leaves it empty costs next to nothing, since it then stays
open for the next. Any other ends it, and gets a verdict of its own.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from typing import NamedTuple

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.display import display

from nbtfdbg.api.recording import Recording
from nbtfdbg.diagnosis.report import Effort
from nbtfdbg.magics.awaiting import cause_of
from nbtfdbg.magics.progress import Progress, progress_for
from nbtfdbg.magics.settings import Settings
from nbtfdbg.runs.handles import held
from nbtfdbg.runs.memory import DEFAULT_BUDGET
from nbtfdbg.runtime.guard import guard, warn
from nbtfdbg.views.live import bundle_of
from nbtfdbg.views.notebook import Output

# Of the budget: for the running cell, and as much for earlier ones that had findings. The rest is
# for recordings that were let go, which only a full collection frees.
_SHARE = 0.45
_HOW_TO_GET_IT = "%tfwatch found this. For its Recording, run: rec = %tfwatch last"


class _Open(NamedTuple):
    recording: Recording
    progress: Progress
    block: contextlib.ExitStack


class CellWatcher:
    """`kept` are the recordings with findings, oldest first."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.kept: list[Recording] = []
        self._shell = shell
        self._settings: Settings | None = None
        self._budget = DEFAULT_BUDGET
        self._open: _Open | None = None
        self._depth = 0  # of cells; `%%capture` and the like run one inside another
        self._pauses = 0
        self._garbage = 0  # bytes

    @property
    def is_on(self) -> bool:
        return self._settings is not None

    def turn_on(self, settings: Settings) -> None:
        self.turn_off()
        self._settings, self._depth = settings, 1
        self._budget = DEFAULT_BUDGET if settings.memory is None else settings.memory
        self._shell.events.register("pre_run_cell", self._before_cell)
        self._shell.events.register("post_run_cell", self._after_cell)
        self._begin()

    def turn_off(self) -> None:
        if self.is_on:
            self._settings = None
            self._shell.events.unregister("pre_run_cell", self._before_cell)
            self._shell.events.unregister("post_run_cell", self._after_cell)
            self._end(None)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For `%%tfrun`, which records and shows a card itself."""
        self._pauses += 1
        try:
            self._end(None)
            yield
        finally:
            self._pauses -= 1
            self._begin()

    def _before_cell(self, info: ExecutionInfo) -> None:
        self._depth += 1
        if self._depth == 1:
            self._begin()  # if an interrupt kept the last cell from doing so
            if self._open is not None:
                self._open.progress.restart()

    def _after_cell(self, result: ExecutionResult | None) -> None:
        self._depth = max(self._depth - 1, 0)  # a blank cell has an end and no beginning
        if not self._depth and self._has_seen_something():
            try:
                self._end(result.error_in_exec if result else None)
            finally:
                self._begin()

    def _has_seen_something(self) -> bool:
        if self._open is None:
            return False
        store = held(self._open.recording).store
        with guard("The last runs were not checked", store.admit):
            store.finalize()
        return bool(store.runs or store.blind_spots)

    def _begin(self) -> None:
        if self._settings is None or self._open is not None or self._pauses:
            return
        if self._garbage > (1 - 2 * _SHARE) * self._budget:
            self._garbage = 0
            gc.collect()
        with contextlib.ExitStack() as block:
            budget = int(_SHARE * self._budget)
            recording = block.enter_context(self._settings.record(budget))
            progress = progress_for(self._shell, held(recording))
            block.enter_context(progress.watching_for_a_fault())
            self._open = _Open(recording, progress, block.pop_all())

    def _end(self, error: BaseException | None) -> None:
        if self._open is None:
            return
        (recording, _, block), self._open = self._open, None
        with block:
            if error is not None:
                held(recording).store.note_stop(cause_of(error))
        if recording.runs:
            self._garbage += _size_of(recording)
            with guard("The verdict could not be shown", warn):
                self._judge(recording)

    def _judge(self, recording: Recording) -> None:
        analysis, below = held(recording), Output()
        try:
            # A loud finding is shown before the check for silent faults, which takes longer.
            if analysis.with_effort(Effort.LOUD, lambda: analysis.findings) or analysis.findings:
                self._keep(recording)
                below.show_whole(analysis)
        except KeyboardInterrupt:
            if analysis.with_effort(Effort.STATISTICS, lambda: analysis.findings):
                self._keep(recording)
                below.show_at_once(analysis)

    def _keep(self, recording: Recording) -> None:
        if recording in self.kept:
            return
        for earlier in self.kept:
            held(earlier).store.memory.traced = None  # which no budget counts
        self.kept.append(recording)
        self._garbage -= _size_of(recording)
        while len(self.kept) > 1 and sum(map(_size_of, self.kept)) > _SHARE * self._budget:
            oldest = self.kept.pop(0)
            self._garbage += _size_of(oldest)
            if (widget := held(oldest).widget) is not None:
                widget.close()  # its static card shows again
        display(bundle_of(_HOW_TO_GET_IT), raw=True)


def _size_of(recording: Recording) -> int:
    memory = held(recording).store.memory
    return memory.value_bytes + memory.statistics_bytes + memory.graph_bytes
