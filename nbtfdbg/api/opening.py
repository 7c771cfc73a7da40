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
_READERS: dict[str, Callable[[Path, int | None], Analysis | None]] = {
    "a file from Recording.save": lambda path, _: open_saved(path),
    "a tfdbg session root or run folder": open_session_dump,
    "TensorFlow 2's tfdbg_events files": open_debug_events,
}
LATEST = -1


def open(path: str | os.PathLike[str], *, dump: int | None = None) -> Recording:
    """Opens a saved recording, or a dump, whose values are read when they are asked for.

    Where several programs wrote to one folder, `dump` chooses one: 0 the first, and -1 the latest.
    Without it, the recording has them all.
    """
    location = Path(path).expanduser().absolute()
    if not location.exists():
        raise FileNotFoundError(f"Cannot open {location}: there is no such file or folder.")
    if (recording := recording_at(location, dump)) is None:
        raise ValueError(f"Cannot open {location}: expected {', or '.join(_READERS)}.")
    return recording


def recording_at(path: str | os.PathLike[str], dump: int | None = LATEST) -> Recording | None:
    """None if something else is there."""
    location = Path(path).expanduser().absolute()
    found = (read(location, dump) for read in _READERS.values() if location.exists())
    return next((Recording(each) for each in found if each is not None), None)
