"""The errors that a run raises, with TensorFlow's class names and codes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from nbtfdbg.graph.fixes import Fix
    from nbtfdbg.graph.operation import Operation


class Element(NamedTuple):
    """One element of one of an op's inputs."""

    input: int
    position: tuple[int, ...]


class OpError(Exception):
    """An op could not run.

    An op that can point at the offending `element`, or suggest a `fix`, lets the debugger
    trace that value to its feed and pass the advice on. The fix of an error that was read from a
    dump is already text.
    """

    error_code = 2

    def __init__(
        self,
        node_def: Any,
        op: Operation | None,
        message: str,
        *,
        element: Element | None = None,
        fix: Fix | str | None = None,
    ) -> None:
        super().__init__(node_def, op, message)
        self.node_def = node_def
        self.op = op
        self.message = message
        self.element = element
        self.fix = fix

    def __str__(self) -> str:
        if self.op is None:
            return self.message
        made_at = f", made at {self.op.source}" if self.op.source else ""
        return f"{self.message}\n  in {self.op.name} ({self.op.type}){made_at}"


class CancelledError(OpError):
    error_code = 1


class UnknownError(OpError):
    error_code = 2


class InvalidArgumentError(OpError):
    error_code = 3


class DeadlineExceededError(OpError):
    error_code = 4


class NotFoundError(OpError):
    error_code = 5


class AlreadyExistsError(OpError):
    error_code = 6


class PermissionDeniedError(OpError):
    error_code = 7


class ResourceExhaustedError(OpError):
    error_code = 8


class FailedPreconditionError(OpError):
    error_code = 9


class AbortedError(OpError):
    error_code = 10


class OutOfRangeError(OpError):
    error_code = 11


class UnimplementedError(OpError):
    error_code = 12


class InternalError(OpError):
    error_code = 13


class UnavailableError(OpError):
    error_code = 14


class DataLossError(OpError):
    error_code = 15


class UnauthenticatedError(OpError):
    error_code = 16
