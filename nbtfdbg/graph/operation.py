"""The nodes and edges of a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbtfdbg.graph import registry, shapes, signature, slots
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.shapes import Shape, TensorShape
from nbtfdbg.graph.source import SourceLine

if TYPE_CHECKING:
    from nbtfdbg.graph.graph import Graph


def _operator(name: str, reflected: bool = False) -> Callable[..., Tensor]:
    def method(*operands: Any) -> Tensor:
        return slots.operators[name](*(operands[::-1] if reflected else operands))

    return method


class Operand:
    """Python's operators, for tensors and for what converts to one, such as a variable."""

    __array_priority__ = 100  # makes `array * tensor` build an op

    def as_tensor(self) -> Tensor:
        raise NotImplementedError

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("invert")
    __getitem__ = _operator("getitem")

    def __iter__(self) -> Iterator[Tensor]:
        raise TypeError(f"{self!r} has no elements until it is run. Use tf.unstack or tf.map_fn.")

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise NotImplementedError(
            f"{self!r} has no value until it is run, so NumPy cannot use it. "
            "Use the tf function instead, or pass it to Session.run first."
        )


class Tensor(Operand):
    """One output of an op.

    `dims` is the static shape in its plain form. `known_value` is what is known of the value
    before any run: None, an array, or an object array with None for its unknown elements.
    """

    def __init__(self, op: Operation, value_index: int, dtype: DType) -> None:
        self.op = op
        self.value_index = value_index
        self.dtype = dtype
        self.name = f"{op.name}:{value_index}"
        self.dims: Shape = None
        self.known_value: np.ndarray | None = None
        self.used_by: list[Operation] = []  # once for each use; `Operation` keeps it true

    @property
    def graph(self) -> Graph:
        return self.op.graph

    @property
    def device(self) -> str:
        return self.op.device

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self.dims)

    @property
    def rank(self) -> int | None:
        return None if self.dims is None else len(self.dims)

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        try:
            self.dims = shapes.merge(self.dims, TensorShape(shape).sizes)
        except ValueError as error:
            raise ValueError(f"Cannot set the shape of {self.name}: {error}.") from None

    def consumers(self) -> list[Operation]:
        return list(self.used_by)

    def as_tensor(self) -> Tensor:
        return self

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        return slots.session_for(self.name, session).run(self, feed_dict)

    def __bool__(self) -> bool:
        raise TypeError(
            f"{self.name} has no value until it is run, so Python cannot branch on it. "
            "Use tf.cond or tf.where, or `is not None` to test whether it exists."
        )

    def __repr__(self) -> str:
        return f"<tf.Tensor {self.name!r} shape={self.shape} dtype={self.dtype.name}>"

    def __str__(self) -> str:
        return f'Tensor("{self.name}", shape={self.shape}, dtype={self.dtype.name})'


class Origin(NamedTuple):
    """The node of a file that an op was inlined from. The ops that route a call's values have
    the call's own origin."""

    function: str  # empty for the top-level graph
    node: str  # its name within that function
    call: str  # the op that called the function, named without any prefix of the import


class Operation:
    """One node. `Graph.create_op` makes them.

    `attrs` holds plain Python values, with the definition's defaults filled in. An op that
    `gradients` made has the op it differentiates as `forward`. `context` is the `cond` branch or
    `while_loop` in which it was built.
    """

    def __init__(
        self,
        graph: Graph,
        name: str,
        type: str,
        inputs: Sequence[Tensor],
        control_inputs: Sequence[Operation],
        attrs: dict[str, Any],
        output_types: Sequence[DType],
    ) -> None:
        self.graph = graph
        self.name = name
        self.type = type
        self.inputs: tuple[Tensor, ...] = ()
        self.control_inputs = list(control_inputs)
        self.attrs = attrs
        self.outputs = [Tensor(self, index, dtype) for index, dtype in enumerate(output_types)]
        self.id = graph.version
        self.device = ""
        self.stack: tuple[SourceLine, ...] = ()
        self.forward: Operation | None = None
        self.context: Any = None
        self.origin: Origin | None = None
        self.layer: str | None = None  # the Keras layer that made it
        self.is_stock = False  # made by the code of one of Keras's own layers, losses or the like
        self.replica: str | None = None  # such as "worker 1", in a graph that is spread out
        self._input_arguments: list[signature.Argument] = []
        self.set_inputs(inputs)

    @property
    def definition(self) -> registry.OpDef | None:
        return registry.lookup(self.type)

    @property
    def original(self) -> Operation:
        """The op that the user wrote: this one, or the one whose gradient it is part of."""
        op = self
        while op.forward is not None:
            op = op.forward
        return op

    @property
    def source(self) -> SourceLine | None:
        stack = self.original.stack
        return stack[0] if stack else None

    @property
    def traceback(self) -> list[tuple[str, int, str, str]]:
        return [(*line, line.text) for line in reversed(self.stack)]

    @property
    def node_def(self) -> Any:
        return slots.exporters["node"](self)

    def input_arguments(self) -> list[signature.Argument]:
        """For each input, the argument of the op's definition that it belongs to."""
        if not self._input_arguments and self.definition is not None:
            self.describe_inputs(self.definition)
        return self._input_arguments

    def describe_inputs(self, definition: registry.OpDef) -> None:
        """Says what `input_arguments` are, also for a type that only another engine defines."""
        spread = signature.spread(definition.arguments.inputs, self.attrs)
        self._input_arguments = [argument for argument, _ in spread]

    def get_attr(self, name: str) -> Any:
        if name not in self.attrs:
            raise ValueError(f"{self.name} has no attribute {name!r}; it has {sorted(self.attrs)}.")
        value = self.attrs[name]
        if isinstance(value, list):
            return [encoded(item) for item in value]
        return encoded(value)

    def values(self) -> tuple[Tensor, ...]:
        return tuple(self.outputs)

    def set_inputs(self, tensors: Iterable[Tensor]) -> None:
        """For an op that no plan has yet. A copy of a loop gets its inputs once all ops exist."""
        for tensor in self.inputs:
            tensor.used_by.remove(self)
        self.inputs = tuple(tensors)
        for tensor in self.inputs:
            tensor.used_by.append(self)

    def replace_input(self, index: int, tensor: Tensor) -> None:
        """Rewires one input, which is how a loop's cycle is closed."""
        self.inputs[index].used_by.remove(self)
        self.inputs = (*self.inputs[:index], tensor, *self.inputs[index + 1 :])
        tensor.used_by.append(self)
        self.graph.edits += 1

    def _add_control_input(self, op: Operation) -> None:
        if op not in self.control_inputs:
            self.control_inputs.append(op)
            self.graph.edits += 1

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        slots.session_for(self.name, session).run(self, feed_dict)

    def __repr__(self) -> str:
        return f"<tf.Operation {self.name!r} type={self.type}>"


def encoded(value: Any) -> Any:
    """An attribute's text as the bytes that a file has. Other values stay as they are."""
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value
