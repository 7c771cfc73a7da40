"""Runs a graph that no program has, such as a changed copy of a step, on variables of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from nbtfdbg.graph.operation import Operation, Tensor

Feeds = Mapping[Tensor, Any]


class Sandbox(Protocol):
    """It touches nothing of the program's. Each method may raise our `OpError`."""

    def assign(self, values: Mapping[Operation, np.ndarray]) -> None: ...

    def read(self, variables: Sequence[Operation]) -> list[np.ndarray]: ...

    def run(
        self, fetches: Sequence[Tensor], targets: Sequence[Operation], feeds: Feeds
    ) -> Sequence[np.ndarray]: ...

    def close(self) -> None: ...
