"""`tf.test`: what programs ask about the hardware. This runtime uses only the CPU."""

from typing import Any

from nbtfdbg.tf._api.namespaces import namespace

__all__ = [
    "gpu_device_name", "is_built_with_cuda", "is_built_with_gpu_support", "is_built_with_rocm",
    "is_built_with_xla", "is_gpu_available",
]  # fmt: skip


def is_built_with_cuda() -> bool:
    return False


def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: Any = None) -> bool:
    return False


def gpu_device_name() -> str:
    return ""


is_built_with_gpu_support = is_built_with_rocm = is_built_with_xla = is_built_with_cuda
__getattr__, __dir__ = namespace(__name__)
