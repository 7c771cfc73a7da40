"""Notes where datasets and trainable variables are made, and where NumPy makes NaN or Inf.

People prepare their data in one cell and train in another, so these patches are on with those of
`keras/origins.py`. Nothing here imports NumPy or TensorFlow.
"""

from __future__ import annotations

import inspect
import re
import sys
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from types import ModuleType
from typing import Any

from nbtfdbg.engines.imports import patch_when_imported
from nbtfdbg.engines.patches import Patches
from nbtfdbg.graph.libraries import Owner, is_users, owner_of
from nbtfdbg.graph.source import SourceLine, user_stack
from nbtfdbg.runs.data_notes import Note, NumpyWarning

_OF_NUMPY = re.compile(r"(invalid value|divide by zero|overflow) encountered in [\w ]+")
_MOST_NOTES = 64
AUTOGRAPH_FILE = "__autograph_generated_file"

# The latest, for a recording that begins later. One that is on has a function among `listeners`.
recent: deque[Note] = deque(maxlen=_MOST_NOTES)
listeners: dict[object, Callable[[Note], None]] = {}
_stacks = weakref.WeakKeyDictionary[object, tuple[SourceLine, ...]]()
_variable_stacks: dict[int, tuple[SourceLine, ...]] = {}  # by the identity of the handle


class _ThisThread(threading.local):
    heard: list[NumpyWarning] | None = None  # within a pipeline's call of a Python function


this_thread = _ThisThread()


def add(note: Note) -> None:
    recent.append(note)
    for listener in list(listeners.values()):
        listener(note)


def made_at(dataset: object) -> tuple[SourceLine, ...]:
    return _stacks.get(dataset, ())


def variable_made_at(handle_id: int) -> tuple[SourceLine, ...]:
    return _variable_stacks.get(handle_id, ())


def is_written_by_user(filename: str) -> bool:
    """What AutoGraph makes of a function has lines that the user never saw."""
    return is_users(filename) and AUTOGRAPH_FILE not in filename


def install(patches: Patches) -> None:
    # Python calls this for each warning that has passed the user's filters, whoever shows it.
    patches.observe(warnings, "_showwarnmsg", before=_note_warning)
    patch_when_imported(patches, {"tensorflow": _install_in_tensorflow})
    patches.on_undo(recent.clear)


def _install_in_tensorflow(patches: Patches, tensorflow: ModuleType) -> None:
    patches.observe(tensorflow.data.Dataset, "__init__", after=_note_dataset)
    variables = sys.modules["tensorflow.python.ops.resource_variable_ops"]
    patches.observe(variables.ResourceVariable, "__init__", after=_note_variable)


def _note_variable(variable: Any, /, *_: object, **__: object) -> None:
    if variable.trainable:
        _variable_stacks[key := id(variable.handle)] = user_stack()
        weakref.finalize(variable, _variable_stacks.pop, key, None)


def _note_dataset(dataset: object, /, *_: object, **__: object) -> None:
    _stacks[dataset] = user_stack()


def _note_warning(warning: warnings.WarningMessage) -> None:
    is_numpys = warning.category is RuntimeWarning and _OF_NUMPY.fullmatch(str(warning.message))
    if is_numpys and _is_the_users_doing(warning.filename):
        note = NumpyWarning(str(warning.message), user_stack())
        if this_thread.heard is not None:
            this_thread.heard.append(note)
        said = (each for each in list(recent) if isinstance(each, NumpyWarning))
        if all((each.text, each.stack) != (note.text, note.stack) for each in said):
            add(note)


def _is_the_users_doing(filename: str) -> bool:
    """If Keras called NumPy, as `adapt` does, the warning comes of a bad value and made none."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename != filename:
        frame = frame.f_back
    while frame is not None and owner_of(frame.f_code.co_filename) is Owner.LIBRARY:
        frame = frame.f_back
    return frame is not None and is_written_by_user(frame.f_code.co_filename)
