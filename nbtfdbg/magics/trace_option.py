"""`%%tfrun --trace MODE`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from IPython.core.error import UsageError
from IPython.display import display

from nbtfdbg.tensor_tracer.tracer import TensorTracer
from nbtfdbg.views.notebook import Output
from nbtfdbg.views.traces import NOTHING_TRACED, view_of


@contextlib.contextmanager
def showing_trace(mode: str, is_notebook: bool, below: Output) -> Iterator[None]:
    """Traces the runs in the block, and displays the trace when it ends."""
    try:
        tracer = TensorTracer(trace_mode=mode)
    except ValueError as error:
        raise UsageError(f"--trace: {error}") from None
    with tracer.collect() as traces:
        yield
    view = view_of(traces, mode)
    bundle = {"text/plain": view.text() if view else NOTHING_TRACED}
    if view and is_notebook:
        bundle["text/html"], below.traced = view.html(below.mark), view.grid
    display(bundle, raw=True)
