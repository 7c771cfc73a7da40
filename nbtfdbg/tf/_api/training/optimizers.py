"""The stock optimizers: their settings, their slots, and the update op that each one uses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.tf._api.framework import control_dependencies, group
from nbtfdbg.tf._api.state.variables import Variable
from nbtfdbg.tf._api.training.optimizer import Optimizer


class GradientDescentOptimizer(Optimizer):
    _rule = "GradientDescent"

    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        super().__init__(use_locking, name)
        self._settings = {"learning_rate": learning_rate}

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Any:
        rate = self._setting("learning_rate", var)
        if var.dtype.is_ref:
            return apply("ScatterSub", var.handle, grad.indices, grad.values * rate)
        return apply("ResourceScatterAdd", var.handle, grad.indices, -grad.values * rate)


class MomentumOptimizer(Optimizer):
    _rule = "Momentum"

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(use_locking, name)
        self._slot_values = {"momentum": 0}
        self._settings = {"learning_rate": learning_rate, "momentum": momentum}
        self._attrs = {"use_nesterov": use_nesterov}

    def _inputs(self, var: Variable, gradient: Sequence[Tensor]) -> list[Tensor]:
        return [self._setting("learning_rate", var), *gradient, self._setting("momentum", var)]


class AdamOptimizer(Optimizer):
    _rule = "Adam"
    _BETAS = ("beta1", "beta2")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-08,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        super().__init__(use_locking, name)
        self._lr = learning_rate  # private, but many programs print it
        self._slot_values = {"m": 0, "v": 0}
        self._settings = {
            "learning_rate": learning_rate,
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": epsilon,
        }

    def _get_beta_accumulators(self) -> tuple[Variable, ...]:
        return tuple(self._shared[beta, get_default_graph()] for beta in self._BETAS)

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        first = min(var_list, key=lambda var: var.name)
        for beta in self._BETAS:
            if (beta, first.graph) not in self._shared:
                self._shared[beta, first.graph] = Variable(
                    self._settings[beta],
                    trainable=False,
                    name=f"{beta}_power",
                    use_resource=not first.dtype.is_ref,
                )
        super()._create_slots(var_list)

    def _prepare(self) -> None:
        super()._prepare()
        pairs = zip(self._BETAS, self._get_beta_accumulators())
        self._tensors = {f"{beta}_power": power.value() for beta, power in pairs} | self._tensors

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        """Every row moves on each step, since the averages of all of them decay."""
        beta1_power, beta2_power, rate, beta1, beta2, epsilon = self._inputs(var, [])
        rate = rate * apply("Sqrt", 1 - beta2_power) / (1 - beta1_power)
        m = self._average(self._slots["m"][var], beta1, grad.values, grad.indices)
        v = self._average(self._slots["v"][var], beta2, grad.values * grad.values, grad.indices)
        return var.assign_sub(rate * m / (apply("Sqrt", v) + epsilon), read_value=False)

    def _average(self, slot: Variable, decay: Tensor, values: Tensor, rows: Tensor) -> Tensor:
        with control_dependencies([slot.assign(slot * decay, read_value=False)]):
            return slot.scatter_add(IndexedSlices(values * (1 - decay), rows))

    def _finish(self, update_ops: Sequence[Any], name_scope: str) -> Operation:
        with control_dependencies(update_ops):
            advances = [
                power.assign(self._tensors[f"{beta}_power"] * self._tensors[beta], read_value=False)
                for beta, power in zip(self._BETAS, self._get_beta_accumulators())
            ]
        return group(update_ops, advances, name=name_scope)


class RMSPropOptimizer(Optimizer):
    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        super().__init__(use_locking, name)
        self._rule = "CenteredRMSProp" if centered else "RMSProp"
        self._slot_values = {**({"mg": 0} if centered else {}), "rms": 1, "momentum": 0}
        self._settings = {
            "learning_rate": learning_rate,
            "decay": decay,
            "momentum": momentum,
            "epsilon": epsilon,
        }

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        # Slots are numbered as they are made, and checkpoints expect this one first.
        for var in var_list:
            self._get_or_make_slot(var, self._slot_values["rms"], "rms", self._name)
            super()._create_slots([var])


class AdagradOptimizer(Optimizer):
    _rule = "Adagrad"

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        if initial_accumulator_value <= 0:
            raise ValueError(
                f"initial_accumulator_value must be positive, but is {initial_accumulator_value}."
            )
        super().__init__(use_locking, name)
        self._slot_values = {"accumulator": initial_accumulator_value}
        self._settings = {"learning_rate": learning_rate}


class ProximalGradientDescentOptimizer(Optimizer):
    _rule = "ProximalGradientDescent"

    def __init__(
        self,
        learning_rate: Any,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "ProximalGradientDescent",
    ) -> None:
        super().__init__(use_locking, name)
        l1, l2 = l1_regularization_strength, l2_regularization_strength
        self._settings = {"learning_rate": learning_rate, "l1": l1, "l2": l2}


class ProximalAdagradOptimizer(AdagradOptimizer):
    _rule = "ProximalAdagrad"

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "ProximalAdagrad",
    ) -> None:
        super().__init__(learning_rate, initial_accumulator_value, use_locking, name)
        self._settings |= {"l1": l1_regularization_strength, "l2": l2_regularization_strength}


class AdadeltaOptimizer(Optimizer):
    _rule = "Adadelta"

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-08,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        super().__init__(use_locking, name)
        self._slot_values = {"accum": 0, "accum_update": 0}
        self._settings = {"lr": learning_rate, "rho": rho, "epsilon": epsilon}


class FtrlOptimizer(Optimizer):
    def __init__(
        self,
        learning_rate: Any,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        use_locking: bool = False,
        name: str = "Ftrl",
        accum_name: str | None = None,
        linear_name: str | None = None,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float | None = None,
    ) -> None:
        l1, l2 = l1_regularization_strength, l2_regularization_strength
        shrinkage = l2_shrinkage_regularization_strength
        if min(initial_accumulator_value, l1, l2, shrinkage, beta or 0, -learning_rate_power) < 0:
            raise ValueError(
                "learning_rate_power cannot be positive, and initial_accumulator_value, beta and "
                "the regularization strengths cannot be negative."
            )
        super().__init__(use_locking, name)
        self._rule = "FtrlV2" if shrinkage else "Ftrl"
        self._slot_values = {"accum": initial_accumulator_value, "linear": 0}
        self._slot_labels = {"accum": accum_name or name, "linear": linear_name or name}
        self._beta = beta
        self._settings = {
            "learning_rate": learning_rate,
            "l1_regularization_strength": float(l1),
            "l2_regularization_strength": float(l2),
            **({"l2_shrinkage_regularization_strength": float(shrinkage)} if shrinkage else {}),
            "learning_rate_power": learning_rate_power,
        }

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for var in var_list:
            for slot_name, value in self._slot_values.items():
                self._get_or_make_slot(var, value, slot_name, self._slot_labels[slot_name])

    def _inputs(self, var: Variable, gradient: Sequence[Tensor]) -> list[Tensor]:
        rate, l1, l2, *others = super()._inputs(var, [])
        if self._beta:
            l2 = l2 + self._beta / (2 * apply("Maximum", rate, 1e-36))
        return [*gradient, rate, l1, l2, *others]
