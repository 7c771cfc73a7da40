"""Where we step into eager TensorFlow.

An op callback tells of each op that has run, on one thread. What must come before an op, and
errors, are seen around the one C function that every op's Python function calls first.
"""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.activation import admit_blind_spot, boundaries, this_thread, watches
from nbtfdbg.engines.patches import Patches
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.eager import failures, sites
from nbtfdbg.engines.tensorflow.eager.kinds import KINDS, Kind, is_inexact, name_of
from nbtfdbg.engines.tensorflow.eager.log import End, Log
from nbtfdbg.engines.tensorflow.eager.nodes import Callee
from nbtfdbg.engines.tensorflow.eager.open_step import CALLBACK_FRAMES, FIRST_INPUT
from nbtfdbg.engines.tensorflow.eager.sites import NO_SITE, Site, site_of
from nbtfdbg.engines.tensorflow.functions import functions_of, unpublished
from nbtfdbg.runs.trace import has_nonfinite
from nbtfdbg.runtime.guard import guard

_NOT_FOLLOWED = "An eager op was not followed"
_PURE, _RANDOM, _OUTSIDE = Kind.PURE, Kind.RANDOM, Kind.OUTSIDE
Method = Callable[..., Any]


class _Hook(NamedTuple):
    callback: Method
    callbacks: list[Any]  # all of its thread's


class _Threads(threading.local):
    """A thread gets its log with its first op. All are forgotten when the patches are undone."""

    def __init__(self, logs: dict[Log, _Hook]) -> None:
        self.log = log = Log()
        if isinstance(log.thread, threading._DummyThread):  # noqa: SLF001
            log.pauses = 1  # a thread of TensorFlow's, which runs a Python function for an op
        else:
            for old in [x for x in list(logs) if not (x.thread.is_alive() or x.step.path)]:
                logs.pop(old, None)
            logs[log] = hook = _Hook(_callback_for(log, self), internals.op_callback_list())
            internals.op_callbacks.add_op_callback(hook.callback)


_logs: dict[Log, _Hook] = {}
_threads: _Threads | None = None
_callees: weakref.WeakKeyDictionary[Any, Callee] = weakref.WeakKeyDictionary()


def current_log() -> Log | None:
    threads = _threads  # which another thread may take away
    return threads.log if threads is not None and tf.executing_eagerly() else None


def install(patches: Patches, library: ModuleType) -> None:
    global _threads
    patches.on_undo(_forget)
    _threads = _Threads(_logs)
    boundaries.append(_end_steps)
    patches.replace(internals.pywrap_tfe, "TFE_Py_FastPathExecute", _around_ops)
    patches.replace(internals.EagerTensorBase, "_numpy", _around_reads)
    patches.replace(internals.AtomicFunction, "call_flat", _around_functions)
    patches.observe(tf.GradientTape, "__enter__", before=_before_tape)
    patches.wrap(tf.GradientTape, "gradient", _gradient)
    patches.wrap(tf.compat.v1.train.Optimizer, "apply_gradients", apply_gradients)


def _forget() -> None:
    global _threads
    _threads = None
    for hook in list(_logs.values()):
        internals.remove_op_callback(*hook)
    for kept in (_logs, _callees, unpublished):
        kept.clear()
    sites.forget_code()


def _end_steps() -> None:
    for log in list(_logs):
        with guard("An eager step was not recorded", admit_blind_spot):
            log.end(End.FINAL)


def _around_ops(original: Method) -> Method:
    def execute(*arguments: Any) -> Any:
        if (threads := _threads) is None:
            return original(*arguments)
        log, kind = threads.log, KINDS[arguments[1]]
        if log.objection is not None and kind is _PURE and site_of(sys._getframe()):
            log.raise_objection()
        try:
            log.arguments = arguments
            if kind is _PURE or kind is _RANDOM:
                return original(*arguments)
            return _execute_with_effects(log, kind, original, arguments)
        except internals.StatusError as error:
            with guard(_NOT_FOLLOWED, admit_blind_spot), log.lock:
                log.writing = None
                if kind is _PURE and not log.pauses and (site := site_of(sys._getframe())):
                    failures.note(log, arguments[1], arguments[FIRST_INPUT:], error, site)
            raise
        except KeyboardInterrupt:
            if log.writing:
                log.step.is_torn, log.writing = True, None
            raise
        finally:
            log.arguments = ()

    return execute


def _execute_with_effects(log: Log, kind: Kind, original: Method, arguments: Sequence[Any]) -> Any:
    handles = [] if kind is _OUTSIDE else _handles_among(arguments[FIRST_INPUT:])
    pauses = log.pauses
    if kind is Kind.WRITE:
        with guard(_NOT_FOLLOWED, admit_blind_spot), log.lock:
            log.before_write(handles, arguments[1] != "AssignVariableOp")
    is_outside = kind is not Kind.WRITE or not log.writing
    try:
        log.pauses = pauses + is_outside
        return original(*arguments)
    finally:
        log.pauses = pauses
        if is_outside and handles:
            with guard(_NOT_FOLLOWED, admit_blind_spot):
                for watch in watches():
                    functions_of(watch).after_writes(handles)


def _handles_among(values: Sequence[Any]) -> list[tf.Tensor]:
    return [x for x in values if isinstance(x, internals.EagerTensor) and x.dtype is tf.resource]


def _callback_for(log: Log, threads: _Threads) -> Method:
    """One that a thread adds just as the patches are undone stays, and must then do nothing."""

    def op_ran(
        op_type: Any,
        inputs: Sequence[Any],
        attrs: Any,
        outputs: Any,
        op_name: Any = None,
        graph: Any = None,
    ) -> Any:
        """What it returns goes to the next callback, and then takes the place of the op's outputs,
        as a tuple where the program would have had a list. So on its own it returns nothing."""
        if graph is not None:
            return outputs if len(internals.op_callback_list()) > 1 else None
        if log.pauses and log.callee is None and KINDS.get(op_type) is not Kind.OUTSIDE_WRITE:
            return None
        try:
            try:
                log.is_following = True
                if log.pauses or log.is_ending:
                    site: Site | None = NO_SITE
                else:
                    site = log.step.follow(op_type, inputs, attrs, outputs or (), log.arguments)
            finally:
                log.is_following = False
            if site is None or threads is not _threads or (kind := KINDS[op_type]) is _OUTSIDE:
                return None
            with log.lock:
                if kind is not _PURE and kind is not _RANDOM:
                    _note_effects(log, kind, op_type, inputs, attrs, outputs or (), op_name)
                elif not log.pauses:
                    site = site_of(sys._getframe(CALLBACK_FRAMES)) if site is NO_SITE else site
                    kept = attrs if kind is _PURE else _without_seeds(attrs)
                    if site:
                        log.add(op_type, inputs, kept, outputs or (), op_name, site)
        except Exception:
            with guard(_NOT_FOLLOWED, admit_blind_spot):  # which is too slow to enter for every op
                raise
        except KeyboardInterrupt:
            log.step.is_torn, log.writing = True, None
            raise
        return None

    return op_ran


def _without_seeds(attrs: tuple[Any, ...]) -> tuple[Any, ...]:
    """After a global seed, each call has others. A replay is given what was drawn."""
    pairs = (pair for pair in zip(attrs[::2], attrs[1::2]) if not pair[0].startswith("seed"))
    return tuple(itertools.chain.from_iterable(pairs))


def _note_effects(
    log: Log, kind: Kind, op_type: Any, inputs: Sequence[Any], attrs: Any, outputs: Any, name: Any
) -> None:
    if kind is Kind.FUNCTION and log.callee and log.callee.name == name_of(op_type):
        log.add(op_type, inputs, None, outputs, name, site_of(sys._getframe()) or NO_SITE)
    elif kind is Kind.WRITE and log.writing and not log.pauses:
        log.add(op_type, inputs, attrs, outputs, name, log.writing)
        log.after_write()
    elif kind is Kind.OUTSIDE_WRITE and log.pauses <= 1:
        _note_outside(log, name_of(op_type), inputs, outputs)


def _note_outside(log: Log, op_type: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    if op_type == "StringFormat" or op_type.endswith("Summary"):
        for tensor in filter(is_inexact, inputs):
            log.was_read(tensor, internals.view_of(tensor))
    elif "PyFunc" in op_type and any(
        has_nonfinite(internals.view_of(x)) for x in filter(is_inexact, outputs)
    ):
        admit_blind_spot(
            "A Python function that TensorFlow called gave NaN or Inf. The ops inside it were not "
            "recorded. Call it directly to see them."
        )


def _around_reads(original: Method) -> Method:
    def read(tensor: tf.Tensor) -> np.ndarray:
        array = original(tensor)
        if is_inexact(tensor) and (log := current_log()) and not log.pauses:
            with guard(_NOT_FOLLOWED, admit_blind_spot), log.lock:
                log.was_read(tensor, np.asarray(array))
        return array

    return read


def _around_functions(original: Method) -> Method:
    def call_flat(function: Any, /, *inputs: Any) -> Any:
        if (log := current_log()) is None or log.pauses:
            return original(function, *inputs)
        pauses, callee = log.pauses, None
        if not log.is_idle():
            with guard(_NOT_FOLLOWED, admit_blind_spot), log.lock:
                callee = _before_function(log, function, inputs)
        if log.objection is not None:
            log.raise_objection()
        try:
            log.pauses, log.callee = pauses + 1, callee
            this_thread.is_in_eager_step = callee is not None
            return original(function, *inputs)
        finally:
            log.pauses, log.callee, this_thread.is_in_eager_step = pauses, None, False
            if callee and callee.writes:
                with guard(_NOT_FOLLOWED, admit_blind_spot), log.lock:
                    log.after_write()

    return call_flat


def _before_function(log: Log, function: Any, inputs: Sequence[Any]) -> Callee | None:
    """Within a gradient's making or its update, a function is one op of the step."""
    if not (log.is_in_training() and site_of(sys._getframe())):
        log.end(End.CUT)
        log.use(each for each in inputs if isinstance(each, internals.EagerTensor))
        return None
    callee = _callees.get(function) or _callees.setdefault(function, Callee(function))
    if callee.writes:
        log.step.computes = True
        log.before_write(_handles_among(inputs), True)
    return callee


def _before_tape(tape: tf.GradientTape) -> None:
    if log := current_log():
        log.before_tape()


def _within_step(log: Log, function: Callable[[], Any]) -> Any:
    depth = log.depth
    try:
        log.depth = depth + 1
        return function()
    finally:
        log.depth = depth


def _gradient(
    original: Method, tape: Any, target: Any, sources: Any, *more: Any, **named: Any
) -> Any:
    call = functools.partial(original, tape, target, sources, *more, **named)
    if (log := current_log()) is None:
        return call()
    gradients = _within_step(log, call)
    with guard(_NOT_FOLLOWED, admit_blind_spot), log.lock:
        log.took_gradients(target, tf.nest.flatten(sources), tf.nest.flatten(gradients))
    return gradients


def apply_gradients(original: Method, /, *arguments: Any, **keywords: Any) -> Any:
    call = functools.partial(original, *arguments, **keywords)
    if (log := current_log()) is None:
        return call()
    result = _within_step(log, call)
    with guard(_NOT_FOLLOWED, admit_blind_spot), log.lock:
        log.applied_gradients()
    log.raise_objection()
    return result
