"""`tf.compat`. Its `v1` is `nbtfdbg.tf` itself."""

from __future__ import annotations

import sys
from typing import Any

from nbtfdbg.tf._api.framework import dimension_value
from nbtfdbg.tf._api.namespaces import namespace

__all__ = ["as_bytes", "as_str", "as_str_any", "as_text", "dimension_value", "v1"]

v1 = sys.modules["nbtfdbg.tf"]


def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    if isinstance(bytes_or_text, bytes | bytearray):
        return bytes(bytes_or_text)
    return as_text(bytes_or_text).encode(encoding)


def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    if not isinstance(bytes_or_text, str | bytes):
        raise TypeError(f"Expected text or bytes, but got {bytes_or_text!r:.80}.")
    return as_str_any(bytes_or_text, encoding)


def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


as_str = as_text
__getattr__, __dir__ = namespace(__name__)
