"""Which optimizer made an update, and at what rate: as Keras says, or else as its op shows."""

from __future__ import annotations

from nbtfdbg.diagnosis.training.values import ancestors, numbers
from nbtfdbg.graph.model_spec import OptimizerSpec
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.runs.trace import Event, Trace

_RATE_ARGUMENTS = ("lr", "alpha")


def optimizer_of(update: Event) -> OptimizerSpec | None:
    """Of several, it is the one whose own variables are the nearest behind the update."""
    model = update.op.graph.model
    if model is None or len(model.optimizers) < 2:
        return model.optimizers[0] if model and model.optimizers else None
    owners = {variable: each for each in model.optimizers for variable in each.variables}
    behind = ancestors(update.inputs, lambda event: [] if event.op.forward else event.inputs)
    return next((owners[value.variable] for value in behind if value.variable in owners), None)


def rate_tensor(trace: Trace, update: Event | None = None) -> Tensor | None:
    """That of one update, or else of the step's first that has one."""
    for event in [update] if update else (each for each in trace.events if each.written):
        if (optimizer := optimizer_of(event)) and optimizer.rate in trace.values:
            return optimizer.rate
        for tensor, argument in zip(event.op.inputs, event.op.input_arguments()):
            if argument.name in _RATE_ARGUMENTS:
                return tensor
    return None


def rate_in(trace: Trace, update: Event | None = None) -> float | None:
    if (tensor := rate_tensor(trace, update)) is None:
        return None
    rates = map(numbers, trace.values.get(tensor, {}).values())
    return next((rate.item() for rate in rates if rate.size == 1), None)
