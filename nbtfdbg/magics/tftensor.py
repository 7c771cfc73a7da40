"""What `%tftensor` does once its options are read."""

from __future__ import annotations

from typing import Any

import numpy as np
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from nbtfdbg.api.recording import Recording
from nbtfdbg.graph.wording import nonfinite_counts
from nbtfdbg.kernels.statistics import tensor_stats
from nbtfdbg.runs.handles import held
from nbtfdbg.views.notebook import show_with_text
from nbtfdbg.views.queries.listing import find_value
from nbtfdbg.views.queries.places import place_of_tensor
from nbtfdbg.views.queries.planes import viewable


def show_tensor(
    shell: InteractiveShell,
    expression: str,
    source: str | None,
    step: int | None,
    output: str | None,
) -> None:
    given = shell.ev(expression)
    subject: Any = shell.ev(source) if source else None
    if source and not isinstance(subject, Recording):
        raise UsageError(f"--recording: {source} is not a Recording")
    place: dict[str, Any] = {}
    try:
        if source:
            run, name, *_ = place_of_tensor(held(subject), given, step)
            array, place = find_value(run, name or "").value.array, {"run": run, "tensor": name}
        elif step is not None:
            raise ValueError("--step needs --recording")
        else:
            subject = array = viewable(given)
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"%tftensor: {error.args[0]}") from None

    def viewer() -> Any:
        from nbtfdbg.views.widgets.single import TensorViewer

        widget = TensorViewer(subject, **place)
        if output:
            shell.user_ns[output] = widget
        return widget

    show_with_text(_text(array), viewer)


def _text(array: np.ndarray) -> str:
    bad = nonfinite_counts(tensor_stats(array))
    elements = np.array2string(array, threshold=200, edgeitems=3)[:4000]
    faults = f" with {bad}" if bad else ""
    return f"{array.dtype.name}{list(array.shape)}{faults}\n{elements}"
