"""Keeps the batches that a function draws for itself, as most of Keras's do.

The function and the program's pipeline stay as they are. The function is handed another iterator,
which draws each batch from the program's when it is asked for one, and shows it to Python too.
That copies nothing, and needs no eager op to fetch the batch afterwards.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.activation import admit_blind_spot
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.runs.memory import size_of
from nbtfdbg.runtime.guard import guard

Batch = list[np.ndarray]  # the tensors that a function would get for it
NOT_KEPT = "The batches of some steps were not kept"
_numbers = itertools.count()


class Drawn:
    """The batches of one call. It takes them until it has `most_bytes`, and always the first."""

    def __init__(self, most_bytes: int) -> None:
        self.batches: list[Batch | None] = []
        self._room = most_bytes

    def add(self, parts: Sequence[Any]) -> None:
        self.batches.append(None)
        if self._room >= 0:
            self.batches[-1] = batch = list(map(_as_array, parts))
            self._room -= sum(map(size_of, batch))


class Relay:
    """`handle` stands in for `theirs`, that of an iterator whose elements are as `spec` says."""

    def __init__(self, theirs: tf.Tensor, spec: Any) -> None:
        self._number = next(_numbers)
        make = _maker(tf.data.IteratorSpec(spec), theirs.device)
        (self.handle,) = make(theirs, internals.new_tensor(np.array(self._number, np.int64)))

    def start(self, most_bytes: int) -> Drawn:
        """Comes before each call of the function."""
        drawn = _drawn[self._number] = Drawn(most_bytes)
        return drawn


def _as_array(part: Any) -> np.ndarray:
    return np.asarray(part, object if isinstance(part, bytes) else None)


def components_of(element: Any) -> list[Any]:
    """The tensors or specs in a batch that its step is given. Keras drops optionals."""
    optional = tf.experimental.Optional, tf.OptionalSpec, internals.NoneTensorSpec, type(None)
    leaves = [each for each in tf.nest.flatten(element) if not isinstance(each, optional)]
    return tf.nest.flatten(leaves, expand_composites=True)


def relay_for(iterator: tf.data.Iterator) -> Relay | None:
    """None for an iterator that is not in this host's memory, that runs as Python, or whose
    elements have no arrays."""
    if iterator not in _relays:
        handle, spec = internals.handle_of(iterator), iterator.element_spec
        is_here = "localhost" in handle.device and "CPU" in handle.device
        is_opaque = any(x.dtype in (tf.variant, tf.resource) for x in components_of(spec))
        can_relay = is_here and not (is_opaque or internals.debug_mode.DEBUG_MODE)
        _relays[iterator] = Relay(handle, spec) if can_relay else None
    return _relays[iterator]


_relays: weakref.WeakKeyDictionary[tf.data.Iterator, Relay | None] = weakref.WeakKeyDictionary()
_drawn: weakref.WeakValueDictionary[int, Drawn] = weakref.WeakValueDictionary()  # by relay


class _DrawingThread(threading.local):
    has_lasting_state = False

    def keep_state(self) -> None:
        """Each time that a thread of TensorFlow's enters Python, a state is made for it and then
        freed, which takes as long as all the rest. One more claim on it makes it last. The thread
        belongs to the op that draws, and the program's own Python runs on others."""
        if not self.has_lasting_state:
            ctypes.pythonapi.PyGILState_Ensure()
            self.has_lasting_state = True


_this_thread = _DrawingThread()


def _show(number: np.int64, *parts: Any) -> tuple[()]:
    """TensorFlow calls this on a thread of its own, which Ctrl-C does not reach."""
    with guard(NOT_KEPT, admit_blind_spot):
        _drawn[int(number)].add(parts)
        _this_thread.keep_state()
    return ()


_SHOW = internals.token_for(_show)


@functools.lru_cache(maxsize=16)
def _maker(spec: Any, device: str) -> internals.RuntimeFunction:
    """Keras makes an iterator for each epoch, and tracing would take longer than a short one."""

    def make(iterator: tf.data.Iterator, number: tf.Tensor) -> tf.Tensor:
        def draw(_: tf.Tensor) -> Any:
            batch = iterator.get_next()
            tf.raw_ops.PyFunc(input=[number, *components_of(batch)], token=_SHOW, Tout=[])
            return batch

        options = tf.data.Options()  # nothing may draw ahead of the function
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        with tf.device(device):
            relayed = internals.map_until_out_of_range(tf.data.Dataset.range(2**62), draw)
            return internals.handle_of(iter(relayed.with_options(options)))

    return internals.RuntimeFunction(internals.traced(make, spec, tf.TensorSpec([], tf.int64)))
