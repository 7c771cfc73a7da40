"""A graph of ops, the scopes in which ops are added to it, and the default graph."""

from __future__ import annotations

import contextlib
import difflib
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from nbtfdbg.graph import registry, shapes, signature, slots
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.model_spec import ModelSpec
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.source import user_stack

GRADIENT_OVERRIDE = "_gradient_op_type"  # the attribute that names the rule to use instead

_OP_NAME = re.compile(r"[A-Za-z0-9.][\w.\\/>-]*", re.ASCII)
_NESTED_SCOPE_NAME = re.compile(r"[\w.\\/>-]*", re.ASCII)


class ControlFlowContext(Protocol):
    """A `cond` branch or a `while_loop` under construction."""

    def admit(
        self, op_type: str, inputs: Sequence[Tensor], control_inputs: Sequence[Operation]
    ) -> tuple[Sequence[Tensor], Sequence[Operation]]:
        """The inputs that a new op must have instead, with outer tensors brought inside."""


class Scopes(threading.local):
    """What the enclosing `with` blocks of this thread give to each new op."""

    name = ""
    device = ""
    control_inputs: tuple[Operation, ...] = ()
    context: ControlFlowContext | None = None
    forward: Operation | None = None
    gradient_overrides: Mapping[str, str] = {}  # by op type, the name of another rule
    gradient_scope = ""  # the name of the `gradients` call that is applying a rule

    @contextlib.contextmanager
    def changed(self, **values: Any) -> Iterator[None]:
        before = {field: getattr(self, field) for field in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)


class Graph:
    """Ops by name, in the order they were made."""

    def __init__(self) -> None:
        self.seed: int | None = None
        self.finalized = False
        self.scopes = Scopes()
        self.edits = 0  # counts changes to existing ops, which outdate plans
        self.library: Any = None  # an imported file's function library, kept for export
        self.model: ModelSpec | None = None  # for a function of TensorFlow's
        self._ops: dict[str, Operation] = {}
        self._name_counts: dict[str, int] = {}
        self._collections: dict[Any, list[Any]] = {}
        self._lock = threading.RLock()

    @property
    def version(self) -> int:
        return len(self._ops)

    def create_op(
        self,
        op_type: str,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> Operation:
        """Adds an op in the current scopes. A name that ends in "/" is used as it is."""
        definition = registry.lookup(op_type)
        if definition is None:
            raise ValueError(f"No op of type {op_type!r} is registered.")
        name = name or op_type
        name = name[:-1] if name.endswith("/") else self.unique_name(name)
        if not _OP_NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name an op: use letters, digits and . _ - /")
        for tensor in inputs:
            self._check_member(tensor)
        scopes = self.scopes
        control_inputs: Sequence[Operation] = scopes.control_inputs
        if scopes.context is not None:
            inputs, control_inputs = scopes.context.admit(op_type, inputs, control_inputs)
        attrs = {**definition.defaults, **(attrs or {})}
        if op_type in scopes.gradient_overrides:
            attrs[GRADIENT_OVERRIDE] = scopes.gradient_overrides[op_type]
        output_types = [dtype for _, dtype in signature.spread(definition.arguments.outputs, attrs)]
        op = self.add_op(name, op_type, inputs, control_inputs, attrs, output_types)
        op.device, op.context, op.forward = scopes.device, scopes.context, scopes.forward
        op.stack = user_stack()
        try:
            infer_outputs(op, definition)
        except (ValueError, IndexError) as error:
            self.remove_op(op)
            given = ", ".join(f"{t.name} {shapes.describe(t.dims)}" for t in inputs)
            raise ValueError(f"Cannot build {name} ({op_type}) on {given}: {error}.") from None
        return op

    def add_op(
        self,
        name: str,
        op_type: str,
        inputs: Sequence[Tensor],
        control_inputs: Sequence[Operation],
        attrs: dict[str, Any],
        output_types: Sequence[DType],
    ) -> Operation:
        """Adds a node exactly as given, whatever the scopes and whether or not we can run it."""
        self._check_not_finalized()
        with self._lock:
            if name in self._ops:
                raise ValueError(f"The graph already has an op named {name!r}.")
            if ":" in name:
                raise ValueError(f"{name!r} has a ':', which only a tensor's name may.")
            op = Operation(self, name, op_type, inputs, control_inputs, attrs, output_types)
            self._ops[name] = op
            self._name_counts.setdefault(name.lower(), 1)
        return op

    def remove_op(self, op: Operation) -> None:
        """Takes back an op that nothing uses yet."""
        del self._ops[op.name]
        op.set_inputs(())

    def _check_not_finalized(self) -> None:
        if self.finalized:
            raise RuntimeError("This graph is finalized, so nothing can be added to it.")

    def _check_member(self, element: Tensor | Operation) -> None:
        if element.graph is not self:
            raise ValueError(
                f"{element.name} belongs to another graph. "
                "Was it made before tf.reset_default_graph(), or in an earlier --fresh cell?"
            )

    def finalize(self) -> None:
        self.finalized = True

    def _unsafe_unfinalize(self) -> None:
        self.finalized = False

    def as_default(self) -> contextlib.AbstractContextManager[Graph]:
        return _graphs.pushed(self)

    def as_graph_def(self, from_version: int | None = None, add_shapes: bool = False) -> Any:
        return slots.exporters["graph"](self, from_version or 0, add_shapes)

    # Finding ops and tensors

    def get_operations(self) -> list[Operation]:
        return list(self._ops.values())

    def has_op(self, name: str) -> bool:
        return name in self._ops

    def get_operation_by_name(self, name: str) -> Operation:
        if ":" in name:
            raise ValueError(f"{name!r} names a tensor; an op's name has no ':'.")
        if name not in self._ops:
            scoped = [each for each in self._ops if each.endswith(f"/{name}")]
            nearest = scoped[:3] or difflib.get_close_matches(name, self._ops, n=3)
            hint = f" The nearest are {', '.join(map(repr, nearest))}." if nearest else ""
            raise KeyError(f"The graph has no op named {name!r}.{hint}")
        return self._ops[name]

    def get_tensor_by_name(self, name: str) -> Tensor:
        op_name, _, index = name.rpartition(":")
        if not op_name or not index.isdecimal():
            raise ValueError(f"{name!r} is not a tensor's name, which looks like 'loss:0'.")
        outputs = self.get_operation_by_name(op_name).outputs
        if int(index) >= len(outputs):
            raise KeyError(f"There is no tensor {name!r}: its op has {len(outputs)} outputs.")
        return outputs[int(index)]

    def namesake(self, tensor: Tensor) -> Tensor:
        """This graph's tensor of the same name as another graph's, or else that one."""
        op = self._ops.get(tensor.op.name)
        return next(iter(op.outputs[tensor.value_index :]), tensor) if op else tensor

    def as_graph_element(
        self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True
    ) -> Any:
        """The tensor or op of this graph that a name, a variable or such an element means."""
        if isinstance(obj, bytes):
            obj = obj.decode()
        if isinstance(obj, str):
            names_tensor = ":" in obj or not allow_operation
            obj = self.get_tensor_by_name(obj) if names_tensor else self.get_operation_by_name(obj)
        elif hasattr(obj, "_as_graph_element"):
            obj = obj._as_graph_element()  # noqa: SLF001 (TensorFlow's protocol)
        is_tensor, is_operation = isinstance(obj, Tensor), isinstance(obj, Operation)
        if not ((is_tensor and allow_tensor) or (is_operation and allow_operation)):
            choices = {"Tensor": allow_tensor, "Operation": allow_operation}
            kinds = " or ".join(kind for kind in choices if choices[kind])
            raise TypeError(f"Expected a {kinds}, or its name, but got {obj!r:.80}.")
        self._check_member(obj)
        return obj

    # Scopes

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """`name` in the current scope, with a number added if it is taken (in any letter case)."""
        name = f"{self.scopes.name}/{name}" if self.scopes.name else name
        key, counts = name.lower(), self._name_counts
        with self._lock:
            number = counts.get(key, 0)
            while number and f"{key}_{number}" in counts:
                number += 1
            if mark_as_used:
                counts[key] = number + 1
                counts.setdefault(f"{key}_{number}" if number else key, 1)
        return f"{name}_{number}" if number else name

    def get_name_scope(self) -> str:
        return self.scopes.name

    @contextlib.contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        if name and not (_NESTED_SCOPE_NAME if self.scopes.name else _OP_NAME).fullmatch(name):
            raise ValueError(f"{name!r} cannot name a scope: use letters, digits and . _ - /")
        scope = "" if not name else name[:-1] if name.endswith("/") else self.unique_name(name)
        with self.scopes.changed(name=scope):
            yield f"{scope}/" if scope else ""

    def control_dependencies(
        self, control_inputs: Iterable[Any] | None
    ) -> contextlib.AbstractContextManager[None]:
        """New ops run after `control_inputs`. None leaves all dependencies and control flow."""
        if control_inputs is None:
            return self.scopes.changed(control_inputs=(), context=None)
        ops = list(self.scopes.control_inputs)
        for item in control_inputs:
            element = self.as_graph_element(getattr(item, "op", item))
            ops.append(element.op if isinstance(element, Tensor) else element)
        return self.scopes.changed(control_inputs=tuple(dict.fromkeys(ops)))

    def device(self, device_name_or_function: Any) -> contextlib.AbstractContextManager[None]:
        """Labels new ops with a device. Everything runs on this machine's CPU all the same."""
        name = device_name_or_function
        return self.scopes.changed(device=name if isinstance(name, str) else "")

    def gradient_override_map(
        self, op_type_map: Mapping[str, str]
    ) -> contextlib.AbstractContextManager[None]:
        """New ops of these types take the gradient of another type, or a registered one."""
        overrides = {**self.scopes.gradient_overrides, **op_type_map}
        return self.scopes.changed(gradient_overrides=overrides)

    def colocate_with(
        self, op: Any, ignore_existing: bool = False
    ) -> contextlib.AbstractContextManager[None]:
        return self.device(getattr(op, "device", ""))

    # Collections

    @property
    def collections(self) -> list[Any]:
        return list(self._collections)

    def get_all_collection_keys(self) -> list[str]:
        return [key for key in self._collections if isinstance(key, str)]

    def add_to_collection(self, name: Any, value: Any) -> None:
        self._check_not_finalized()
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        for name in dict.fromkeys([names] if isinstance(names, str) else names):
            self.add_to_collection(name, value)

    def get_collection_ref(self, name: Any) -> list[Any]:
        return self._collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        items = self._collections.get(name, [])
        if scope is None:
            return list(items)
        return [item for item in items if hasattr(item, "name") and re.match(scope, item.name)]

    def clear_collection(self, name: Any) -> None:
        self._check_not_finalized()
        self._collections.pop(name, None)


def infer_outputs(op: Operation, definition: registry.OpDef) -> None:
    """Gives an op's outputs their static shapes, and their values where those are known."""
    for tensor, shape in zip(op.outputs, definition.shapes(op), strict=True):
        tensor.dims = None if shape is None else tuple(s if s is None else int(s) for s in shape)
    for tensor, value in zip(op.outputs, definition.known_values(op) or ()):
        tensor.known_value = value


_graphs = slots.DefaultStack()
_global_graph = Graph()


def get_default_graph() -> Graph:
    return _graphs.top() or _global_graph


def is_in_graph_block() -> bool:
    return _graphs.top() is not None


def reset_default_graph() -> None:
    global _global_graph
    if is_in_graph_block():
        raise AssertionError(
            "The default graph cannot be reset inside `with graph.as_default()` or a session's "
            "`with` block. Leave the block first."
        )
    _global_graph = Graph()
