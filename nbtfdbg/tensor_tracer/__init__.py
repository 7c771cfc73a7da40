"""Tensor Tracer and the functions beside it, under the name of TensorFlow's module."""

from nbtfdbg.tensor_tracer.op_kinds import op_priority
from nbtfdbg.tensor_tracer.reading import TensorTrace, read_tensor_tracer_event_file, read_trace
from nbtfdbg.tensor_tracer.tracer import (
    TensorTracer,
    set_parameters,
    tensor_tracepoint,
    trace_tensor,
)

__all__ = [
    "TensorTrace",
    "TensorTracer",
    "op_priority",
    "read_tensor_tracer_event_file",
    "read_trace",
    "set_parameters",
    "tensor_tracepoint",
    "trace_tensor",
]
