"""Keeps the batches that a function draws for itself, as Keras's do with `steps_per_execution`.

The function and the program's pipeline stay as they are. The function is handed another iterator,
which draws each batch from the program's when it is asked for one, and leaves it in a table too.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals, taps

_TYPES = {"Tkeys": tf.int64.as_datatype_enum, "Tvalues": tf.variant.as_datatype_enum}
_SPARE_KEY = -1


class Relay:
    """`handle` stands in for `theirs`, that of an iterator whose elements are as `spec` says.
    It holds about `most_bytes` of batches at once."""

    def __init__(self, theirs: Any, spec: Any, most_bytes: int) -> None:
        self._spec = spec
        types = internals.structure.get_flat_tensor_types(self._spec)
        self._types = [dtype.as_datatype_enum for dtype in types]
        make = _maker(tf.data.IteratorSpec(self._spec), theirs.device, most_bytes)
        self.handle, self._table = make(theirs)

    def clear(self) -> None:
        keys, _ = internals.execute_op("LookupTableExportV2", 2, [self._table], _TYPES)
        internals.execute_op(
            "LookupTableRemoveV2", 0, [self._table, keys], {"Tin": _TYPES["Tkeys"]}
        )

    def batches(self) -> list[list[Any] | None]:
        """Those drawn since `clear`, each as the tensors that a function would get for it. From
        the first for which there was no room on, they are None."""
        keys, kept = internals.execute_op("LookupTableExportV2", 2, [self._table], _TYPES)
        order = np.argsort(internals.view_of(keys))
        if not len(order):
            return []
        attrs = {"num": len(order), "T": _TYPES["Tvalues"], "axis": 0}
        optionals = internals.execute_op("Unpack", len(order), [kept], attrs)
        order = order[1:]  # without `_SPARE_KEY`
        batches = (taps.contents_of(optionals[number], self._types) for number in order)
        kept = [self._expanded(batch) for batch in itertools.takewhile(bool, batches) if batch]
        return [*kept, *[None] * (len(order) - len(kept))]

    def _expanded(self, batch: list[Any]) -> list[Any]:
        """A dataset packs a ragged or sparse tensor into one variant."""
        if _TYPES["Tvalues"] not in self._types:
            return batch
        element = internals.structure.from_compatible_tensor_list(self._spec, batch)
        return [x for x in tf.nest.flatten(element, expand_composites=True) if x is not None]


def relay_for(iterator: Any, handle: Any, most_bytes: int) -> Relay | None:
    """None for an iterator that is not in this host's memory, or that runs as Python."""
    if iterator not in _relays:
        is_here = "localhost" in handle.device and "CPU" in handle.device
        can_relay = is_here and not internals.debug_mode.DEBUG_MODE
        _relays[iterator] = Relay(handle, iterator.element_spec, most_bytes) if can_relay else None
    return _relays[iterator]


_relays: weakref.WeakKeyDictionary[Any, Relay | None] = weakref.WeakKeyDictionary()


@functools.lru_cache(maxsize=16)
def _maker(spec: Any, device: str, most_bytes: int) -> internals.RuntimeFunction:
    """Keras makes an iterator for each epoch, and tracing would take longer than a short one."""

    def make(iterator: Any) -> Any:
        def keep(number: Any, drawn: Any) -> Any:
            batch = drawn.get_value()
            parts = [x for x in tf.nest.flatten(batch, expand_composites=True) if x is not None]
            size = sum(tf.size(x, tf.int64) * max(x.dtype.size, 1) for x in parts)
            has_room = tf.raw_ops.LookupTableSizeV2(table_handle=table) * size <= most_bytes
            (packed,) = tf.nest.flatten(drawn, expand_composites=True)
            insert = functools.partial(tf.raw_ops.LookupTableInsertV2, table_handle=table)
            insert(keys=number, values=packed)
            # Overwriting is quicker than a branch.
            insert(
                keys=tf.where(has_room, np.int64(_SPARE_KEY), number),
                values=tf.raw_ops.OptionalNone(),
            )
            return batch

        options = tf.data.Options()  # nothing may draw ahead of the function
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        with tf.device(device):
            table = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.variant)
            drawn = tf.data.Dataset.range(2**62).map(lambda n: (n, iterator.get_next_as_optional()))
            relayed = drawn.take_while(lambda _, x: x.has_value()).map(keep).with_options(options)
            return internals.handle_of(iter(relayed)), table

    return internals.RuntimeFunction(internals.traced(make, spec))
