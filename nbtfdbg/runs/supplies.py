"""Where a recording's runs got their data. A pipeline is held only while a fault may need it."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from nbtfdbg.runs.data_notes import Note
from nbtfdbg.runs.jobs import Job
from nbtfdbg.runs.pipelines import Pipeline
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import Screen

_MOST_NOTES = 128
_MOST_CANDIDATES = 4


@dataclass(eq=False)
class Supply:
    """A pipeline that a `job` drew from, or else the user's own loop.

    `first_run` and `last_run` are the indexes of the runs that followed its first and last draws.
    `end` is the number of runs when it was found that no more can come.
    """

    pipeline: Pipeline
    dataset: weakref.ref[object]
    job: Job | None
    first_run: int
    last_run: int
    end: int | None = None

    @property
    def is_ours_alone(self) -> bool:
        return self.end is not None or self.dataset() is None


class Supplies:
    """`notes` each have the index of the run that followed. The verdict has been through the first
    `examined` suspects, and needs no pipeline for those. Hold the store's lock around a change."""

    def __init__(self) -> None:
        self.held: tuple[Supply, ...] = ()
        self.notes: deque[tuple[int, Note]] = deque(maxlen=_MOST_NOTES)
        self.examined = 0

    def notes_before(self, run: StoredRun) -> list[Note]:
        return [note for index, note in list(self.notes) if index <= run.index]

    def candidates(self, run: StoredRun) -> list[Supply]:
        """The likeliest first. Which of a loop's pipelines fed a step shows only in the values."""
        begun = [each for each in reversed(self.held) if each.first_run <= run.index]
        if own := [each for each in begun if each.job and each.job is run.job]:
            return own[:_MOST_CANDIDATES]
        loops = [each for each in begun if each.job is None]
        current = [each for each in loops if each.last_run >= run.index]
        return list(dict.fromkeys(current if run.job else current + loops))[:_MOST_CANDIDATES]

    @property
    def has_finished(self) -> bool:
        return any(each.is_ours_alone or each.pipeline.keeps_calls for each in self.held)

    def close(self, supplies: Iterable[Supply], screen: Screen) -> None:
        """No run that is not yet screened will have use for these."""
        for each in supplies:
            each.end, each.last_run = screen.count, min(each.last_run, screen.count - 1)
        self.release_finished(screen, screen.count)

    def release_finished(self, screen: Screen, run_count: int) -> None:
        """Lets go of those that are finished, unless they may have fed a suspect."""
        suspects = screen.suspects[self.examined :]
        wanted = {each for suspect in suspects for each in self.candidates(suspect.run)}
        for each in self.held:
            if each in wanted:
                each.pipeline.keep()
            if each.end is None and each.is_ours_alone:
                each.end = run_count
        self.held = tuple(
            each
            for each in self.held
            if each in wanted or each.end is None or screen.count < max(each.end, each.last_run + 1)
        )
