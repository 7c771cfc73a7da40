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
    """Reads like a list. An archived run is made an object again when it is asked for.

    Any thread may read it. So `_archived` and `_recent` are used, and changed, with no call between
    the two, at which Python could switch threads or raise Ctrl-C.
    """

    def __init__(self) -> None:
        self._archived = 0
        self._recent: list[StoredRun] = []
        self._chunks: list[tuple[int, int]] = []  # for each, our first position and its number
        self._archive: Archive

    @property
    def recent(self) -> Sequence[StoredRun]:
        """Those that are not archived. It changes as runs are added."""
        return self._recent

    def put(self, position: int, run: StoredRun) -> None:
        """Appends the run, unless that is done."""
        if self._archived + len(self._recent) == position:
            self._recent.append(run)

    def hand_over(self, archive: Archive) -> None:
        """Lets go of the runs in the archive's last chunk, unless that is done."""
        number, self._archive = len(archive.chunks) - 1, archive
        if not self._chunks or self._chunks[-1][1] != number:
            self._chunks.append((self._archived, number))
        count = bisect.bisect_left(self._recent, archive.end, key=operator.attrgetter("index"))
        self._archived += count
        del self._recent[:count]  # a new list would have every run touched, twice and more

    def overview(self, most_archived: int) -> list[StoredRun]:
        """The recent runs, after an even choice of about so many of the archived."""
        archived, own, recent = self._archived, self._chunks[:], self._recent[:]
        if archived <= most_archived:
            return self[:]
        chunks = own[:: -(-len(own) // most_archived)]
        each = most_archived // len(chunks)
        heads = (itertools.islice(self._archive.runs(n, self), each) for _, n in chunks)
        return [*itertools.chain.from_iterable(heads), *recent]

    def __len__(self) -> int:
        return self._archived + len(self._recent)

    def __iter__(self) -> Iterator[StoredRun]:
        return self._from(0)

    @overload
    def __getitem__(self, position: int) -> StoredRun: ...

    @overload
    def __getitem__(self, position: slice) -> list[StoredRun]: ...

    def __getitem__(self, position: Any) -> Any:
        try:
            wanted = range(len(self))[position]
        except IndexError:
            raise IndexError(f"There is no run {position}: there are {len(self):,}.") from None
        if isinstance(wanted, int):
            first = self._archived
            return self._recent[wanted - first] if wanted >= first else next(self._from(wanted))
        if wanted.step != 1:
            return [self[each] for each in wanted]
        count, start = len(wanted), wanted.start - self._archived
        if start >= 0:
            return self._recent[start : start + count]
        return list(itertools.islice(self._from(wanted.start), count))

    def _from(self, position: int) -> Iterator[StoredRun]:
        """Goes on through runs that are added or archived meanwhile, as a list's iterator would."""
        while position < len(self):
            if position >= self._archived:
                yield self._recent[position - self._archived]
                position += 1
                continue
            which = bisect.bisect(self._chunks, position, key=operator.itemgetter(0)) - 1
            first, number = self._chunks[which]
            for run in self._archive.runs(number, self, skipped=position - first):
                yield run
                position += 1
