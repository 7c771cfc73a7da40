"""The host call of `trace_tpu`: tensors that hold a run's summary, and a function to write them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operand, Operation, Tensor
from nbtfdbg.kernels.signatures import NOT_COMPUTED
from nbtfdbg.tensor_tracer.measuring import Probe
from nbtfdbg.tensor_tracer.outputs import SUMMARY_KEY, EventOutput, summary_arrays
from nbtfdbg.tf._api.control.diagnostics import py_func


def host_call(
    probe: Probe, output: EventOutput, after: Sequence[Operation]
) -> tuple[Callable[..., Any], dict[str, Tensor]]:
    """A run that computes the tensors leaves the writing to the function, unless it flushes."""
    kinds: dict[str, tuple[Any, Any]] = {"step": (dtypes.int64, ())}
    if probe.columns:
        kinds[SUMMARY_KEY] = dtypes.float32, (len(probe.tensors), len(probe.columns))
    else:
        kinds.update({t.name: (t.dtype.base_dtype, t.dims) for t in probe.tensors})
    flushes = probe.flags.flush_summaries

    def hand_over() -> list[np.ndarray]:
        run, arrays = probe.current.run, {}
        if run is not None:
            run.was_handed_to_host = not flushes
            arrays = {"step": np.array([run.step], np.int64), **summary_arrays(run)}
        return [arrays[key] if key in arrays else _not_computed(*kinds[key]) for key in kinds]

    def write(step: Any, **arrays: Any) -> Operation | None:
        """Writes arrays now. Given tensors, it returns an op that writes them."""

        def write_now(step: Any, *values: Any) -> None:
            if not flushes:
                output.write(int(np.ravel(step)[0]), dict(zip(arrays, map(np.asarray, values))))

        if isinstance(step, Operand):
            return py_func(write_now, [step, *arrays.values()], [], name="write_trace")
        write_now(step, *arrays.values())
        return None

    with probe.graph.control_dependencies(after):
        tensors = py_func(hand_over, [], [dtype for dtype, _ in kinds.values()], name="host_call")
    for tensor, (_, shape) in zip(tensors, kinds.values()):
        tensor.set_shape(None if shape is None else (1, *shape))
    return write, dict(zip(kinds, tensors))


def _not_computed(dtype: dtypes.DType, shape: Any) -> np.ndarray:
    sizes = (size or 0 for size in shape or ())
    return np.full((1, *sizes), NOT_COMPUTED).astype(dtype.numpy)
