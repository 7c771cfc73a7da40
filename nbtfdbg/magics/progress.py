"""Says what a long cell is doing: how training goes, or that kernels are being compiled."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from IPython.core.interactiveshell import InteractiveShell
from IPython.display import DisplayHandle

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.engines.keras.training import is_drawing_progress
from nbtfdbg.graph.interrupts import despite_interrupts
from nbtfdbg.graph.wording import counted
from nbtfdbg.kernels.compiler import compile_listeners
from nbtfdbg.runs.lookouts import Results
from nbtfdbg.runtime.guard import guard, warn
from nbtfdbg.views.live import Live, Reading, bundle_of

_COMPILING = "Compiling kernels for this machine. They are cached, so this happens only once…"


def progress_for(shell: InteractiveShell, recording: Analysis) -> Progress:
    return (NotebookProgress if hasattr(shell, "kernel") else Progress)(recording)


class Progress:
    """For a terminal: a line now and then, since the cell's prints would tear one that moves."""

    patience = 5.0  # seconds before the first report
    interval = 0.5  # between two looks
    line_interval = 15.0

    def __init__(self, recording: Analysis) -> None:
        self._store = recording.store
        self._live = Live(recording)
        self._compiled = 0
        self._is_quiet = False
        self._told_fault = ""
        self.restart()

    def restart(self) -> None:
        self._started = time.monotonic()
        self._due = self._line_due = self._started + self.patience

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._open()
        self._store.lookouts.append(self._after_step)
        try:
            compile_listeners.append(self._on_compile)
            yield
        finally:
            try:
                self._stop_watching()
            finally:  # Ctrl-C may have cut that short.
                despite_interrupts(self._stop_watching)
            self._close()

    def _stop_watching(self) -> None:
        if self._on_compile in compile_listeners:
            compile_listeners.remove(self._on_compile)

    @contextlib.contextmanager
    def watching_for_a_fault(self) -> Iterator[None]:
        """Shows nothing until there is one."""
        self._is_quiet = True
        self._store.lookouts.append(self._after_step)
        try:
            yield
        finally:
            self._close()

    def _on_compile(self, kernel: str) -> None:
        self._compiled += 1
        self._show_compiling()

    def _after_step(self, results: Results) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = float("inf")  # for good, if this fails
            with guard("Progress cannot be shown", warn):
                values = results()
                if not self._is_quiet or self._live.fault(values):
                    self._report(self._live.reading(values, now - self._started))
                self._due = now + self.interval

    def _report(self, reading: Reading) -> None:
        """Keras's bar has the steps and the loss itself, and leaves its line unfinished."""
        if reading.fault != self._told_fault:
            self._told_fault = reading.fault
            self._print_below_bar(reading.fault)
        elif (now := time.monotonic()) >= self._line_due and not is_drawing_progress():
            self._line_due = now + self.line_interval
            self._print(reading.text)

    def _show_compiling(self) -> None:
        if self._compiled == 1:
            self._print_below_bar(_COMPILING)

    def _print_below_bar(self, text: str) -> None:
        self._print(f"\n{text}" if is_drawing_progress() else text)

    def _print(self, text: str) -> None:
        sys.stdout.flush()
        print(text, file=sys.stderr, flush=True)

    def _open(self) -> None:
        pass

    def _close(self) -> None:
        pass


class NotebookProgress(Progress):
    """One display that is updated in place. It ends empty, unless it has compiling to report."""

    patience = 2.0

    _line: DisplayHandle | None = None

    def _open(self) -> None:
        """It takes its place before the cell prints. Later it would cut a progress bar in two."""
        self._show("")

    def _report(self, reading: Reading) -> None:
        self._display(bundle_of(*reading))

    def _show_compiling(self) -> None:
        self._show(f"{_COMPILING} {self._compiled}" if self._compiled > 1 else _COMPILING)

    def _show(self, text: str) -> None:
        self._display(bundle_of(text) if text else {"text/plain": ""})

    def _display(self, bundle: dict[str, str]) -> None:
        if self._line is None:
            self._line = DisplayHandle()
            self._line.display(bundle, raw=True)
        else:
            self._line.update(bundle, raw=True)

    def _close(self) -> None:
        if self._compiled:
            kernels = counted(self._compiled, "kernel")
            self._show(f"Compiling {kernels} slowed this run. The next will use the cache.")
        elif self._line is not None:
            self._show("")
