"""What `%tftensor` does once its options are read."""

from __future__ import annotations

import re

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from nbtfdbg.api.recording import Recording
from nbtfdbg.magics.words import evaluated
from nbtfdbg.runs.handles import held
from nbtfdbg.views.notebook import show_widget
from nbtfdbg.views.queries.listing import find_value
from nbtfdbg.views.queries.places import place_of_tensor
from nbtfdbg.views.widgets.single import TensorViewer

_BARE_NAME = re.compile(r"[\w./>-]+(:\d+)?")


def show_tensor(
    shell: InteractiveShell,
    expression: str,
    source: str | None,
    step: int | None,
    output: str | None,
) -> None:
    try:
        if source:
            viewer = _recorded(shell, expression.strip(), source, step)
        elif step is not None:
            raise ValueError("--step needs --recording")
        else:
            viewer = TensorViewer(evaluated(shell.user_ns, "%tftensor", expression))
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"%tftensor: {' '.join(str(error.args[0]).split())}") from None
    if output:
        shell.user_ns[output] = viewer
    show_widget(viewer)


def _recorded(shell: InteractiveShell, text: str, source: str, step: int | None) -> TensorViewer:
    recording = evaluated(shell.user_ns, "--recording", source)
    if not isinstance(recording, Recording):
        raise UsageError(f"--recording: {source} is not a Recording")
    try:
        given = evaluated(shell.user_ns, "%tftensor", text)
    except UsageError:
        if not _BARE_NAME.fullmatch(text):
            raise
        given = text  # a name, as the card spells it
    if _BARE_NAME.fullmatch(text) and not (isinstance(given, str) or hasattr(given, "name")):
        given = text  # The variable of that name is its array, or something else again.
    run, name, *_ = place_of_tensor(held(recording), given, step)
    find_value(run, name or "")  # which says why, if the value was not kept
    return TensorViewer(recording, run=run, tensor=name)
