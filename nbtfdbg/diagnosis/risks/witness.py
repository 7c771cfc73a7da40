"""What proves a risk: a recorded step and one change to it, as data that a file can hold."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbtfdbg.experiments.what_if import WhatIf
from nbtfdbg.graph.errors import OpError
from nbtfdbg.runs.run import StoredRun

Part = tuple[int | None, ...]  # an index, with None for a whole axis


class Alteration(NamedTuple):
    """`tensor[part] = scale * source[source_part] + offset`, by default of those same elements.

    `source` is read from the step as it was. It is a name, and not an array, so that the two are
    still equal on another machine, whose kernels round otherwise.
    """

    tensor: str
    part: Part = ()
    scale: float = 0.0
    offset: float = 0.0
    source: str | None = None
    source_part: Part = ()


@dataclass(frozen=True, eq=False)
class Witness:
    """`condition` tells the change in the user's terms, and begins with "if" or "once"."""

    run: StoredRun
    alterations: Sequence[Alteration]
    condition: str = ""

    def replay(self) -> WhatIf:
        changes = {each.tensor: functools.partial(self._altered, each) for each in self.alterations}
        replay = WhatIf(self.run, changes)
        # An eager step's gradients have the recorded shapes as constants, which a mask can change.
        if isinstance(replay.error, OpError) and replay.error.op and replay.error.op.forward:
            return WhatIf(self.run, changes, only_fetches=True)
        return replay

    @functools.cached_property
    def replayed(self) -> WhatIf:
        """Kept only once someone has asked, since it holds every tensor of a step."""
        return self.replay()

    def has_given(self, run: StoredRun) -> bool:
        """Asking costs no replay."""
        return vars(self).get("replayed") is run

    def _altered(self, alteration: Alteration, array: np.ndarray) -> np.ndarray:
        _, part, scale, offset, source, source_part = alteration
        if source is None:
            base = array[_index(part)]
        else:
            base = self.run.tensor(source).reshape(array.shape)[_index(source_part)]
        with np.errstate(over="ignore"):
            array[_index(part)] = scale * np.asarray(base, np.float64) + offset if scale else offset
        return array


def _index(part: Part) -> tuple[int | slice, ...]:
    return tuple(slice(None) if each is None else each for each in part)
