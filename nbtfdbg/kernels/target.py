"""The processor that kernels are compiled for: the host, or the one Numba's variables name."""

import os

import llvmlite.binding as llvm

TRIPLE: str = llvm.get_process_triple()
IS_X86 = TRIPLE.startswith("x86_64")
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))

CPU_NAME: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
# LLVM also calls a processor "generic" if that is newer than itself, and still knows its features.
_IS_PORTABLE = os.environ.get("NUMBA_CPU_NAME") == "generic"
CPU_FEATURES: str = os.environ.get(
    "NUMBA_CPU_FEATURES", "" if _IS_PORTABLE else llvm.get_host_cpu_features().flatten()
)


def has_feature(name: str) -> bool:
    """Whether the target has the feature that LLVM calls `name`, such as "avx2"."""
    return f"+{name}" in CPU_FEATURES.split(",")


VECTOR_BYTES = 64 if has_feature("avx512f") else 32 if has_feature("avx2") else 16
VECTOR_REGISTERS = 32 if IS_ARM or has_feature("avx512f") else 16
