"""What looks at a recording between two steps, whichever engine takes them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.runs.trace import has_nonfinite

# Gives the results of the last run, if that has no statistics yet. On a GPU, it waits for them.
# Until it is called, the store may lack the latest runs.
Results = Callable[[], Mapping[Tensor, np.ndarray]]
# Called with the store's lock held. The engine raises the error that it gives in the program.
Lookout = Callable[[Results], Exception | None]


class BadResults:
    """Tells when a result stops being finite, which makes it worth checking the runs at once."""

    def __init__(self) -> None:
        self._known: set[Tensor] = set()

    def are_new(self, results: Mapping[Tensor, np.ndarray]) -> bool:
        known, bad = self._known, {tensor for tensor, x in results.items() if has_nonfinite(x)}
        self._known = known.difference(results) | bad
        return not bad <= known
