"""The family of ops that apply one formula to each element, with broadcasting.

A whole op, with its kernel, gradient and diagnosis, is one definition:

    define(
        "Log1p", UNARY, functions.log1p,
        derivative=lambda grad, x, y: grad / (1 + x),
        hazards=[Hazard(lambda x: x <= -1, "{0} is not above -1", Fix("check_domain"))],
    )
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.errors import OpError, UnimplementedError
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.functions import copysign
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder.build import apply, conjugate, sum_to_shape_of
from nbtfdbg.ops.common.hazards import Hazard, first_explanation
from nbtfdbg.ops.common.partial_values import partly_known, with_unknowns
from nbtfdbg.ops.common.precision import FLOATS

UNARY = "x: T -> y: T"
BINARY = "x: T, y: T -> z: T"
FROM_OUTPUT = "y: T, dy: T -> z: T"  # a gradient op that needs only the forward op's output

SIGNED = (dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64)
INTEGERS = (*SIGNED, dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64)
NUMBERS = (*FLOATS, *INTEGERS)
COMPLEX = (dtypes.complex64, dtypes.complex128)


@dataclass(eq=False)
class Elementwise(OpDef):
    """An op whose every output element is `formula` of the input elements that broadcast to it.

    formula: takes one traced expression for each input, then one for each float attribute in
        `defaults`. None leaves all the work to `numpy`.
    numpy: the same function of arrays. It serves strings and small integers such as shapes.
    on_complex: the same function, if it is analytic, of complex arrays, which have no kernels.
    derivative: takes the output's gradient, the inputs and the output, and gives each input's
        gradient before broadcasting is undone. Without it, gradients stop at the op.
    hazards, gradient_hazards: the ways in which the op, or its gradient, makes NaN or Inf.
        The first that applies is the explanation.
    guarded: the call with its input made safe, for users who mask its result with `tf.where`.
    """

    type: str = field()  # a bare annotation would inherit the default of `OpDef`
    signature: str = field()
    formula: Callable[..., Any] | None
    _: KW_ONLY
    numpy: Callable[..., Any] | None = None
    on_complex: Callable[..., Any] | None = None
    derivative: Callable[..., Any] | None = None
    hazards: Sequence[Hazard] = ()
    gradient_hazards: Sequence[Hazard] = ()
    guarded: Fix | None = None
    allowed_types: Sequence[DType] = FLOATS
    defaults: Mapping[str, Any] = field(default_factory=dict)

    is_elementwise = True

    def __post_init__(self) -> None:
        if self.on_complex and self.allowed_types:
            self.allowed_types = (*self.allowed_types, *COMPLEX)

    def shapes(self, op: Operation) -> list[Shape]:
        return [shapes.broadcast(*(tensor.dims for tensor in op.inputs))]

    def known_values(self, op: Operation) -> list[np.ndarray | None] | None:
        operands = partly_known(op) if self.numpy else None
        if operands is None:
            return None
        values, unknowns = zip(*operands)
        try:
            result = self.compute(op, *values)
        except OpError:
            return None  # the run reports it, if this op is ever run
        return [with_unknowns(result, np.any(np.broadcast_arrays(*unknowns), axis=0))]

    def can_bind(self, op: Operation) -> bool:
        return self._has_kernel(op)

    def _has_kernel(self, op: Operation) -> bool:
        """`compute` asks this, since a kernel provider may turn `can_bind` off."""
        return self.formula is not None and super().can_bind(op)

    def bind(self, op: Operation, program: Program, /, *inputs: Any, **_: Any) -> Any:
        shapes.broadcast(*(x.shape for x in inputs))
        names = [name for name, default in self.defaults.items() if isinstance(default, float)]
        attributes = [np.array(op.attrs[name], inputs[0].dtype) for name in names]
        assert self.formula is not None
        return elementwise(program, self.formula, *inputs, *attributes)

    def compute(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        # Floats always take the kernel, since NumPy rounds otherwise and keeps denormals.
        has_floats = any(tensor.dtype.is_floating for tensor in op.inputs)
        if self._has_kernel(op) and (has_floats or self.numpy is None):
            return super().compute(op, *inputs)
        function = self.on_complex if op.inputs[0].dtype.is_complex else None
        function = function or self.numpy
        if function is None:
            dtype = op.inputs[0].dtype.base_dtype.name
            raise UnimplementedError(None, op, f"{self.type} cannot run on {dtype} here.")
        shapes.broadcast(*map(np.shape, inputs))
        with np.errstate(all="ignore"):
            return np.asarray(function(*inputs), op.outputs[0].dtype.numpy, order="C")

    @property
    def is_differentiable(self) -> bool:
        return self.derivative is not None

    def gradient(self, op: Operation, /, *grads: Any, **_: Any) -> list[Tensor | None]:
        assert self.derivative is not None
        # The gradient of a complex function goes by the conjugate of its derivative.
        is_analytic = self.on_complex is not None
        given = [conjugate(grad) if is_analytic else grad for grad in grads]
        found = self.derivative(*given, *op.inputs, *op.outputs)
        found = found if isinstance(found, list | tuple) else [found]
        found = [conjugate(g) if is_analytic and g is not None else g for g in found]
        return [
            sum_to_shape_of(x, grad) if grad is not None and _may_broadcast(op, x) else grad
            for x, grad in zip(op.inputs, found)
        ]

    def explain(self, fault: Fault) -> Explanation | None:
        return first_explanation(self.hazards, fault.op, fault, self.guarded)

    def explain_gradient(self, forward: Operation, fault: Fault) -> Explanation | None:
        return first_explanation(self.gradient_hazards, forward, fault, self.guarded)


def _may_broadcast(op: Operation, tensor: Tensor) -> bool:
    return any(other is not tensor and other.dims != () for other in op.inputs)


def define(type: str, signature: str, formula: Callable[..., Any] | None, **fields: Any) -> OpDef:
    """Registers an `Elementwise` op."""
    return register(Elementwise(type, signature, formula, **fields))


def flushed(x: Any) -> Any:
    """In a formula, `x` with denormals as zeros. The C library reads bits, and gives stray NaNs."""
    return x if x.dtype.kind in "iu" else copysign(x + 0.0, x)


def zero_for(tensor: Tensor) -> np.ndarray:
    """A scalar zero for the branch of a `SelectV2` that passes no gradient."""
    return np.zeros((), tensor.dtype.numpy)


def split_by(condition: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """`grad` where `condition` holds and where it does not, each with zeros elsewhere."""
    zero = zero_for(grad)
    return apply("SelectV2", condition, grad, zero), apply("SelectV2", condition, zero, grad)
