"""Numbers, lists and statistics in a few words."""

from __future__ import annotations

from nbtfdbg.graph.faults import format_number
from nbtfdbg.kernels.statistics import TensorStats


def nonfinite_counts(stats: TensorStats) -> str:
    """As in "3 NaN and 1 -Inf"."""
    counts = {"NaN": stats.nan, "+Inf": stats.pos_inf, "-Inf": stats.neg_inf}
    return listed([f"{count:,} {name}" for name, count in counts.items() if count])


def significant(number: float, digits: int = 2) -> float:
    return float(f"{number:.{digits}g}")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def lowered(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def some_of(items: list[str], most: int = 4) -> str:
    """As in "a, b, c and 7 more"."""
    rest = items[most - 1 :]
    return listed([*items[: most - 1], f"{len(rest):,} more"] if len(rest) > 1 else items)


def summary_of(stats: TensorStats) -> str:
    if counts := nonfinite_counts(stats):
        return counts
    if stats.size == 0:
        return "empty"
    if stats.min == stats.max:
        return format_number(stats.min)
    return f"{format_number(stats.min)} to {format_number(stats.max)}"
