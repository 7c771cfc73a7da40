"""`%%tfrun --trace MODE`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from IPython.core.error import UsageError
from IPython.display import display

from nbtfdbg.tensor_tracer.tracer import TensorTracer
from nbtfdbg.views.traces import trace_bundle


@contextlib.contextmanager
def showing_trace(mode: str, is_notebook: bool) -> Iterator[None]:
    """Traces the runs in the block, and displays the trace when it ends."""
    try:
        tracer = TensorTracer(trace_mode=mode)
    except ValueError as error:
        raise UsageError(f"--trace: {error}") from None
    with tracer.collect() as traces:
        yield
    display(trace_bundle(traces, mode, is_notebook), raw=True)
