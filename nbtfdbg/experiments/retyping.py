"""A step in another precision."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.walks import get_backward_walk_ops
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.replay.rerun import ArrayFunction, Rerun
from nbtfdbg.runtime.observer import Request

_WIDER = {
    dtypes.float16: dtypes.float64,
    dtypes.bfloat16: dtypes.float64,
    dtypes.float32: dtypes.float64,
    dtypes.complex64: dtypes.complex128,
}
_WIDER |= {narrow.as_ref: wide.as_ref for narrow, wide in _WIDER.items()}
_WIDER_ARRAYS = {narrow.numpy: wide.numpy for narrow, wide in _WIDER.items()}


def in_float64(rerun: Rerun) -> Rerun:
    """The same step on a copy of its graph in which every float is a float64."""
    graph = Graph()
    copies: dict[Operation, Operation] = {}
    for op in rerun.graph.get_operations():
        attrs = {name: _wider(value) for name, value in op.attrs.items()}
        types = [_wider(tensor.dtype) for tensor in op.outputs]
        copies[op] = copy = graph.add_op(op.name, op.type, (), (), attrs, types)
        for ours, theirs in zip(copy.outputs, op.outputs):
            ours.dims, ours.known_value = theirs.dims, _wider(theirs.known_value)

    def twin(tensor: Tensor) -> Tensor:
        return copies[tensor.op].outputs[tensor.value_index]

    for op, copy in copies.items():  # only now, since a loop has inputs that come later
        copy.set_inputs(map(twin, op.inputs))
        copy.control_inputs = [copies[control] for control in op.control_inputs]
    old = rerun.request
    feeds = {twin(tensor): _wider(array) for tensor, array in old.feeds.items()}
    request = Request(tuple(map(twin, old.fetches)), tuple(copies[op] for op in old.targets), feeds)
    variables = {copies[op]: _wider(array) for op, array in rerun.variables.items()}
    return Rerun(graph, request, variables, rerun.events)


def _wider(value: Any) -> Any:
    if isinstance(value, dtypes.DType):
        return _WIDER.get(value, value)
    if isinstance(value, np.ndarray):
        return value.astype(_WIDER_ARRAYS.get(value.dtype, value.dtype), copy=False)
    return list(map(_wider, value)) if isinstance(value, list) else value


def rounding(rerun: Rerun, narrow: np.dtype) -> dict[Tensor, ArrayFunction]:
    """Changes that round the results of the model and its gradients, as mixed precision does.

    Sums within an op, the variables and the optimizer's own arithmetic keep their precision.
    """
    ran = [events[0].op for events in rerun.events.values()]
    # A function's results wait for its updates, so control edges are not followed.
    ends = [t.op for t in rerun.request.fetches] + [op for op in ran if op.forward]
    model = get_backward_walk_ops(ends or ran, control_inputs=False)
    change = functools.partial(rounded, narrow=narrow)
    return {
        tensor: change
        for op in model
        if not role_of(op) and op not in rerun.variables
        for tensor in op.outputs
        if tensor.dtype.is_floating and not tensor.dtype.is_ref
    }


def rounded(array: np.ndarray, narrow: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        return array.astype(narrow).astype(array.dtype)
