"""Exponential moving averages of variables and tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.builder.build import apply, cast, convert, name_scope
from nbtfdbg.tf._api.framework import add_to_collection, group, init_scope
from nbtfdbg.tf._api.state.variable_collections import (
    global_variables,
    moving_average_variables,
    trainable_variables,
)
from nbtfdbg.tf._api.state.variables import Variable
from nbtfdbg.tf._api.training.optimizer import create_slot


class ExponentialMovingAverage:
    """Keeps a shadow variable for each value, which an op moves part of the way towards it.

    A variable's average starts at its value. A tensor's starts at zero, and `zero_debias` makes
    up for that.
    """

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self.name = name
        self._decay = decay
        self._num_updates = num_updates
        self._zero_debias = zero_debias
        self._averages: dict[Any, Variable] = {}
        self._corrections: dict[Any, tuple[Variable, Variable]] = {}

    def apply(self, var_list: Iterable[Any] | None = None) -> Operation:
        """The op that updates the averages of `var_list`, or of all trainable variables."""
        values = trainable_variables() if var_list is None else list(var_list)
        for value in values:
            if not value.dtype.is_floating:
                raise TypeError(f"{value.name} is {value.dtype.name}; only floats can be averaged.")
            if value not in self._averages:
                with name_scope(None, None, [value]), init_scope():
                    self._create_average(value)
        with name_scope(self.name, None, values) as scope:
            decay = convert(self._decay, name="decay")
            if self._num_updates is not None:
                count = cast(convert(self._num_updates), decay.dtype, "num_updates")
                decay = apply("Minimum", decay, (1.0 + count) / (10.0 + count))
            return group([self._update(value, decay) for value in values], name=scope)

    def _create_average(self, value: Any) -> None:
        if isinstance(value, Variable):
            self._averages[value] = create_slot(value, self.name, value.initialized_value())
            add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, value)
            return
        self._averages[value] = average = create_slot(value, self.name, 0)
        if self._zero_debias:
            biased, name = create_slot(average, "biased", 0), f"{average.op.name}/local_step"
            count = Variable(0, trainable=False, dtype=average.dtype, name=name)
            self._corrections[value] = biased, count

    def _update(self, value: Any, decay: Tensor) -> Operation:
        average = self._averages[value]
        with name_scope("AssignMovingAvg") as scope:
            rate = cast(1.0 - decay, average.dtype)
            if value not in self._corrections:
                return average.assign_sub((average - value) * rate, name=scope, read_value=False)
            biased, count = self._corrections[value]
            total = biased.assign_sub((biased - value) * rate)
            weight = 1 - (1 - rate) ** count.assign_add(1)
            return average.assign(total / weight, name=scope, read_value=False)

    def average(self, var: Any) -> Variable | None:
        return self._averages.get(var)

    def average_name(self, var: Any) -> str:
        if var in self._averages:
            return self._averages[var].op.name
        return var.graph.unique_name(f"{var.op.name}/{self.name}", mark_as_used=False)

    def variables_to_restore(
        self, moving_avg_variables: Iterable[Variable] | None = None
    ) -> dict[str, Variable]:
        """Variables by their names in a checkpoint, with averaged ones under their averages'."""
        if moving_avg_variables is None:
            moving_avg_variables = trainable_variables() + moving_average_variables()
        averaged = {self.average_name(variable): variable for variable in moving_avg_variables}
        chosen = set(averaged.values())
        return {v.op.name: v for v in global_variables() if v not in chosen} | averaged
