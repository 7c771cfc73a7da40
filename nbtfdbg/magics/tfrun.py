"""What `%%tfrun` does once its options are read."""

from __future__ import annotations

import contextlib

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from nbtfdbg import as_tensorflow
from nbtfdbg.api.recording import Recording
from nbtfdbg.graph.graph import reset_default_graph
from nbtfdbg.magics.awaiting import cause_of
from nbtfdbg.magics.body import Body
from nbtfdbg.magics.progress import progress_for
from nbtfdbg.magics.settings import Settings
from nbtfdbg.runs.handles import held
from nbtfdbg.runs.memory import DEFAULT_BUDGET
from nbtfdbg.runtime.guard import guard, warn
from nbtfdbg.views.notebook import Output, prepare, show


async def run_recorded(
    shell: InteractiveShell,
    body: Body,
    output: str | None,
    is_fresh: bool,
    is_embedded: bool,
    settings: Settings,
    trace_mode: str | None,
    dump: tuple[str, str | None, int | None, bool] | None,
) -> None:
    is_notebook, below = hasattr(shell, "kernel"), Output()
    with guard("The widget could not be prepared", warn):
        prepare()
    # Progress outlasts the recording, since diagnosis may compile.
    with contextlib.ExitStack() as progress, contextlib.ExitStack() as options:
        if trace_mode is not None:
            from nbtfdbg.magics.trace_option import showing_trace

            options.enter_context(showing_trace(trace_mode, is_notebook, below))
        if dump is not None:
            from nbtfdbg.magics.dumps import dumping_to

            options.enter_context(dumping_to(*dump))
        if is_fresh:
            try:
                reset_default_graph()
            except AssertionError as refusal:
                raise UsageError(f"--fresh: {refusal}") from None
        budget = DEFAULT_BUDGET if settings.memory is None else settings.memory
        recording = None
        try:
            try:
                with settings.record(budget) as recording:
                    with guard("Progress cannot be shown", warn):
                        progress.enter_context(progress_for(shell, held(recording)).watching())
                    with as_tensorflow() if is_embedded else contextlib.nullcontext():
                        error = await body.run()
                    if error is not None:
                        held(recording).store.note_stop(cause_of(error))
            finally:
                if output and recording is not None:
                    shell.user_ns[output] = recording
            with guard("The trace or dump could not be shown", warn):
                options.close()  # what they display goes above the verdict
            with guard("The verdict could not be shown", warn):
                below.show_whole(held(recording))
        except KeyboardInterrupt as interrupt:
            if recording is not None:
                try:
                    below.show_at_once(held(recording))
                finally:  # after a second Ctrl-C too, but a third ends it
                    below.show_at_once(held(recording))
            error = body.interrupted(interrupt)
    if error is not None:
        body.fail(error)


def show_recording(shell: InteractiveShell, recording: Recording, output: str | None) -> None:
    if output:
        shell.user_ns[output] = recording
    show(held(recording))
