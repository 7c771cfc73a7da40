"""What is to change in a program, before anyone has looked at how it is written."""

from __future__ import annotations

import enum
from typing import NamedTuple

from nbtfdbg.graph.source import Stack


class NewNumber(NamedTuple):
    """`name` is Keras's for the argument, such as "learning_rate", "rate" or "clipnorm", or else
    "penalty" for a regularizer's factor. `old` may have been rounded to float32."""

    stack: Stack
    name: str
    old: float
    new: float


class NewActivation(NamedTuple):
    """By Keras's names, such as "relu". None is no activation."""

    stack: Stack
    old: str | None
    new: str | None


class NewLoss(NamedTuple):
    """`name` is Keras's, such as "binary_crossentropy". None keeps the loss that is there."""

    stack: Stack
    name: str | None
    from_logits: bool


class NewMetric(NamedTuple):
    """By the classes' names."""

    stack: Stack
    old: str
    new: str


class DefaultInitializers(NamedTuple):
    """Glorot's uniform weights, and biases of 0."""

    stack: Stack


class NewKeyword(NamedTuple):
    """An argument of the call itself, such as `shuffle=True`."""

    stack: Stack
    name: str
    value: bool | str | None


class CompileAgain(NamedTuple):
    """The call of `compile` at `compiled_at`, once more before the call at `stack`."""

    stack: Stack
    compiled_at: Stack


class Guard(enum.Enum):
    """By the name of Keras's function."""

    ADD = "add"
    MAXIMUM = "maximum"
    CLIP = "clip"
    DIVIDE_NO_NAN = "divide_no_nan"
    SOFTPLUS = "softplus"


class GuardOperand(NamedTuple):
    """On a division's divisor, or another op's first operand. A softplus goes where that was made.

    Where `stack` has no columns, the op is the `ordinal`th of `among` such on its line. An
    operand `is_converted` if that line made it of integers or of a list.
    """

    stack: Stack
    op_type: str
    guard: Guard
    numbers: tuple[float, ...] = ()
    ordinal: int = 0
    among: int = 1
    is_converted: bool = False
    made_at: Stack = ()


Intent = (
    NewNumber
    | NewActivation
    | NewLoss
    | NewMetric
    | DefaultInitializers
    | NewKeyword
    | CompileAgain
    | GuardOperand
)
