"""The optimizers' update rules. Each serves its dense, sparse, reference and resource ops.

A rule is a formula from the op's inputs to the new values of its variables. Its operations come in
TensorFlow's order, since in float16 each one rounds, and may overflow or reach zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.functions import copysign, maximum, power, sqrt, where
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.common.checks import check_indices
from nbtfdbg.ops.common.precision import FLOATS
from nbtfdbg.ops.state import optimizer_faults
from nbtfdbg.ops.state.variables import Update, read_as, variable_shape

Formula = Callable[..., tuple[Any, ...]]


def _gradient_descent(var: Any, alpha: Any, delta: Any) -> tuple[Any, ...]:
    return (var - delta * alpha,)


def _momentum(var: Any, accum: Any, lr: Any, grad: Any, momentum: Any) -> tuple[Any, ...]:
    accum = accum * momentum + grad
    return var - accum * lr, accum


def _nesterov_momentum(var: Any, accum: Any, lr: Any, grad: Any, momentum: Any) -> tuple[Any, ...]:
    accum = accum * momentum + grad
    return var - (grad * lr + accum * momentum * lr), accum


def _adam_terms(m: Any, v: Any, *inputs: Any) -> tuple[Any, ...]:
    beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad = inputs
    m = m + (grad - m) * (1 - beta1)
    v = v + (grad * grad - v) * (1 - beta2)
    return m, v, lr * sqrt(1 - beta2_power) / (1 - beta1_power), sqrt(v) + epsilon


def _adam(var: Any, *inputs: Any) -> tuple[Any, ...]:
    m, v, rate, scale = _adam_terms(*inputs)
    return var - m * rate / scale, m, v


def _nesterov_adam(var: Any, *inputs: Any) -> tuple[Any, ...]:
    m, v, rate, scale = _adam_terms(*inputs)
    *_, beta1, _, _, grad = inputs
    return var - (grad * (1 - beta1) + beta1 * m) * rate / scale, m, v


def _rms_prop(var: Any, ms: Any, mom: Any, *inputs: Any) -> tuple[Any, ...]:
    lr, rho, momentum, epsilon, grad = inputs
    ms = ms + (grad * grad - ms) * (1 - rho)
    mom = mom * momentum + grad * lr / sqrt(ms + epsilon)
    return var - mom, ms, mom


def _centered_rms_prop(var: Any, mg: Any, ms: Any, mom: Any, *inputs: Any) -> tuple[Any, ...]:
    lr, rho, momentum, epsilon, grad = inputs
    ms = ms + (grad * grad - ms) * (1 - rho)
    mg = mg + (grad - mg) * (1 - rho)
    mom = mom * momentum + grad * lr / sqrt(ms - mg * mg + epsilon)
    return var - mom, mg, ms, mom


def _frozen_adagrad(var: Any, accum: Any, lr: Any, grad: Any) -> tuple[Any, ...]:
    return (var - grad * lr * (1 / sqrt(accum)),)


def _adagrad(var: Any, accum: Any, lr: Any, grad: Any) -> tuple[Any, ...]:
    accum = accum + grad * grad
    return *_frozen_adagrad(var, accum, lr, grad), accum


def _proximal(var: Any, alpha: Any, l1: Any, l2: Any, delta: Any) -> tuple[Any, ...]:
    var = var - delta * alpha
    shrunk = copysign(maximum(abs(var) - alpha * l1, 0), var)
    return (where(l1 > 0, shrunk, var) / (1 + l2 * alpha),)


def _proximal_adagrad(
    var: Any, accum: Any, lr: Any, l1: Any, l2: Any, grad: Any
) -> tuple[Any, ...]:
    accum = accum + grad * grad
    return *_proximal(var, lr * (1 / sqrt(accum)), l1, l2, grad), accum


def _adadelta(var: Any, accum: Any, accum_update: Any, *inputs: Any) -> tuple[Any, ...]:
    lr, rho, epsilon, grad = inputs
    accum = accum * rho + grad * grad * (1 - rho)
    update = sqrt(accum_update + epsilon) * (1 / sqrt(accum + epsilon)) * grad
    return var - update * lr, accum, accum_update * rho + update * update * (1 - rho)


def _ftrl_terms(accum: Any, grad: Any, lr_power: Any) -> tuple[Any, ...]:
    grown = accum + grad * grad
    scale = power(grown, -lr_power)
    return grown, scale, scale - power(accum, -lr_power)


def _soft_threshold(linear: Any, threshold: Any, quadratic: Any) -> Any:
    return where(abs(linear) > threshold, (copysign(threshold, linear) - linear) / quadratic, 0)


def _ftrl(var: Any, accum: Any, linear: Any, *inputs: Any) -> tuple[Any, ...]:
    grad, lr, l1, l2, *shrinkage, lr_power = inputs
    accum, scale, growth = _ftrl_terms(accum, grad, lr_power)
    pull = grad + 2 * shrinkage[0] * var if shrinkage else grad
    linear = linear + (pull - growth / lr * var)
    return _soft_threshold(linear, l1, scale / lr + 2 * l2), accum, linear


def _scaled_ftrl(var: Any, accum: Any, linear: Any, *inputs: Any) -> tuple[Any, ...]:
    grad, lr, l1, l2, *shrinkage, lr_power = inputs
    accum, scale, growth = _ftrl_terms(accum, grad, lr_power)
    pull = grad + 2 * shrinkage[0] * var if shrinkage else grad
    linear = linear + (pull * lr - growth * var)
    return _soft_threshold(linear, l1 * lr, scale + 2 * l2 * lr), accum, linear


class Apply(Update):
    """One step of `formula`, or of `switched[1]` if the attribute `switched[0]` is not default."""

    allowed_types = FLOATS
    formula: Formula
    switched: tuple[str, Formula] | None
    names: Sequence[str]  # of the inputs, in order

    def shapes(self, op: Operation) -> list[Shape]:
        known = [variable_shape(tensor) for tensor in op.inputs]
        return [self.common_shape(known)] * len(op.outputs)

    def common_shape(self, given: Sequence[Shape]) -> Shape:
        """The shape of the variables, once it is checked that all inputs agree with it."""
        inputs = dict(zip(self.names, given))
        common, indices = given[0], inputs.pop("indices", None)
        for name, shape in inputs.items():
            if name in self.updates:
                common = shapes.merge(common, shape)
            elif name not in optimizer_faults.GRADIENT_NAMES:
                if shape:
                    raise ValueError(f"{name} must be a scalar, not {shapes.describe(shape)}")
            elif "indices" not in self.names:
                common = shapes.merge(common, shape)
            elif common == ():
                raise ValueError("a scalar variable has no rows to update")
            elif common is not None:
                shapes.merge(shapes.with_rank(indices, 1) + common[1:], shape)
        return common

    def arrays(self, op: Operation, inputs: Sequence[Any]) -> dict[str, np.ndarray]:
        dtype = op.attrs["T"].numpy
        arrays = {
            name: read_as(value, dtype) if name in self.updates else value
            for name, value in zip(self.names, inputs)
        }
        self.common_shape([array.shape for array in arrays.values()])
        return arrays

    def launch(self, op: Operation, program: Program, arrays: dict[str, np.ndarray]) -> None:
        formula = self.formula
        if self.switched and op.attrs[self.switched[0]] != self.defaults[self.switched[0]]:
            formula = self.switched[1]
        written = self.updates if op.attrs.get("update_slots", True) else self.updates[:1]
        elementwise(program, formula, *arrays.values(), out=tuple(arrays[n] for n in written))

    def explain(self, fault: Fault) -> Explanation | None:
        return optimizer_faults.explain(fault, self.names)


class DenseApply(Apply):
    is_elementwise = True

    def bind(self, op: Operation, program: Program, *inputs: Any) -> Any:
        self.launch(op, program, self.arrays(op, inputs))
        return self.result(op, inputs[0])


class SparseApply(Apply):
    """Takes out the rows that have a gradient, updates them as a dense op would, puts them back."""

    def compute(self, op: Operation, *inputs: Any) -> Any:
        arrays = self.arrays(op, inputs)
        indices = arrays.pop("indices")
        check_indices(op, self.names.index("indices"), indices, len(arrays["var"]), "rows")
        for chosen in _without_repeats(indices):
            rows = {name: arrays[name].take(indices[chosen], 0) for name in self.updates}
            program = Program()
            self.launch(op, program, arrays | rows | {"grad": arrays["grad"][chosen]})
            program.run()
            for name, values in rows.items():
                arrays[name][indices[chosen]] = values
        return self.result(op, inputs[0])


def _without_repeats(indices: np.ndarray) -> Iterator[np.ndarray | slice]:
    """The positions of each index's first occurrence, then of its second, and so on."""
    if len(set(indices.tolist())) == len(indices) > 0:  # as after the optimizers' `Unique`
        yield slice(None)
        return
    remaining = np.arange(len(indices))
    while remaining.size:
        _, first = np.unique(indices[remaining], return_index=True)
        yield remaining[first]
        remaining = np.delete(remaining, first)


def _register_rule(
    name: str,
    formula: Formula,
    variables: str,
    others: str,
    switch: tuple[str, bool, Formula] | None = None,
    sparse: bool = True,
) -> None:
    """`switch` is a boolean attribute, its default, and the formula for its other value."""
    updates = tuple(variables.split())
    layouts: dict[str, tuple[Apply, str]] = {"": (DenseApply(), others)}
    if sparse:
        layouts["Sparse"] = (
            SparseApply(),
            others.replace("delta", "grad").replace("grad", "grad indices"),
        )
    for layout, (definition, inputs) in layouts.items():
        names = (*updates, *inputs.split())
        for kind, variable, output in [
            ("", "Ref(T)", " out: Ref(T)"),
            ("Resource", "resource", ""),
        ]:
            types = dict.fromkeys(updates, variable) | {"indices": "Tindices"}
            fields = {
                "signature": ", ".join(f"{n}: {types.get(n, 'T')}" for n in names) + " ->" + output,
                "defaults": {"use_locking": False} | ({switch[0]: switch[1]} if switch else {}),
                "switched": switch and (switch[0], switch[2]),
            }
            op_type = f"{kind}{layout}Apply{name}"
            register(
                definition.variant(op_type, formula=formula, names=names, updates=updates, **fields)
            )


_register_rule("GradientDescent", _gradient_descent, "var", "alpha delta", sparse=False)
_register_rule(
    "Momentum",
    _momentum,
    "var accum",
    "lr grad momentum",
    ("use_nesterov", False, _nesterov_momentum),
)
_register_rule(
    "Adam",
    _adam,
    "var m v",
    "beta1_power beta2_power lr beta1 beta2 epsilon grad",
    ("use_nesterov", False, _nesterov_adam),
    sparse=False,
)
_register_rule("RMSProp", _rms_prop, "var ms mom", "lr rho momentum epsilon grad")
_register_rule(
    "CenteredRMSProp", _centered_rms_prop, "var mg ms mom", "lr rho momentum epsilon grad"
)
_register_rule("Adagrad", _adagrad, "var accum", "lr grad", ("update_slots", True, _frozen_adagrad))
_register_rule("ProximalGradientDescent", _proximal, "var", "alpha l1 l2 delta")
_register_rule("ProximalAdagrad", _proximal_adagrad, "var accum", "lr l1 l2 grad")
_register_rule("Adadelta", _adadelta, "var accum accum_update", "lr rho epsilon grad")
for _name, _penalties in {"Ftrl": "l1 l2", "FtrlV2": "l1 l2 l2_shrinkage"}.items():
    _register_rule(
        _name,
        _ftrl,
        "var accum linear",
        f"grad lr {_penalties} lr_power",
        ("multiply_linear_by_lr", False, _scaled_ftrl),
    )
