"""`tf.signal`, which is also `tf.spectral`."""

from nbtfdbg.tf._api.math.complex_numbers import (
    fft,
    fft2d,
    fft3d,
    ifft,
    ifft2d,
    ifft3d,
    irfft,
    irfft2d,
    irfft3d,
    rfft,
    rfft2d,
    rfft3d,
)
from nbtfdbg.tf._api.namespaces import namespace

__all__ = [
    "fft", "fft2d", "fft3d", "ifft", "ifft2d", "ifft3d", "irfft", "irfft2d", "irfft3d", "rfft",
    "rfft2d", "rfft3d",
]  # fmt: skip
__getattr__, __dir__ = namespace(__name__)
