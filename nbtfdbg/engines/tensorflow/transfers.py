"""Puts off copies from a device to the host, since each makes the step wait for the device.

A tensor never changes. So its array is allocated at once, and filled by `finish`. Until then the
array's shape and dtype may be used, but not its values.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.kernels import as_array

_HAVE_NO_BUFFER = (tf.resource, tf.variant, tf.string)
_by_tensor: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
_identities: set[int] = set()  # of those arrays
_waiting: dict[int, tuple[weakref.ref[np.ndarray], tf.Tensor]] = {}


def array_for(tensor: tf.Tensor) -> Any:
    """Like `as_array`. A tensor that is used in many steps is copied once."""
    if internals.is_on_host(tensor) or tensor.dtype in _HAVE_NO_BUFFER:
        return as_array(tensor)
    key = internals.uid_of(tensor)
    if (array := _by_tensor.get(key)) is None:
        array = np.zeros(tensor.shape, tensor.dtype.as_numpy_dtype)
        _waiting[key] = weakref.ref(array, lambda _: _waiting.pop(key, None)), tensor
        weakref.finalize(array, _identities.discard, id(array))
        _identities.add(id(array))
        _by_tensor[key] = array
    return array


def is_copy(array: np.ndarray) -> bool:
    """Whether it is of a device's tensor. Then it needs no further copy, and may be unfilled."""
    return id(array) in _identities


def finish() -> None:
    """Fills all arrays, and lets go of their tensors."""
    for key, (reference, tensor) in _waiting.copy().items():
        if (array := reference()) is not None:
            array[...] = internals.view_of(tensor)
        _waiting.pop(key, None)
