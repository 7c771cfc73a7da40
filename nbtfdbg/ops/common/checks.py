"""Errors that point at the offending element, shared by the op families."""

from __future__ import annotations

import numpy as np

from nbtfdbg.graph.errors import Element, InvalidArgumentError
from nbtfdbg.graph.faults import format_position, position_of
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.kernels.checks import require_in_range
from nbtfdbg.kernels.program import Program


def first_position(mask: np.ndarray) -> tuple[int, ...]:
    return position_of(np.argmax(mask), np.shape(mask))


def index_error(
    op: Operation,
    input: int,
    indices: np.ndarray,
    limit: int | np.ndarray,
    counted: str,
    allow_negative: bool = False,
) -> InvalidArgumentError:
    """The error for the first of `indices`, an input of `op`, that is outside `[0, limit)`.

    `counted` says what there are `limit` of: "classes", "rows".
    """
    position = first_position(((indices < 0) & (not allow_negative)) | (indices >= limit))
    value, count = int(indices[position]), int(np.broadcast_to(limit, indices.shape)[position])
    # With one limit for each last index, only the indices that share this one's limit matter.
    largest = int(np.max(indices[..., position[-1]] if np.ndim(limit) == 1 else indices))
    if value < 0:
        fix = Fix("negative_index")
    elif largest == count:
        fix = Fix("index_from_one", needed=count + 1, counted=counted)
    else:
        fix = Fix("index_too_large", needed=largest + 1, counted=counted)
    where = op.inputs[input].name + format_position(position)
    message = f"{where} = {value} is not in [0, {count}): there are only {count} {counted}."
    return InvalidArgumentError(None, op, message, element=Element(input, position), fix=fix)


def require_indices(
    op: Operation, program: Program, input: int, indices: np.ndarray, limit: int, counted: str
) -> None:
    """Makes the run stop with `index_error` unless all `indices` are in `[0, limit)`."""
    require_in_range(
        program, indices, limit, lambda: index_error(op, input, indices, limit, counted)
    )


def check_indices(
    op: Operation, input: int, indices: np.ndarray, limit: int | np.ndarray, counted: str
) -> None:
    """`require_indices` for a NumPy kernel, whose indices are there now."""
    if np.count_nonzero((indices < 0) | (indices >= limit)):
        raise index_error(op, input, indices, limit, counted)
