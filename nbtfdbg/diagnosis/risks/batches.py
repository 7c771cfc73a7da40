"""The odd batches that real data sooner or later has: an empty mask, a blank row, a duplicate."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.risks.step import ReplayedStep, peak
from nbtfdbg.diagnosis.risks.witness import Alteration, Part
from nbtfdbg.graph.faults import position_of
from nbtfdbg.graph.wording import listed
from nbtfdbg.runs.trace import Value

_ONE, _ROW, _TWIN, _COLUMN, _BATCH = 1.0, 1.2, 2.0, 3.0, 3.2  # how remote each is
_UNSEEN = 1.0  # and more so, where measurements have no zeros yet


class Pattern(NamedTuple):
    """`belies_mask` says that it makes an array disagree with another, whose zeros are in the same
    places. A program may rely on that, unless it is seen to compute with those zeros."""

    of: Sequence[Value]
    alterations: tuple[Alteration, ...]
    condition: str
    remoteness: float
    belies_mask: bool = False


def is_binary(array: np.ndarray) -> bool:
    return bool(((array == 0) | (array == 1)).all())


def patterns_of(step: ReplayedStep) -> Iterator[Pattern]:
    for value in step.data:
        tied = [other for other in step.data if other is not value and _share_zeros(value, other)]
        for part, number, condition, remoteness in _fillings(value, step.name_of(value)):
            alteration = Alteration(value.name, part, 0.0, number)
            yield Pattern([value], (alteration,), condition, remoteness, bool(tied))
            if tied and not number and None not in part and is_binary(value.array):
                others = (Alteration(each.name, part[: each.array.ndim]) for each in tied)
                yield Pattern([value, *tied], (alteration, *others), condition, remoteness)
    blank = [each for each in step.data if not _is_distribution(each.array)]
    if len(blank) > 1:
        alterations = tuple(Alteration(each.name, (0,)) for each in blank)
        yield Pattern(blank, alterations, "if an example is 0 in every array", _BATCH + _UNSEEN)
    yield from _duplicates(step)


def blank_examples(step: ReplayedStep) -> Iterator[Pattern]:
    for value in step.data:
        if value.is_floating and value.array.ndim > 1 and not _is_distribution(value.array):
            condition = f"if an example in {step.name_of(value)} is all zeros"
            yield Pattern([value], (Alteration(value.name, (0,)),), condition, _BATCH + _UNSEEN)


def _fillings(value: Value, name: str) -> Iterator[tuple[Part, float, str, float]]:
    """A part of an array, a number to fill it with, that in words, and how remote it is."""
    array = np.nan_to_num(value.array.astype(np.float64), posinf=0, neginf=0)
    rows = array.reshape(len(array), -1)
    is_mask, is_whole = is_binary(array), bool((array == np.round(array)).all())
    is_wide, has_zeros = rows.shape[1] > 1, not value.array.all()
    extra = 0 if is_whole or has_zeros else _UNSEEN
    fullest = (int(np.count_nonzero(rows, axis=1).argmax()),)
    least = position_of(np.where(array == 0, np.inf, np.abs(array)).argmin(), array.shape)

    if not (_is_distribution(array) and is_mask):
        one = f"an element of {name}" if is_wide else f"an example in {name}"
        yield least, 0, f"if {one} is 0", _ONE + extra
    if _is_distribution(array):
        return
    if is_wide:
        state = "is empty" if is_mask else "is all zeros"
        yield fullest, 0, f"if an example in {name} {state}", _ROW + extra
    if is_wide and array.shape[-1] > 1:
        column = (*[None] * (array.ndim - 1), 0)
        yield column, 0, f"if a column of {name} is 0 throughout a batch", _COLUMN + extra
    if is_mask or has_zeros or not value.is_floating:
        changed = np.count_nonzero(array) / array.size
        yield (), 0, f"if a whole batch of {name} is 0", _BATCH + changed
    elif not is_wide:  # a power of two, whose mean is exact
        level = float(2 ** np.round(np.log2(np.abs(array).mean() or 1)))
        level = -level if array.max() < 0 else level
        yield (), level, f"if all the values of {name} in a batch are equal", _BATCH + extra

    # What marks padding may also be 1, as in an inverted mask, or a negative number, or -Inf.
    lowest = float(np.fmin.reduce(value.array.astype(np.float64), axis=None))
    is_marker = lowest == -np.inf or (is_whole and lowest < 0)
    for number in [lowest] if is_marker else [1.0] if is_mask else []:
        if is_wide:
            yield fullest, number, f"if an example in {name} is all {number:g}", _TWIN
        changed = np.count_nonzero(array != number) / array.size
        yield (), number, f"if a whole batch of {name} is {number:g}", _BATCH + changed
    if not is_whole and peak(value) <= 1:
        yield (
            position_of(array.argmax(), array.shape),
            1,
            f"if an element of {name} is 1",
            _ONE + _UNSEEN,
        )


def _duplicates(step: ReplayedStep) -> Iterator[Pattern]:
    several = [value for value in step.data if len(value.array) > 1]
    if several:
        alterations = tuple(Alteration(v.name, (1,), 1.0, 0.0, v.name, (0,)) for v in several)
        yield Pattern(several, alterations, "if a batch has the same example twice", _TWIN)
    for value in (each for each in several if _is_distribution(each.array)):
        alteration = Alteration(value.name, (), 1.0, 0.0, value.name, (0,))
        condition = f"if all the examples of a batch have the same row in {step.name_of(value)}"
        yield Pattern([value], (alteration,), condition, _BATCH)
    for one, other in itertools.combinations(step.data, 2):
        are_alike = (one.array.shape, one.array.dtype) == (other.array.shape, other.array.dtype)
        if are_alike and not (is_binary(one.array) or is_binary(other.array)):
            names = listed([step.name_of(one), step.name_of(other)])
            # Rounding may spare one pair, as when its cosine is just short of 1.
            for part, which, remoteness in ((0,), "an example", _TWIN), ((), "a batch", _BATCH):
                alteration = Alteration(other.name, part, 1.0, 0.0, one.name, part)
                condition = f"if {names} are the same for {which}"
                yield Pattern([one, other], (alteration,), condition, remoteness)


def _is_distribution(array: np.ndarray) -> bool:
    """Such as one-hot labels, which never have an empty row."""
    if array.ndim < 2 or array.shape[-1] < 2:
        return False
    wide = array.astype(np.float64)
    return bool(wide.min() >= 0 and np.allclose(wide.sum(axis=-1), 1, atol=1e-2))


def _share_zeros(one: Value, other: Value) -> bool:
    """Whether one is a mask for the other, which is 0 wherever that is."""
    for mask, masked in (one.array, other.array), (other.array, one.array):
        shape = mask.shape[:-1] if mask.ndim > 1 and mask.shape[-1] == 1 else mask.shape
        if masked.shape[: len(shape)] == shape and is_binary(mask) and 0 < mask.mean() < 1:
            is_set = (masked != 0).reshape(*shape, -1).any(axis=-1)
            if np.array_equal(is_set, mask.reshape(shape) != 0):
                return True
    return False
