"""Says what a long cell is doing: how many runs are done, or that kernels are being compiled."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator, Sized
from html import escape

from IPython.display import DisplayHandle

from nbtfdbg.graph.interrupts import despite_interrupts
from nbtfdbg.kernels.compiler import compile_listeners
from nbtfdbg.runtime.observer import Observer, watchers
from nbtfdbg.views.card import counted

_COMPILING = "Compiling kernels for this machine. They are cached, so this happens only once…"
_BYSTANDER = Observer()


class Progress:
    """For a terminal: a line now and then, since the cell's prints would tear one that moves."""

    patience = 5.0  # seconds before the first report on runs
    interval = 15.0

    def __init__(self, runs: Sized) -> None:
        self._runs = runs
        self._compiled = 0
        self._started = time.monotonic()
        self._due = self._started + self.patience

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        compile_listeners.append(self._on_compile)
        watchers.append(self._on_run)
        try:
            yield
        finally:
            try:
                self._stop_watching()
            finally:  # Ctrl-C may have cut that short.
                despite_interrupts(self._stop_watching)
            self._close()

    def _stop_watching(self) -> None:
        if self._on_run in watchers:
            watchers.remove(self._on_run)
        if self._on_compile in compile_listeners:
            compile_listeners.remove(self._on_compile)

    def _on_compile(self, kernel: str) -> None:
        self._compiled += 1
        self._due = time.monotonic() + self.patience
        self._show_compiling()

    def _on_run(self) -> Observer:
        if (now := time.monotonic()) >= self._due:
            self._due = now + self.interval
            self._show(
                f"Recorded {counted(len(self._runs), 'run')} in {now - self._started:.0f} s…"
            )
        return _BYSTANDER

    def _show_compiling(self) -> None:
        if self._compiled == 1:
            self._show(_COMPILING)

    def _show(self, text: str) -> None:
        sys.stdout.flush()
        print(text, file=sys.stderr, flush=True)

    def _close(self) -> None:
        pass


class NotebookProgress(Progress):
    """One line that is updated in place. It ends empty, unless it has compiling to report."""

    patience = 2.0
    interval = 0.5

    _line: DisplayHandle | None = None

    def _show_compiling(self) -> None:
        if self._compiled == 1 and self._line is not None:
            # A new line, for the front ends that show no updates.
            self._show("")
            self._line = None
        self._show(f"{_COMPILING} {self._compiled}" if self._compiled > 1 else _COMPILING)

    def _show(self, text: str) -> None:
        html = f'<div style="font-size:12px;opacity:0.72">{escape(text)}</div>'
        bundle = {"text/plain": text, "text/html": html} if text else {"text/plain": ""}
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
