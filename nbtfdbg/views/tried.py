"""A trial's two curves and an edit's lines, laid out once for the static card and the widget."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from nbtfdbg.advice.edits.edit import DiffLine, diff_lines
from nbtfdbg.diagnosis.findings import Trial, format_error

_MOST_POINTS = 100
_LOGARITHMIC_FROM = 300  # ratio of the largest error to the smallest
_LABEL_GAP = 0.2  # of the plot's height
_MOST_LINES = 16
_LONGEST_PIECE = 110  # of a line: what changes, and what is on each side of that


class Curve(NamedTuple):
    """`points` are shares of the plot's width and height, up to where training diverged if it did.
    The label goes to the right of the plot."""

    label: str
    points: list[tuple[float, float]]
    has_diverged: bool
    label_height: float


class Curves(NamedTuple):
    """A tick is a share of the height or the width, and its label."""

    measure: str
    before: Curve
    after: Curve
    levels: list[tuple[float, str]]
    steps: list[tuple[float, str]]


class ChangedLine(NamedTuple):
    """`pieces` are the text before what changes, that itself, and the text after it."""

    sign: str
    number: int
    pieces: tuple[str, str, str]


def curves_of(trial: Trial) -> Curves | None:
    points = list(zip(trial.at_steps, trial.curve_before, trial.curve_after))
    points = points[: -1 : len(points) // _MOST_POINTS + 1] + points[-1:]
    finite = [error for _, *errors in points for error in errors if math.isfinite(error)]
    if not finite or (first := points[0][0]) >= (last := points[-1][0]):
        return None
    low, high = min(finite), max(finite)
    is_logarithmic = trial.measure != "error" and 0 < low < high / _LOGARITHMIC_FROM
    low = low if is_logarithmic else min(low, 0)

    def height(error: float) -> float:
        if is_logarithmic:
            return (math.log(error) - math.log(low)) / (math.log(high) - math.log(low))
        return (error / 2 - low / 2) / (high / 2 - low / 2) if high > low else 0

    def curve(name: str, errors: Sequence[float]) -> Curve:
        drawn = list(itertools.takewhile(math.isfinite, errors))
        xy = [((at - first) / (last - first), height(e)) for (at, *_), e in zip(points, drawn)]
        if len(drawn) < len(errors):
            return Curve(f"{name}: diverged", xy, True, 1)
        return Curve(f"{name}: {format_error(drawn[-1], trial.measure)}", xy, False, xy[-1][1])

    _, *errors = zip(*points)
    before, after = _apart(curve("as it is", errors[0]), curve("with the change", errors[1]))
    levels = [(height(each), format_error(each, trial.measure)) for each in {low, high}]
    steps = [(0.0, f"step {first:,}"), (1.0, f"{last:,}")]
    return Curves(trial.measure, before, after, sorted(levels), steps)


def _apart(before: Curve, after: Curve) -> tuple[Curve, Curve]:
    """So that their labels do not overlap."""
    gap = before.label_height - after.label_height
    if abs(gap) >= _LABEL_GAP:
        return before, after
    half = math.copysign(_LABEL_GAP / 2, gap)
    middle = min(max(after.label_height + gap / 2, abs(half)), 1 - abs(half))
    return before._replace(label_height=middle + half), after._replace(label_height=middle - half)


def changed_lines(diff: str) -> tuple[list[ChangedLine], int]:
    """And how many more there are. Of the context, only the line after an added one is shown."""
    runs = [list(run) for _, run in itertools.groupby(diff_lines(diff), lambda line: line.sign)]
    shown: list[ChangedLine] = []
    for before, run, after in zip([[], *runs], runs, [*runs[1:], []]):
        sign = run[0].sign
        if sign == " ":
            continue
        other = after if sign == "-" else before
        other = other if other and other[0].sign != " " else []
        # An added import comes before the line that uses it, so lines pair up from the end.
        twins = [*[None] * (len(run) - len(other)), *other[-len(run) :]]
        shown += map(_marked, run, twins)
        if sign == "+" and not other and after and after[0].sign == " ":
            shown.append(_marked(after[0]._replace(number=run[-1].number + 1), None))
    indents = (each.pieces[0] for each in shown if "".join(each.pieces).strip())
    margin = min((len(each) - len(each.lstrip()) for each in indents), default=0)
    return [_cut(each, margin) for each in shown[:_MOST_LINES]], len(shown[_MOST_LINES:])


def _marked(line: DiffLine, twin: DiffLine | None) -> ChangedLine:
    """Whole words and numbers are marked."""
    if twin is None:
        return ChangedLine(line.sign, line.number, (line.text, "", ""))
    text, other = line.text, twin.text
    start = _alike(text, other)
    end = len(text) - _alike(text[start:][::-1], other[start:][::-1])

    def is_in_word(at: int) -> bool:
        return 0 < at < len(text) and text[at - 1 : at + 1].replace(".", "0").isalnum()

    while is_in_word(start):
        start -= 1
    while is_in_word(end):
        end += 1
    return ChangedLine(line.sign, line.number, (text[:start], text[start:end], text[end:]))


def _alike(text: str, other: str) -> int:
    """How many characters they begin with in common."""
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(text, other))))


def _cut(line: ChangedLine, margin: int) -> ChangedLine:
    """What changes stays in view, however long the line is."""
    before, change, after = line.pieces
    before = before[margin:]
    if (change or after) and len(before) > _LONGEST_PIECE:
        before = f"…{before[1 - _LONGEST_PIECE :]}"
    cut = [f"{p[:_LONGEST_PIECE]}…" if p[_LONGEST_PIECE:] else p for p in (before, change, after)]
    return line._replace(pieces=(cut[0], cut[1], cut[2]))
