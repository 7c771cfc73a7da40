"""`open`: a `Recording` from whatever is at a path."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from nbtfdbg.api.recording import Recording
from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.storage.dumps.function_dumps import open_debug_events
from nbtfdbg.storage.dumps.session_dumps import open_session_dump
from nbtfdbg.storage.reading import open_saved

# Each reader looks at the content, and gives None if it is not of its kind.
_READERS: dict[str, Callable[[Path], Analysis | None]] = {
    "a file from Recording.save": open_saved,
    "a tfdbg session root or run folder": open_session_dump,
    "TensorFlow 2's tfdbg_events files": open_debug_events,
}


def open(path: str | os.PathLike[str]) -> Recording:
    """Opens a saved recording, or a dump, whose values are read when they are asked for."""
    location = Path(path).expanduser().absolute()
    if not location.exists():
        raise FileNotFoundError(f"Cannot open {location}: there is no such file or folder.")
    for read in _READERS.values():
        if (recording := read(location)) is not None:
            return Recording(recording)
    raise ValueError(f"Cannot open {location}: expected {', or '.join(_READERS)}.")
