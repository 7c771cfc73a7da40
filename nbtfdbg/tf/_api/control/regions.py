"""The parts of a graph that a `cond` or a `while_loop` encloses, and their `Switch` plumbing.

An op's `context` is the region that its outputs are in. A region of a gradient mirrors a
`forward` one, whose values it gets as extra outputs: a branch merges each with a dummy, and a loop
collects each in a tensor list. So a gradient has no hidden state, and can be differentiated too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import Graph, get_default_graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.shapes import Shape, TensorShape
from nbtfdbg.ops.builder.build import apply, apply_op, cast, constant, convert, shape_of
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.ops.control.tensor_lists import ANY_SHAPE, NO_LIMIT


@contextlib.contextmanager
def building_in(graph: Graph, region: Region | None) -> Iterator[None]:
    with graph.as_default(), graph.scopes.changed(context=region, control_inputs=()):
        yield


def enclosing(region: Any) -> Iterator[Region]:
    """`region` and those around it, innermost first."""
    while region is not None:
        yield region
        region = region.outer


def innermost_loop(region: Any) -> Loop | None:
    return next((each for each in enclosing(region) if isinstance(each, Loop)), None)


def _is_in(op: Operation, region: Region | None) -> bool:
    """Whether `region` can use the op as it is. As in TensorFlow, a branch's ops may leak out."""
    context = op.context
    while context is not region and isinstance(context, Branch):
        context = context.outer
    return context is region


def _bring(region: Region | None, tensor: Tensor) -> Tensor:
    if region is not None:
        return region.capture(tensor)
    _require_outside_loops(tensor.op)
    return tensor


def _require_outside_loops(op: Operation) -> None:
    if loop := innermost_loop(op.context):
        raise ValueError(
            f"{op.name} is inside the loop {loop.name}, so it cannot be used outside it. "
            "Return it as a loop variable, or write it to a TensorArray."
        )


def plumb(region: Region | None, op_type: str, *inputs: Any, **attrs: Any) -> Operation:
    """Adds an op that crosses a region's edge, with exactly these inputs."""
    with building_in(get_default_graph(), None):
        op = apply_op(op_type, *inputs, **attrs)
    op.context = region
    return op


def empty_list(dtype: dtypes.DType) -> Tensor:
    return apply("EmptyTensorList", ANY_SHAPE, NO_LIMIT, element_dtype=dtype.base_dtype)


class Switched(NamedTuple):
    """One `side` of a `Switch` of `value`."""

    value: Tensor
    predicate: Tensor
    side: int


class Region:
    """A `ControlFlowContext`. Ops that nothing else holds back wait for its `pivot`."""

    pivot: Operation

    def __init__(self, forward: Any) -> None:
        self.graph = get_default_graph()
        self.outer: Region | None = self.graph.scopes.context  # type: ignore[assignment]
        self.forward = forward
        self.origins: dict[Tensor, Tensor] = {}  # for each captured tensor, the one outside
        self._inner: dict[Tensor, Tensor] = {}
        self._exports: dict[Tensor, Tensor] = {}

    @property
    def construct(self) -> Conditional | Loop:
        raise NotImplementedError

    def inside(self) -> contextlib.AbstractContextManager[None]:
        return building_in(self.graph, self)

    def outside(self) -> contextlib.AbstractContextManager[None]:
        return building_in(self.graph, self.outer)

    def admit(
        self, op_type: str, inputs: Sequence[Tensor], control_inputs: Sequence[Operation]
    ) -> tuple[Sequence[Tensor], Sequence[Operation]]:
        inputs = [self.capture(tensor) for tensor in inputs]
        controls = [self.capture_control(op) for op in control_inputs]
        if not any(map(self._holds_back, inputs)):
            controls.append(self.pivot)
        return inputs, list(dict.fromkeys(controls))

    def capture(self, tensor: Tensor) -> Tensor:
        """The tensor that stands for `tensor` in this region."""
        if _is_in(tensor.op, self):
            return tensor
        if tensor not in self._inner:
            if self.forward is not None and _is_in(tensor.op, self.forward):
                self._inner[tensor] = self._recall(tensor)
            else:
                outer = _bring(self.outer, tensor)
                if outer not in self._inner:
                    self._inner[outer] = self._enter(outer)
                    self.origins[self._inner[outer]] = outer
                self._inner[tensor] = self._inner[outer]
        return self._inner[tensor]

    def export(self, tensor: Tensor) -> Tensor:
        """A tensor of the outer region from which a gradient can get `tensor`'s value back."""
        if tensor not in self._exports:
            value = tensor
            if tensor.dtype is dtypes.resource:  # TensorFlow's lists cannot hold a bare handle
                with self.inside():
                    value = apply("OptionalFromValue", [tensor])
            self._exports[tensor] = self._export(value)
        return self._exports[tensor]

    def as_switched(self, tensor: Tensor) -> Switched | None:
        """For a tensor that may be dead while this region runs, as only an imported one's is."""
        return None

    def _recall(self, tensor: Tensor) -> Tensor:
        if tensor in self.forward.origins:
            return self.capture(self.forward.origins[tensor])
        with self.inside():
            if switched := self.forward.as_switched(tensor):
                value = apply("Switch", switched.value, switched.predicate)[switched.side]
                value.dims = tensor.dims
                return value
            if tensor.op.type == "Const":
                return constant(tensor.op.attrs["value"])
            exported, dtype = self.forward.export(tensor), tensor.dtype.base_dtype
            if dtype is dtypes.resource:
                wrapped = self._restore(exported, dtypes.variant)
                attrs: Any = {"output_types": [dtype], "output_shapes": [TensorShape(None)]}
                (value,) = apply("OptionalGetValue", wrapped, **attrs)
            else:
                value = self._restore(exported, dtype)
        value.dims, value.known_value = tensor.dims, tensor.known_value
        return value

    def capture_control(self, op: Operation) -> Operation:
        if _is_in(op, self):
            return op
        if self.forward is not None and _is_in(op, self.forward):
            return self.pivot  # the forward region is over before its gradient begins
        return self._wait_for_outer(op)

    def _holds_back(self, tensor: Tensor) -> bool:
        """Whether the tensor is dead whenever this region must not run."""
        raise NotImplementedError

    def _enter(self, tensor: Tensor) -> Tensor:
        raise NotImplementedError

    def _wait_for_outer(self, op: Operation) -> Operation:
        raise NotImplementedError

    def _export(self, tensor: Tensor) -> Tensor:
        raise NotImplementedError

    def _restore(self, exported: Tensor, dtype: dtypes.DType) -> Tensor:
        raise NotImplementedError


class Branch(Region):
    """One side of a `Conditional`. `index` is 0 for false and 1 for true, as in a `Switch`."""

    def __init__(self, conditional: Conditional, index: int, gate: Tensor, forward: Any) -> None:
        super().__init__(forward)
        self.conditional = conditional
        self.index = index
        self.pivot = plumb(self, "Identity", gate, name=("switch_f", "switch_t")[index])

    @property
    def construct(self) -> Conditional:
        return self.conditional

    def _holds_back(self, tensor: Tensor) -> bool:
        return True

    def _enter(self, tensor: Tensor) -> Tensor:
        op_type = "RefSwitch" if tensor.dtype.is_ref else "Switch"
        switch = plumb(self, op_type, tensor, self.conditional.predicate, name="Switch")
        return switch.outputs[self.index]

    def _wait_for_outer(self, op: Operation) -> Operation:
        if self.outer is None:
            _require_outside_loops(op)
            return op
        return self.outer.capture_control(op)

    def _export(self, tensor: Tensor) -> Tensor:
        with self.conditional.branches[1 - self.index].inside():
            dummy = dummy_of(tensor.dtype.base_dtype)
        return self.conditional.merge(*((dummy, tensor) if self.index else (tensor, dummy)))

    def _restore(self, exported: Tensor, dtype: dtypes.DType) -> Tensor:
        return self.capture(exported)


def dummy_of(dtype: dtypes.DType) -> Tensor:
    if dtype is dtypes.variant:
        return empty_list(dtypes.float32)
    return constant(b"" if dtype is dtypes.string else False, dtype)


class Conditional:
    """Two branches, and the `Merge` ops that are their `results`."""

    def __init__(self, predicate: Tensor, forward: Conditional | None = None) -> None:
        gates = apply("Switch", predicate, predicate)
        self.predicate: Tensor = apply("Identity", predicate, name="pred_id")
        self.branches: list[Branch] = [
            Branch(self, index, gate, forward and forward.branches[index])
            for index, gate in enumerate(gates)
        ]
        self.results: dict[Operation, None] = {}

    @property
    def inputs(self) -> list[Tensor]:
        return [tensor for branch in self.branches for tensor in branch.origins.values()]

    def merge(self, *values: Any) -> Any:
        """The false branch's value or the true one's. If either is sparse, so is the result."""
        if any(isinstance(value, IndexedSlices) for value in values):
            parts = []
            for branch, value in zip(self.branches, values):
                with branch.inside():
                    parts.append(_sparse_parts(value))
            return IndexedSlices(*(None if None in p else self.merge(*p) for p in zip(*parts)))
        inputs = [branch.capture(value) for branch, value in zip(self.branches, values)]
        op = plumb(self.branches[0].outer, "Merge", inputs)
        self.results[op] = None
        return op.outputs[0]


def _sparse_parts(value: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    if not isinstance(value, IndexedSlices):
        sizes = shape_of(value)
        return value, apply("Range", 0, sizes[0], 1), sizes
    shape = None if value.dense_shape is None else cast(convert(value.dense_shape), dtypes.int32)
    return convert(value.values), cast(convert(value.indices), dtypes.int32), shape


@dataclass(eq=False)
class LoopVariable:
    """One value on its way round a loop. The condition sees `merged`, and the body `value`."""

    initial: Tensor
    merged: Tensor
    value: Tensor = field(init=False)
    next: Tensor = field(init=False)
    exit: Tensor = field(init=False)


class Loop(Region):
    """Add variables, set the condition, then close each. More can be added at any time."""

    position: Tensor  # in a gradient's loop, the forward pass that this pass is about

    def __init__(
        self, parallel_iterations: int = 10, back_prop: bool = True, forward: Loop | None = None
    ) -> None:
        super().__init__(forward)
        self.name = self.graph.unique_name("while_context")
        self.back_prop = back_prop
        self.variables: list[LoopVariable] = []
        self.results: dict[Operation, None] = {}
        self._attrs: dict[str, Any] = {
            "frame_name": self.name,
            "parallel_iterations": parallel_iterations,
        }
        self._condition: Tensor | None = None
        self._passes: Tensor | None = None

    @property
    def construct(self) -> Loop:
        return self

    @property
    def inputs(self) -> list[Tensor]:
        return [*(variable.initial for variable in self.variables), *self.origins.values()]

    def add_variable(
        self, initial: Tensor, dims: Shape, after: Sequence[Operation] = ()
    ) -> LoopVariable:
        with self.outside(), self.graph.control_dependencies(after):
            enter = apply_op("Enter", initial, **self._attrs)
        enter.context = self
        merge = plumb(self, "Merge", enter.outputs * 2)  # `close` replaces the second
        merge.outputs[0].dims = dims
        variable = LoopVariable(enter.inputs[0], merge.outputs[0])
        if not self.variables:
            self.pivot = merge
        self.variables.append(variable)
        if self._condition is not None:
            self._split(variable)
        return variable

    def set_condition(self, predicate: Tensor) -> None:
        with self.inside():
            self._condition = apply("LoopCond", predicate)
        for variable in self.variables:
            self._split(variable)
        self.pivot = self.variables[0].value.op

    def _split(self, variable: LoopVariable) -> None:
        leaving, staying = plumb(self, "Switch", variable.merged, self._condition).outputs
        variable.value = plumb(self, "Identity", staying).outputs[0]
        variable.exit = plumb(self.outer, "Exit", leaving).outputs[0]
        self.results[variable.exit.op] = None

    def close(self, variable: LoopVariable, value: Tensor) -> Tensor:
        """Sends `value` round for the next pass, and gives the variable's value after the last."""
        # A value that the condition made is alive in the last pass too, so the pivot must gate it.
        with self.inside(), self.graph.control_dependencies([self.pivot]):
            back_edge = apply_op("NextIteration", value)
        variable.next = back_edge.inputs[0]
        variable.merged.op.replace_input(1, back_edge.outputs[0])
        return variable.exit

    def collect(self, tensor: Tensor) -> Tensor:
        """A tensor list, outside the loop, of the value that `tensor` had in each pass."""
        with self.outside():
            variable = self.add_variable(empty_list(tensor.dtype), ())
        with self.inside():
            return self.close(variable, apply("TensorListPushBack", variable.value, tensor))

    _export = collect

    def count_passes(self) -> Tensor:
        if self._passes is None:
            with self.outside():
                counter = self.add_variable(constant(0, name="pass_count"), ())
            with self.inside():
                self._passes = self.close(counter, counter.value + 1)
        return self._passes

    def reversed(self) -> Loop:
        """A new loop with a pass for each of this one's, last first."""
        loop = Loop(self._attrs["parallel_iterations"], forward=self)
        remaining = loop.add_variable(self.count_passes(), ())
        with loop.inside():
            loop.set_condition(remaining.merged > 0)
            loop.position = remaining.value - 1
            loop.close(remaining, loop.position)
        return loop

    def _restore(self, exported: Tensor, dtype: dtypes.DType) -> Tensor:
        with self.outside():
            shape = constant(ANY_SHAPE)
        return apply("TensorListGetItem", exported, self.position, shape, element_dtype=dtype)

    def _holds_back(self, tensor: Tensor) -> bool:
        return tensor not in self.origins

    def _enter(self, tensor: Tensor) -> Tensor:
        op_type = "RefEnter" if tensor.dtype.is_ref else "Enter"
        enter = plumb(self, op_type, tensor, name="Enter", is_constant=True, **self._attrs)
        return enter.outputs[0]

    def _wait_for_outer(self, op: Operation) -> Operation:
        if self.outer is None:
            _require_outside_loops(op)
        # A control edge cannot cross into a loop, but a value that waited for the op can.
        with self.outside(), self.graph.control_dependencies([op]):
            token = constant(True, name="after")
        return self.capture(token).op
