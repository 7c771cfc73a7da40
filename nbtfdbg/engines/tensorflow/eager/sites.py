"""Whose op this is: a line of the user's program, or a library's own bookkeeping."""

from __future__ import annotations

import enum
import inspect
import os
import re
from types import CodeType, FrameType

from nbtfdbg.engines.data_notes import AUTOGRAPH_FILE
from nbtfdbg.engines.keras import versions
from nbtfdbg.engines.keras.training import JOB_METHODS, running_job
from nbtfdbg.graph.libraries import PACKAGE, is_users
from nbtfdbg.graph.source import SourceLine

# The code of the user's nearest frame, by its identity, the instruction in it, and how many frames
# lie in between.
Site = tuple[int, int, int]
NO_SITE: Site = 0, 0, 0
_BOOKKEEPING = re.compile(
    r"__init__|__del__|build(_wrapper)?|_?maybe_build|add_(weight|variable)|adapt"
    r"|reset_(metrics|states?)|[gs]et_weights|(load|save)(_weights|_model)?|restore"
)
_ENGINES = os.path.join(PACKAGE, "engines")  # whose patches stand between the program and its ops


class _Owner(enum.Enum):
    USER = enum.auto()
    BOOKKEEPING = enum.auto()
    JOB = enum.auto()  # such as `fit`, which has both steps and bookkeeping
    LAYER = enum.auto()


# With the code itself, so that its identity is not given to another.
_owners: dict[int, tuple[_Owner | None, CodeType]] = {}


def forget_code() -> None:
    _owners.clear()


def _owner_of(code: CodeType) -> _Owner | None:
    if is_users(code.co_filename):
        return _Owner.USER
    if code.co_filename.startswith(PACKAGE):
        return None if code.co_filename.startswith(_ENGINES) else _Owner.BOOKKEEPING
    if _BOOKKEEPING.fullmatch(code.co_name) or "initializers" in code.co_filename:
        return _Owner.BOOKKEEPING
    if code.co_name in JOB_METHODS and "keras" in code.co_filename:
        return _Owner.JOB
    is_layer = versions.is_layer_call(SourceLine(code.co_filename, 0, code.co_name))
    return _Owner.LAYER if is_layer else None


def site_of(frame: FrameType | None) -> Site | None:
    """None for bookkeeping, such as initialising weights."""
    site, depth = None, 0
    while frame is not None:
        code = frame.f_code
        key = id(code)
        owner = (_owners.get(key) or _owners.setdefault(key, (_owner_of(code), code)))[0]
        if owner is not None:
            if owner is _Owner.BOOKKEEPING or (owner is _Owner.JOB and not running_job()):
                return None
            site = key, frame.f_lasti, depth
            if (
                owner is not _Owner.LAYER
            ):  # a pool's thread may call one with no frame of the user's
                break
        frame, depth = frame.f_back, depth + 1
    return site


def frames_named(frame: FrameType | None, names: tuple[str, ...]) -> list[FrameType]:
    """Those of libraries' functions, innermost first."""
    found = []
    while frame is not None:
        if frame.f_code.co_name in names and not is_users(frame.f_code.co_filename):
            found.append(frame)
        frame = frame.f_back
    return found


def as_written(lines: list[SourceLine]) -> list[SourceLine]:
    """Keras 2 has AutoGraph rewrite a loss even when it runs eagerly."""
    if not any(AUTOGRAPH_FILE in line.filename for line in lines):
        return lines
    calls = frames_named(inspect.currentframe(), ("converted_call",))
    maps = (getattr(frame.f_locals.get("converted_f"), "ag_source_map", {}) for frame in calls)
    origins = {
        tuple(place): SourceLine(origin.loc.filename, origin.loc.lineno, origin.function_name)
        for each in maps
        for place, origin in each.items()
    }
    return [origins.get((line.filename, line.lineno), line) for line in lines]
