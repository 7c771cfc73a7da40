"""The runs of a recording, or of one series: the archived ones, and then the recent."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    from nbtfdbg.runs.archive import Archive
    from nbtfdbg.runs.run import StoredRun


class Runs(Sequence["StoredRun"]):
    """Reads like a list. An archived run is made an object again when it is asked for."""

    def __init__(self) -> None:
        self._parts: tuple[int, list[StoredRun]] = 0, []  # how many are archived, and the others
        self._chunks: list[tuple[int, int]] = []  # for each, our first position and its number
        self._archive: Archive

    @property
    def recent(self) -> Sequence[StoredRun]:
        """Those that are not archived."""
        return self._parts[1]

    def put(self, position: int, run: StoredRun) -> None:
        """Appends the run, unless that is done."""
        archived, recent = self._parts
        if archived + len(recent) == position:
            recent.append(run)

    def hand_over(self, archive: Archive) -> None:
        """Lets go of the runs in the archive's last chunk, unless that is done."""
        (archived, recent), number = self._parts, len(archive.chunks) - 1
        self._archive = archive
        if not self._chunks or self._chunks[-1][1] != number:
            self._chunks.append((archived, number))
        count = bisect.bisect_left(recent, archive.end, key=operator.attrgetter("index"))
        self._parts = archived + count, recent[count:]

    def overview(self, most_archived: int) -> list[StoredRun]:
        """The recent runs, after an even choice of about so many of the archived."""
        archived, recent = self._parts
        if archived <= most_archived:
            return self[:]
        chunks = self._chunks[:: -(-len(self._chunks) // most_archived)]
        each = most_archived // len(chunks)
        heads = (itertools.islice(self._archive.runs(n, self), each) for _, n in chunks)
        return [*itertools.chain.from_iterable(heads), *recent]

    def __len__(self) -> int:
        archived, recent = self._parts
        return archived + len(recent)

    def __iter__(self) -> Iterator[StoredRun]:
        return self._from(0)

    @overload
    def __getitem__(self, position: int) -> StoredRun: ...

    @overload
    def __getitem__(self, position: slice) -> list[StoredRun]: ...

    def __getitem__(self, position: Any) -> Any:
        archived, recent = self._parts
        try:
            wanted = range(archived + len(recent))[position]
        except IndexError:
            raise IndexError(f"There is no run {position}: there are {len(self):,}.") from None
        if isinstance(wanted, int):
            return recent[wanted - archived] if wanted >= archived else next(self._from(wanted))
        if not archived:
            return recent[position]
        if wanted.step == 1 and wanted.start >= archived:
            return recent[wanted.start - archived : max(wanted.stop - archived, 0)]
        if wanted.step == 1:
            return list(itertools.islice(self._from(wanted.start), len(wanted)))
        return [self[each] for each in wanted]

    def _from(self, position: int) -> Iterator[StoredRun]:
        """Goes on through runs that are added or archived meanwhile, as a list's iterator would."""
        while position < len(self):
            archived, recent = self._parts
            if position >= archived:
                yield recent[position - archived]
                position += 1
                continue
            which = bisect.bisect(self._chunks, position, key=operator.itemgetter(0)) - 1
            first, number = self._chunks[which]
            for run in self._archive.runs(number, self, skipped=position - first):
                yield run
                position += 1
