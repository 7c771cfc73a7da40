"""`tf.Variable`, and the functions that write to one."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable
from typing import Any

from tensorboard.compat.proto.variable_pb2 import VariableDef

from nbtfdbg.graph import slots
from nbtfdbg.graph.graph import Graph, get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operand, Operation, Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.arrays.slicing import MASKS
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.ops.builder.subscripts import subscript
from nbtfdbg.tf._api.framework import init_scope, resource_variables_enabled
from nbtfdbg.tf._api.state.initial_values import with_safe_reads

__all__ = [
    "Variable",
    "VariableAggregation",
    "VariableSynchronization",
    "assign",
    "assign_add",
    "assign_sub",
    "count_up_to",
    "is_variable_initialized",
    "scatter_add",
    "scatter_div",
    "scatter_max",
    "scatter_min",
    "scatter_mul",
    "scatter_nd_add",
    "scatter_nd_sub",
    "scatter_nd_update",
    "scatter_sub",
    "scatter_update",
]

# These say how replicas of a variable are kept in step. There is only one replica here.
VariableAggregation = enum.Enum("VariableAggregation", "NONE SUM MEAN ONLY_FIRST_REPLICA", start=0)
VariableSynchronization = enum.Enum(
    "VariableSynchronization", "AUTO NONE ON_WRITE ON_READ", start=0
)


def _scatter_method(op_type: str) -> Callable[..., Tensor]:
    def method(
        self: Variable, sparse_delta: Any, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        if not isinstance(sparse_delta, IndexedSlices):
            raise TypeError(f"Expected tf.IndexedSlices, but got {sparse_delta!r:.80}.")
        return _write(op_type, self, [sparse_delta.indices, sparse_delta.values], name)

    return method


class Variable(Operand):
    """A value that a session keeps between runs.

    `handle` is the tensor that stands for the variable itself, which updates take and gradients
    are taken against: a resource handle or, for a reference variable, a tensor of a `_ref` dtype.
    """

    slice_info: Any = None  # where a variable from a file lies in a partitioned one

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Iterable[str] | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        *,
        dtype: Any = None,
        constraint: Callable[[Any], Any] | None = None,
        use_resource: bool | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        expected_shape: Any = None,  # TensorFlow ignores it too
        shape: Any = None,
    ) -> None:
        if initial_value is None:
            raise ValueError("A variable needs an initial_value.")
        if isinstance(collections, str):
            raise ValueError(f"collections must be a list of names, such as [{collections!r}].")
        if trainable is None:
            trainable = synchronization is not VariableSynchronization.ON_READ
        self.trainable = bool(trainable)
        self.constraint = constraint
        self._is_resource = resource_variables_enabled() if use_resource is None else use_resource
        with name_scope(name, "Variable", [initial_value]) as scope, init_scope():
            value = self._convert_initial_value(initial_value, dtype)
            if shape is None and validate_shape and not self._is_resource:
                _require_known_shape(value)
            if shape is None:
                shape = value.shape if validate_shape else None
            self.initial_value = with_safe_reads(value, scope[:-1].rpartition("/")[2])
            self._declare(scope, TensorShape(shape), validate_shape)
        keys = [GraphKeys.GLOBAL_VARIABLES] if collections is None else list(collections)
        if self.trainable:
            keys = [*keys, GraphKeys.TRAINABLE_VARIABLES]
        self.graph.add_to_collections(keys, self)

    def _convert_initial_value(self, value: Any, dtype: Any) -> Tensor:
        if callable(value) or self._is_resource:
            with name_scope("Initializer"):
                tensor = convert(value() if callable(value) else value, dtype, "initial_value")
        else:
            tensor = convert(value, dtype, "initial_value")
        if tensor.op.context is not None:
            raise ValueError(
                f"The initial value {tensor.name} was made inside tf.cond or tf.while_loop, where "
                "an initializer cannot reach it. Pass a function that makes it: lambda: ..."
            )
        return tensor

    def _declare(self, scope: str, shape: TensorShape, validate_shape: bool) -> None:
        value = self.initial_value
        dtype = value.dtype.base_dtype
        if self._is_resource:
            handle = apply(
                "VarHandleOp", shape=shape, dtype=dtype, shared_name=scope[:-1], name=scope
            )
            apply("VarIsInitializedOp", handle, name="IsInitialized/VarIsInitializedOp")
            self.initializer: Operation = apply("AssignVariableOp", handle, value, name="Assign")
            snapshot = apply("ReadVariableOp", handle, dtype=dtype, name="Read/ReadVariableOp")
        else:
            handle = apply("VariableV2", shape=shape, dtype=dtype, name=scope)
            self.initializer = apply("Assign", handle, value, validate_shape=validate_shape).op
            snapshot = apply("Identity", handle, name="read")
        self.handle: Tensor = handle
        self._snapshot: Tensor = snapshot
        self.dtype = dtype if self._is_resource else dtype.as_ref

    def to_proto(self) -> VariableDef:
        return VariableDef(
            variable_name=self.name,
            initial_value_name=self.initial_value.name,
            initializer_name=self.initializer.name,
            snapshot_name=self._snapshot.name,
            save_slice_info_def=self.slice_info,
            is_resource=self._is_resource,
            trainable=self.trainable,
        )

    @classmethod
    def from_proto(cls, variable_def: VariableDef, import_scope: str | None = None) -> Variable:
        """The variable whose ops are in the default graph already."""

        def element(name: str) -> Any:
            prefix = f"{import_scope}/" if import_scope else ""
            return get_default_graph().as_graph_element(prefix + name)

        self = cls.__new__(cls)
        self.trainable, self.constraint = variable_def.trainable, None
        self._is_resource = variable_def.is_resource
        self.handle = element(variable_def.variable_name)
        self._snapshot = element(variable_def.snapshot_name)
        self.initializer = element(variable_def.initializer_name.removesuffix(":0"))
        self.initial_value = self.initializer.inputs[-1]
        self.dtype = self._snapshot.dtype if self._is_resource else self.handle.dtype
        if variable_def.HasField("save_slice_info_def"):
            self.slice_info = variable_def.save_slice_info_def
        return self

    @property
    def op(self) -> Operation:
        return self.handle.op

    @property
    def name(self) -> str:
        return self.handle.name

    @property
    def graph(self) -> Graph:
        return self.handle.graph

    @property
    def device(self) -> str:
        return self.handle.device

    @property
    def shape(self) -> TensorShape:
        return self._snapshot.shape

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        self._snapshot.set_shape(shape)
        if not self._is_resource:
            self.handle.set_shape(shape)

    def as_tensor(self) -> Tensor:
        """A resource variable is read afresh at each use; a reference variable has one read."""
        return self._read(self.handle) if self._is_resource else self._snapshot

    value = as_tensor

    def _as_graph_element(self) -> Tensor:
        return self._snapshot if self._is_resource else self.handle

    def _read(self, handle: Tensor) -> Tensor:
        if self._is_resource:
            value = apply("ReadVariableOp", handle, dtype=self.dtype)
        else:
            value = apply("Identity", handle, name="read")
        value.set_shape(self.shape)
        return value

    def read_value(self) -> Tensor:
        """A new read, which comes after the current control dependencies."""
        return self._read(self.handle)

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        """Some rows of the variable. Their gradient is an `IndexedSlices`."""
        if self._is_resource:
            return apply(
                "ResourceGather", self.handle, indices, dtype=self.dtype, name=name or "Gather"
            )
        return apply("GatherV2", self._snapshot, indices, 0, name=name)

    def is_initialized(self, name: str | None = None) -> Tensor:
        op_type = "VarIsInitializedOp" if self._is_resource else "IsVariableInitialized"
        return apply(op_type, self.handle, name=name)

    def initialized_value(self) -> Tensor:
        """The variable's value if it has one yet, and otherwise its initial value."""
        with name_scope(None, "cond", [self]), init_scope():
            ready = self.is_initialized()
            _, handle = apply("Switch" if self._is_resource else "RefSwitch", self.handle, ready)
            initial, _ = apply("Switch", self.initial_value, ready)
            return apply("Merge", [initial, self._read(handle)])[0]

    def assign(
        self,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        return _write("Assign", self, [value], name, read_value)

    def assign_add(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        return _write("AssignAdd", self, [delta], name, read_value)

    def assign_sub(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        return _write("AssignSub", self, [delta], name, read_value)

    scatter_update = _scatter_method("ScatterUpdate")
    scatter_add, scatter_sub = _scatter_method("ScatterAdd"), _scatter_method("ScatterSub")
    scatter_mul, scatter_div = _scatter_method("ScatterMul"), _scatter_method("ScatterDiv")
    scatter_min, scatter_max = _scatter_method("ScatterMin"), _scatter_method("ScatterMax")

    def scatter_nd_update(self, indices: Any, updates: Any, name: str | None = None) -> Tensor:
        return scatter_nd_update(self, indices, updates, name=name)

    def scatter_nd_add(self, indices: Any, updates: Any, name: str | None = None) -> Tensor:
        return scatter_nd_add(self, indices, updates, name=name)

    def scatter_nd_sub(self, indices: Any, updates: Any, name: str | None = None) -> Tensor:
        return scatter_nd_sub(self, indices, updates, name=name)

    def __getitem__(self, key: Any) -> Tensor:
        """A part of the value. A slice has an `assign` method, which gives the whole variable."""
        part: Any = subscript(self, key)
        if part.op.type == "StridedSlice":
            part.assign = functools.partial(self._assign_slice, part.op)
        return part

    def _assign_slice(self, read: Operation, val: Any, name: str | None = None) -> Tensor:
        masks = {mask: read.attrs[mask] for mask in MASKS}
        return _write("StridedSliceAssign", self, [*read.inputs[1:], val], name, **masks)

    def count_up_to(self, limit: int) -> Tensor:
        return count_up_to(self, limit)

    def eval(self, session: Any = None) -> Any:
        return slots.session_for(self.name, session).run(self)

    def load(self, value: Any, session: Any = None) -> None:
        """Gives the variable a value without adding an op to the graph."""
        slots.session_for(self.name, session).run(self.initializer, {self.initial_value: value})

    def __repr__(self) -> str:
        return f"<tf.Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}>"


def _require_known_shape(value: Tensor) -> None:
    if not value.shape.is_fully_defined():
        raise ValueError(
            f"The initial value {value.name} has the shape {value.shape}, which is partly unknown. "
            "Give it a fixed shape, or pass validate_shape=False."
        )


def _write(
    op_type: str,
    target: Any,
    arguments: list[Any],
    name: str | None,
    read_value: bool = True,
    **attrs: Any,
) -> Any:
    """Adds a reference variable's `op_type`, or its equivalent for a resource variable."""
    handle = target.handle if isinstance(target, Variable) else target
    if isinstance(handle, Tensor) and handle.dtype.is_ref:
        written = apply(op_type, handle, *arguments, name=name, **attrs)
        return written if read_value else written.op
    if not isinstance(target, Variable):
        raise TypeError(f"Only a variable can be written to, and {target!r:.80} is not one.")
    type_attr = "T" if op_type.startswith(("ScatterNd", "StridedSlice")) else "dtype"
    op_type = f"{op_type}VariableOp" if op_type.startswith("Assign") else f"Resource{op_type}"
    attrs.pop("validate_shape", None)  # a resource variable's shape was settled at its making
    op = apply(op_type, handle, *arguments, name=name, **attrs, **{type_attr: target.dtype})
    if not read_value:
        return op
    with target.graph.control_dependencies([op]):
        return target.read_value()


def assign(
    ref: Any,
    value: Any,
    validate_shape: bool | None = None,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Tensor:
    if isinstance(ref, Tensor) and hasattr(ref, "assign"):  # a slice of a variable
        return ref.assign(value, name=name)
    return _write("Assign", ref, [value], name, validate_shape=validate_shape)


def assign_add(
    ref: Any, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    return _write("AssignAdd", ref, [value], name)


def assign_sub(
    ref: Any, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    return _write("AssignSub", ref, [value], name)


def _scatter_function(kind: str) -> Callable[..., Tensor]:
    def scatter(
        ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        return _write("Scatter" + kind.title().replace("_", ""), ref, [indices, updates], name)

    scatter.__name__ = scatter.__qualname__ = f"scatter_{kind}"
    return scatter


scatter_update = _scatter_function("update")
scatter_add, scatter_sub = _scatter_function("add"), _scatter_function("sub")
scatter_mul, scatter_div = _scatter_function("mul"), _scatter_function("div")
scatter_min, scatter_max = _scatter_function("min"), _scatter_function("max")
scatter_nd_update = _scatter_function("nd_update")
scatter_nd_add, scatter_nd_sub = _scatter_function("nd_add"), _scatter_function("nd_sub")


def count_up_to(ref: Any, limit: int, name: str | None = None) -> Tensor:
    """The counter's value, after which it goes up by one. At `limit` it raises OutOfRangeError."""
    handle = ref.handle if isinstance(ref, Variable) else ref
    op_type = "CountUpTo" if handle.dtype.is_ref else "ResourceCountUpTo"
    return apply(op_type, handle, limit=limit, T=ref.dtype, name=name)


def is_variable_initialized(variable: Any) -> Tensor:
    if isinstance(variable, Variable):
        return variable.is_initialized()
    return apply("IsVariableInitialized", variable)
