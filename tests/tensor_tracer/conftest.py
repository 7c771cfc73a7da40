import pytest


@pytest.fixture(autouse=True)
def _no_flags_from_outside(monkeypatch):
    monkeypatch.setenv("TENSOR_TRACER_FLAGS", "")
