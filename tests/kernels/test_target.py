import runpy

import llvmlite.binding as llvm
import pytest

from nbtfdbg.kernels import target


@pytest.mark.parametrize(("asked_for", "vector_bytes"), [("", 32), ("generic", 16)])
def test_a_processor_newer_than_llvm_keeps_its_features(monkeypatch, asked_for, vector_bytes):
    monkeypatch.setenv("NUMBA_CPU_NAME", asked_for)
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "generic")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(avx2=True))
    assert runpy.run_path(target.__file__)["VECTOR_BYTES"] == vector_bytes
