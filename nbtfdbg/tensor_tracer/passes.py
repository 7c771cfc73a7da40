"""What one run gives the tracer, in bounded memory however long its loops go on."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")

_MOST_BYTES = 16 * 2**20  # of repeats; a record's text takes about three times its bytes
_BYTES_PER_RECORD = 256  # beside its numbers
CUT_START = "#cut: "  # of the line that says so in a file


class Passes(Generic[Item]):
    """Items in their order. Once repeats have filled the room, only each key's latest is added.

    A key repeats only in a loop, so what is left out is the loop's middle passes.
    """

    def __init__(self) -> None:
        self._first: list[Item] = []
        self._seen: set[Hashable] = set()
        self._last: dict[Hashable, tuple[Item, int]] = {}
        self._room = _MOST_BYTES
        self._left_out = 0

    def add(self, key: Hashable, item: Item, nbytes: int, records: int = 1) -> None:
        if key in self._seen:
            self._room -= nbytes + records * _BYTES_PER_RECORD
        self._seen.add(key)
        if self._room >= 0:
            self._first.append(item)
            return
        if key in self._last:
            self._left_out += self._last.pop(key)[1]
        self._last[key] = item, records

    def __iter__(self) -> Iterator[Item]:
        yield from self._first
        yield from (item for item, _ in self._last.values())

    def __bool__(self) -> bool:
        return bool(self._seen)

    @property
    def cut(self) -> str | None:
        """A sentence on what is left out, if anything is."""
        if not self._left_out:
            return None
        return (
            "Of a run's loops, only the first passes and the last are kept; records left out: "
            f"{self._left_out:,}."
        )
