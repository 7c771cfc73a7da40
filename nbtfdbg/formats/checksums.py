"""The checksum of TensorFlow's record files and checkpoints."""

from __future__ import annotations

import google_crc32c


def masked_crc32c(data: bytes) -> int:
    """A CRC32C, rotated and offset so that data which holds checksums still sums well."""
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF
