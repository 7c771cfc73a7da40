"""`tf.bitwise`."""

from __future__ import annotations

import functools

from nbtfdbg.ops.builder.build import apply
from nbtfdbg.tf._api.namespaces import namespace

__all__ = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]

bitwise_and, bitwise_or, bitwise_xor, invert, left_shift, right_shift = (
    functools.partial(apply, name.title().replace("_", "")) for name in __all__
)
__getattr__, __dir__ = namespace(__name__)
