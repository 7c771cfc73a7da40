"""Keeps the batches that a function draws for itself, as most of Keras's do.

The function and the program's pipeline stay as they are. The function is handed another iterator,
which draws each batch from the program's when it is asked for one, and leaves it in a queue too.
"""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from typing import Any

import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals

Batch = list[tf.Tensor]
_queue_numbers = itertools.count()


class _Queue:
    """Each element is whether there was room for a batch, and the batch's parts."""

    def __init__(self, types: tuple[tf.DType, ...], device: str) -> None:
        self._attrs = {"component_types": [each.as_datatype_enum for each in (tf.bool, *types)]}
        named = {**self._attrs, "shared_name": f"nbtfdbg_batches_{next(_queue_numbers)}"}
        (self.handle,) = internals.execute_op("FIFOQueueV2", 1, [], named, device)
        self._is_empty = True
        self._count: int | None = None
        self._taken: list[list[tf.Tensor]] = []

    def clear(self) -> None:
        if not self._is_empty:  # an interrupt came before they were taken
            self._count = None
            self.take_all()
        self._is_empty, self._count, self._taken = False, None, []

    def take_all(self, size: int | None = None) -> list[list[tf.Tensor] | None]:
        """Those put in since `clear`. All are None if an interrupt has lost one. Knowing how many
        there are saves an op."""
        if size is None or self._count is not None:
            (asked,) = internals.execute_op("QueueSizeV2", 1, [self.handle], {})
            size = int(internals.view_of(asked))
        self._count = size if self._count is None else self._count
        take = "QueueDequeueV2", len(self._attrs["component_types"]), [self.handle], self._attrs
        for _ in range(size):
            self._taken.append(internals.execute_op(*take))
        self._is_empty, taken, self._taken = True, self._taken, []
        return [*taken] if len(taken) == self._count else [None] * self._count


@functools.cache
def _queue_for(types: tuple[tf.DType, ...], device: str, thread: int) -> _Queue:
    """Iterators share one, since Keras makes many and a queue is never freed."""
    return _Queue(types, device)


class Relay:
    """`handle` stands in for `theirs`, that of an iterator whose elements are as `spec` says.

    For a function that draws many batches in one call, `most_bytes` is how much of them it holds.
    """

    def __init__(self, theirs: tf.Tensor, spec: Any, most_bytes: int | None) -> None:
        self._spec = spec
        self._types = tuple(internals.structure.get_flat_tensor_types(spec))
        self._queue = _queue_for(self._types, theirs.device, threading.get_ident())
        make = _maker(tf.data.IteratorSpec(spec), theirs.device, most_bytes)
        (self.handle,) = make(theirs, self._queue.handle)

    def start(self) -> None:
        """Comes before each call of the function."""
        self._queue.clear()

    def batches(self, count: int | None) -> list[Batch | None]:
        """Those drawn since `start`, each as the tensors that a function would get for it. From
        the first for which there was no room on, they are None. `count` may be unknown."""
        drawn = self._queue.take_all(count)
        fitted = itertools.takewhile(lambda each: each and internals.view_of(each[0]), drawn)
        kept = [self._expanded(each[1:]) for each in fitted if each]
        return [*kept, *[None] * (len(drawn) - len(kept))]

    def _expanded(self, parts: list[tf.Tensor]) -> Batch:
        """A dataset packs a ragged or sparse tensor into one variant."""
        if tf.variant not in self._types:
            return parts
        return components_of(internals.structure.from_compatible_tensor_list(self._spec, parts))


def components_of(element: Any) -> list[Any]:
    """The tensors or specs in a batch that its step is given. Keras drops optionals."""
    optional = tf.experimental.Optional, tf.OptionalSpec, internals.NoneTensorSpec, type(None)
    leaves = [each for each in tf.nest.flatten(element) if not isinstance(each, optional)]
    return tf.nest.flatten(leaves, expand_composites=True)


def relay_for(iterator: tf.data.Iterator, most_bytes: int | None) -> Relay | None:
    """None for an iterator that is not in this host's memory, or that runs as Python."""
    if iterator not in _relays:
        handle = internals.handle_of(iterator)
        is_here = "localhost" in handle.device and "CPU" in handle.device
        can_relay = is_here and not internals.debug_mode.DEBUG_MODE
        _relays[iterator] = Relay(handle, iterator.element_spec, most_bytes) if can_relay else None
    return _relays[iterator]


_relays: weakref.WeakKeyDictionary[tf.data.Iterator, Relay | None] = weakref.WeakKeyDictionary()


@functools.lru_cache(maxsize=16)
def _maker(spec: Any, device: str, most_bytes: int | None) -> internals.RuntimeFunction:
    """Keras makes an iterator for each epoch, and tracing would take longer than a short one."""

    def make(iterator: tf.data.Iterator, queue: tf.Tensor) -> tf.Tensor:
        def put(*components: Any) -> None:
            tf.raw_ops.QueueEnqueueV2(handle=queue, components=components)

        def draw(_: tf.Tensor) -> Any:
            batch = iterator.get_next()
            parts = internals.structure.to_tensor_list(iterator.element_spec, batch)
            if most_bytes is None:
                put(True, *parts)
                return batch
            size = sum(tf.size(x, tf.int64) * max(x.dtype.size, 1) for x in components_of(batch))
            held = tf.cast(tf.raw_ops.QueueSizeV2(handle=queue), tf.int64)
            tf.cond(
                held * size <= most_bytes,
                lambda: put(True, *parts),
                lambda: put(False, *map(_stand_in, parts)),
            )
            return batch

        options = tf.data.Options()  # nothing may draw ahead of the function
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        with tf.device(device):
            endless = tf.data.Dataset.range(2**62)
            relayed = internals.map_until_out_of_range(endless, draw, most_bytes is not None)
            return internals.handle_of(iter(relayed.with_options(options)))

    return internals.RuntimeFunction(internals.traced(make, spec, tf.TensorSpec([], tf.resource)))


def _stand_in(part: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.OptionalNone() if part.dtype == tf.variant else tf.zeros([], part.dtype)
