"""What all optimizers share: gradients, slot variables, and one update op for each variable."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from nbtfdbg.graph.graph import Graph, get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.nesting import flatten
from nbtfdbg.graph.operation import Operand, Operation, Tensor
from nbtfdbg.ops.builder.build import apply, apply_op, cast, convert, name_scope
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.tf._api.control.gradients import gradients
from nbtfdbg.tf._api.framework import constant, control_dependencies, group, init_scope
from nbtfdbg.tf._api.state.variables import Variable


def create_slot(primary: Variable | Tensor, name: str, initial_value: Any) -> Variable:
    """A variable of `primary`'s kind that is named after it. A number fills its shape."""

    def filled() -> Tensor:
        label = {0: "zeros", 1: "ones"}.get(initial_value, "Const")
        if primary.shape.is_fully_defined():
            sizes = primary.shape.as_list()
        else:
            source = primary.initialized_value() if isinstance(primary, Variable) else primary
            sizes = apply("Shape", source)
        return apply("Fill", sizes, constant(initial_value, primary.dtype), name=label)

    with primary.graph.as_default(), primary.graph.name_scope(None):
        return Variable(
            initial_value if isinstance(initial_value, Operand) else filled,
            trainable=False,
            validate_shape=primary.shape.is_fully_defined(),
            name=f"{primary.op.name}/{name}",
            use_resource=not primary.dtype.is_ref if isinstance(primary, Variable) else None,
        )


class Optimizer:
    """Base of the optimizers.

    A subclass either sets `_rule`, `_slot_values` and `_settings`, which describe one of the
    `Apply*` ops, or overrides `_apply_dense` and the other methods that TensorFlow documents.
    """

    GATE_NONE, GATE_OP, GATE_GRAPH = 0, 1, 2

    _rule = ""  # the op type, less "Apply" and its prefixes

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise ValueError("An optimizer needs a name.")
        self._use_locking = use_locking
        self._name = name
        self._slots: dict[str, dict[Variable, Variable]] = {}
        self._shared: dict[tuple[str, Graph], Variable] = {}
        self._slot_values: dict[str, float] = {}  # initial values, in the op's order
        self._settings: dict[str, Any] = {}  # numbers, tensors, or functions that give them
        self._attrs: dict[str, Any] = {}
        self._tensors: dict[str, Tensor] = {}
        self._casts: dict[tuple[Any, Any], Tensor] = {}

    def get_name(self) -> str:
        return self._name

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        return self._slots.get(name, {}).get(var)

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def variables(self) -> list[Variable]:
        """The optimizer's own variables in the default graph."""
        slots = [slot for by_variable in self._slots.values() for slot in by_variable.values()]
        own = [v for v in (*slots, *self._shared.values()) if v.graph is get_default_graph()]
        return sorted(own, key=lambda variable: variable.name)

    def minimize(
        self,
        loss: Any,
        global_step: Any = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Operation:
        pairs = self.compute_gradients(
            loss, var_list=var_list, gate_gradients=gate_gradients, grad_loss=grad_loss
        )
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self,
        loss: Any,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> list[tuple[Any, Variable]]:
        """Pairs of gradient and variable. The gradient is None where the loss does not use it."""
        loss = convert(loss() if callable(loss) else loss)
        if var_list is None:
            var_list = loss.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)
        variables = flatten(var_list)
        if not variables:
            raise ValueError("There are no variables to optimize: the graph has no trainable ones.")
        for item in (loss, *variables):
            if not item.dtype.is_floating:
                raise ValueError(
                    f"{item.name} is {item.dtype.base_dtype.name}, but only floating-point values "
                    "have gradients. Create counters with trainable=False."
                )
        return list(zip(gradients(loss, variables, grad_ys=grad_loss), variables))

    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Operation:
        given = list(grads_and_vars)
        pairs = [(grad, var) for grad, var in given if grad is not None]
        for _, var in given:
            if not isinstance(var, Variable):
                raise TypeError(f"Only variables can be optimized, and {var!r:.80} is not one.")
        if not pairs:
            raise ValueError(
                f"No gradients reach any of the variables {[var.name for _, var in given]}. Look "
                "between them and the loss for an op that has none, such as argmax or a cast."
            )
        variables = [var for _, var in pairs]
        with variables[0].graph.as_default():
            with init_scope():
                self._create_slots(variables)
            with name_scope(name, self._name) as scope:
                self._prepare()
                updates = self._update_all(pairs)
                if global_step is None:
                    train = self._finish(updates, scope)
                else:
                    with control_dependencies([self._finish(updates, "update")]):
                        train = global_step.assign_add(1, name=scope, read_value=False)
        train.graph.add_to_collection(GraphKeys.TRAIN_OP, train)
        return train

    def _update_all(self, pairs: Sequence[tuple[Any, Variable]]) -> list[Any]:
        grads = [g if isinstance(g, IndexedSlices) else convert(g) for g, _ in pairs]
        parts = [[g.values, g.indices] if isinstance(g, IndexedSlices) else [g] for g in grads]
        # One variable's gradient may read another, so none is written until all are known.
        with control_dependencies([group(parts, name="gradients_ready")]):
            return [self._update(grad, var) for grad, (_, var) in zip(grads, pairs)]

    def _update(self, grad: Any, var: Variable) -> Any:
        with name_scope(f"update_{var.op.name}"):
            if isinstance(grad, IndexedSlices):
                if var.constraint is not None:
                    raise RuntimeError(
                        f"{var.name} has a constraint, so it needs a dense gradient."
                    )
                return self._apply_sparse_duplicate_indices(grad, var)
            apply_dense = self._apply_dense if var.dtype.is_ref else self._resource_apply_dense
            update = apply_dense(grad, var)
            if var.constraint is None:
                return update
            with control_dependencies([update]):
                return var.assign(var.constraint(var.read_value()))

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for var in var_list:
            for slot_name, value in self._slot_values.items():
                self._get_or_make_slot(var, value, slot_name, self._name)

    def _get_or_make_slot(self, var: Variable, val: Any, slot_name: str, op_name: str) -> Variable:
        slots = self._slots.setdefault(slot_name, {})
        if var not in slots:
            slots[var] = create_slot(var, op_name, val)
        return slots[var]

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        return self._get_or_make_slot(var, 0, slot_name, op_name)

    def _prepare(self) -> None:
        self._casts = {}
        self._tensors = {
            name: convert(value() if callable(value) else value, name=name)
            for name, value in self._settings.items()
        }

    def _setting(self, name: str, var: Variable) -> Tensor:
        """A setting in the variable's dtype. The cast is made once for each dtype."""
        key = name, var.dtype.base_dtype
        if key not in self._casts:
            self._casts[key] = cast(self._tensors[name], var.dtype)
        return self._casts[key]

    def _inputs(self, var: Variable, gradient: Sequence[Tensor]) -> list[Tensor]:
        """The op's inputs after its variables. `gradient` is followed by its indices, if sparse."""
        return [*(self._setting(name, var) for name in self._tensors), *gradient]

    def _apply_rule(self, layout: str, var: Variable, *gradient: Tensor) -> Operation:
        if not self._rule:
            raise NotImplementedError(
                f"{type(self).__name__} must define _apply_{layout.lower() or 'dense'}."
            )
        kind = "" if var.dtype.is_ref else "Resource"
        slots = [self._slots[name][var].handle for name in self._slot_values]
        return apply_op(
            f"{kind}{layout}Apply{self._rule}",
            var.handle,
            *slots,
            *self._inputs(var, gradient),
            T=var.dtype,
            use_locking=self._use_locking,
            **self._attrs,
        )

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        return self._apply_rule("", var, grad)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Any:
        return self._apply_dense(grad, var)

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Any:
        """Sums the gradients of a repeated row first, since most rules are not linear."""
        rows, positions = apply("Unique", grad.indices)
        summed = apply("UnsortedSegmentSum", grad.values, positions, apply("Size", rows))
        return self._apply_sparse(IndexedSlices(summed, rows, grad.dense_shape), var)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        return self._apply_rule("Sparse", var, grad.values, grad.indices)

    def _finish(self, update_ops: Sequence[Any], name_scope: str) -> Operation:
        return group(update_ops, name=name_scope)
