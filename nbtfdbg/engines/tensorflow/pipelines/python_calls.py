"""What a pipeline's Python functions and generators return, kept since they must not run again."""

from __future__ import annotations

import inspect
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nbtfdbg.engines import data_notes
from nbtfdbg.engines.activation import admit_blind_spot
from nbtfdbg.engines.tensorflow.kernels import as_array
from nbtfdbg.graph.source import SourceLine, users_frames
from nbtfdbg.runs.data_notes import NumpyWarning
from nbtfdbg.runs.pipelines import InPython
from nbtfdbg.runs.trace import has_nonfinite
from nbtfdbg.runtime.guard import guard

PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_NOT_KEPT = "What a pipeline's Python function returned was not kept"
_MOST_BAD_CALLS, _MOST_BAD_BYTES = 64, 2**26
_CALL_BYTES = 500  # of Python objects


class PythonCall(NamedTuple):
    """`key` stands for the arguments."""

    key: Hashable
    results: list[Any]
    nbytes: int


class PythonCalls:
    """Those of one function that returned NaN or Inf, and of the others the latest that fit in
    `room` bytes. `candidates()` gives what may be the user's function, the likeliest first."""

    def __init__(self, candidates: Callable[[], Sequence[object]]) -> None:
        self.room = 0
        self.is_frozen = False
        self.bad: list[PythonCall] = []
        self.has_made_any = False  # NaN or Inf, from arguments that had none
        self.has_lost_any = False  # of the calls that returned those
        self._candidates = candidates
        self._code: CodeType | None = None
        self._name = "a Python function"
        self._finite: deque[PythonCall] = deque()
        self._nbytes = 0
        self._by_key: dict[Hashable, list[Any]] = {}  # filled when asked, until a call is kept
        self._warnings: dict[Hashable, NumpyWarning] = {}

    def calls(self) -> list[PythonCall]:
        return [*self.bad, *self._finite.copy()]

    def results_for(self, arguments: Sequence[Any]) -> list[Any] | None:
        """A bad one counts, if equal arguments gave several."""
        if not (by_key := self._by_key):
            by_key.update((call.key, call.results) for call in reversed(self.calls()))
        return by_key.get(_key_of(arguments))

    def place(self, called_at: SourceLine | None = None) -> InPython:
        code, heard = self._code, list(self._warnings.values())
        if code is None:
            return InPython(self._name, called_at, (), heard)
        (line,) = users_frames([SourceLine(code.co_filename, code.co_firstlineno, code.co_name)])
        return InPython(self._name, line, {lineno for *_, lineno in code.co_lines()}, heard)

    def name_after(self, candidates: Sequence[object]) -> None:
        found = filter(None, map(_code_of, candidates))
        codes = (code for code in found if data_notes.is_written_by_user(code.co_filename))
        if self._code is None and (code := next(codes, None)):
            kind = "the generator " if code.co_flags & inspect.CO_GENERATOR else ""
            self._code, self._name = code, kind + code.co_qualname.rpartition("<locals>.")[2]
        elif self._code is None and len(candidates) == 1:
            self._name = name_of(candidates[0])

    def add(self, arguments: list[Any], result: object, heard: list[NumpyWarning]) -> None:
        results = list(map(_as_array, result if isinstance(result, list | tuple) else [result]))
        is_bad = any(map(has_nonfinite, results))
        for warning in heard:
            warning.was_harmful = is_bad
            self._warnings.setdefault((warning.text, warning.stack[0], is_bad), warning)
        if is_bad:
            self.name_after(self._candidates() if not self.bad else ())
            self.has_made_any |= not any(map(has_nonfinite, arguments))
            nbytes = sum(call.nbytes for call in self.bad)
            self.has_lost_any = len(self.bad) == _MOST_BAD_CALLS or nbytes > _MOST_BAD_BYTES
            if not self.has_lost_any:
                self.bad.append(_copied(arguments, results))
                self._by_key = {}
        elif self.room and not self.is_frozen:
            self._finite.append(call := _copied(arguments, results))
            self._nbytes += call.nbytes
            while self._nbytes > self.room and self._finite:
                self._nbytes -= self._finite.popleft().nbytes
            self._by_key = {}


# By the token under which TensorFlow has the function. The pipelines that use one keep it.
watched: weakref.WeakValueDictionary[str, PythonCalls] = weakref.WeakValueDictionary()


def call_python(
    original: Callable[..., Any], registry: object, token: str, device: object, arguments: Any
) -> Any:
    """Stands in for TensorFlow's way into Python, on whichever thread."""
    calls, given, heard = watched.get(token), None, list[NumpyWarning]()
    if calls is None:
        return original(registry, token, device, arguments)
    with guard(_NOT_KEPT, admit_blind_spot):
        given = list(map(_copy_of, map(_as_array, arguments)))  # it may change them
    outer = data_notes.this_thread.heard
    try:
        data_notes.this_thread.heard = heard
        result = original(registry, token, device, arguments)
    finally:
        data_notes.this_thread.heard = outer
    if given is not None and result is not None:
        with guard(_NOT_KEPT, admit_blind_spot):
            calls.add(given, result, heard)
    return result


def name_of(function: object) -> str:
    """An object of the user's is not asked, since it may answer with code."""
    return function.__name__ if inspect.isroutine(function) else type(function).__name__


def _key_of(arguments: Sequence[Any]) -> Hashable:
    arrays = (each for each in arguments if isinstance(each, np.ndarray))
    return hash(tuple(tuple(x.flat) if x.dtype.hasobject else x.tobytes() for x in arrays))


def _as_array(value: Any) -> Any:
    if isinstance(value, tf.Tensor):
        return as_array(value)
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return array.astype(object) if array.dtype.kind == "S" else array


def _copy_of(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _copied(arguments: list[Any], results: list[Any]) -> PythonCall:
    """A generator may fill the same array again."""
    arrays = (each for each in results if isinstance(each, np.ndarray))
    nbytes = sum(sum(map(len, x.flat)) if x.dtype.hasobject else x.nbytes for x in arrays)
    return PythonCall(_key_of(arguments), list(map(_copy_of, results)), nbytes + _CALL_BYTES)


def _code_of(thing: object) -> CodeType | None:
    """Of a generator, a function, a `PyDataset` or another object that is called or iterated."""
    if inspect.isgenerator(thing):
        return thing.gi_code
    if inspect.isroutine(thing):
        return getattr(thing, "__code__", None)
    methods = (getattr(type(thing), name, None) for name in ("__getitem__", "__next__", "__call__"))
    return next((each.__code__ for each in methods if inspect.isfunction(each)), None)
