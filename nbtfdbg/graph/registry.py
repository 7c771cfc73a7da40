"""What it means to define an op, and the table of all definitions."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from nbtfdbg.graph import signature as signatures
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.graph.state import RunContext
from nbtfdbg.kernels.program import Program

if TYPE_CHECKING:
    from nbtfdbg.graph.operation import Operation


class OpDef:
    """Everything about one op type: its arguments, shape rule, kernel, gradient and diagnosis.

    The kernel is one of `bind` (compiled, for numeric work), `compute` (NumPy, for strings and
    shapes that depend on data) and `execute` (with state). An op with `bind` and `compute` is
    bound wherever that is possible. A kernel takes one argument for each input tensor, never
    changes an input, and returns its output, or a tuple or list if there is not exactly one.
    A `ValueError` or `IndexError` from it becomes an `InvalidArgumentError`. (`**_` below only
    tells type checkers that an override may name its inputs.)
    """

    type: str = ""
    signature: str = "->"  # see `graph.signature`
    defaults: Mapping[str, Any] = {}  # attributes that a node may leave out

    # Inputs whose values `bind` reads, such as axes. Other inputs hold garbage until the run.
    static_inputs: Sequence[str] = ()
    # Inputs that are variables which the op writes. A kernel gets a `VariableBuffer` for each
    # input of type `Ref(T)` or `resource`.
    updates: Sequence[str] = ()
    # The op can give its first input, a variable, its first value. It is bound only after a read.
    initializes = False
    # The outputs depend on more than the inputs' values, so the op cannot be done ahead of time.
    stateful = False
    # Only the inputs' shapes matter, as for `Shape`.
    reads_only_shapes = False
    # Each output element is a copy of an input element, so that an index can be traced back.
    moves_elements = False
    # Each output element depends only on the input elements that broadcast to it.
    is_elementwise = False
    # The outputs are selections of one input, and may share its memory.
    is_view = False
    # Each output is the input at the same position, and has nothing to do with the others.
    is_pairwise = False
    # No output element falls when an input element of its dtype rises, as in a sum or a maximum.
    is_monotone = False
    # What the outputs keep to, whatever the inputs. An elementwise op's is found by running it.
    output_range: tuple[float, float] = (-math.inf, math.inf)
    # Some ordinary inputs have no finite result. An elementwise op says which by its hazards.
    has_singular_inputs = False
    # The inputs' values decide how many elements an output has, and it may have none.
    may_be_empty = False
    # The dtypes that attribute `T` may have. Empty means any.
    allowed_types: Sequence[Any] = ()

    def shapes(self, op: Operation) -> Sequence[Shape]:
        """The static shape of each output. Raises `ValueError` if the inputs cannot fit."""
        return [None] * len(op.outputs)

    def known_values(self, op: Operation) -> Sequence[np.ndarray | None] | None:
        """What is known of the outputs' values before a run; see `Tensor.known_value`."""
        return None

    def bind(self, op: Operation, program: Program, /, *inputs: Any, **_: Any) -> Any:
        """Adds launches to `program` that fill the returned buffers each time it runs."""
        raise NotImplementedError

    def compute(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        """The outputs, now."""
        program = Program()
        outputs = self.bind(op, program, *inputs)
        program.run()
        return outputs

    def execute(self, op: Operation, context: RunContext, /, *inputs: Any, **_: Any) -> Any:
        """The outputs, now, for an op that uses variables, random state or the outside world."""
        return self.compute(op, *inputs)

    def gradient(self, op: Operation, /, *grads: Any, **_: Any) -> Any:
        """Builds the gradient for each input (None where there is none) from those of the outputs.

        An op that does not override this is not differentiable: gradients stop at it.
        """
        raise NotImplementedError

    def explain(self, fault: Fault) -> Explanation | None:
        """Why this op made a NaN or Inf. None leaves it to the general account of overflow."""
        return None

    def explain_gradient(self, forward: Operation, fault: Fault) -> Explanation | None:
        """Why an op of `forward`'s gradient made one. None leaves it to that op's `explain`."""
        return None

    def can_bind(self, op: Operation) -> bool:
        """Whether `bind` serves this node. Compiled kernels handle real numbers and bools."""
        if not self.overrides("bind"):
            return False
        dtypes = [tensor.dtype.base_dtype for tensor in (*op.inputs, *op.outputs)]
        return all(
            t.is_floating or t.is_integer or t.is_bool or (self.stateful and t.name == "resource")
            for t in dtypes
        )

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(OpDef, method)

    @property
    def is_differentiable(self) -> bool:
        return self.overrides("gradient")

    @property
    def arguments(self) -> signatures.Signature:
        return signatures.parse(self.signature)

    def variant(self, type: str, **changes: Any) -> OpDef:
        """The same definition under another op type, with some fields changed."""
        other = copy.copy(self)
        vars(other).update(changes, type=type)
        return other


Definition = TypeVar("Definition", bound=OpDef | type[OpDef])

_DEFINITIONS: dict[str, OpDef] = {}


def register(definition: Definition) -> Definition:
    """Adds an op to the registry. As a class decorator, it names the op after the class."""
    instance: Any = definition() if isinstance(definition, type) else definition
    if isinstance(definition, type) and "type" not in vars(definition):
        instance.type = definition.__name__
    signatures.parse(instance.signature)  # a mistake should show here, not at first use
    _DEFINITIONS[instance.type] = instance
    return definition


def lookup(op_type: str) -> OpDef | None:
    return _DEFINITIONS.get(op_type)


def definitions() -> list[OpDef]:
    return sorted(_DEFINITIONS.values(), key=lambda definition: definition.type)
