"""What a replay starts from, on any engine: a keyframe, and all that each call took in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from nbtfdbg.graph.errors import AbortedError
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.state import LookupTable, State
from nbtfdbg.runs.blocks import Blocks, padded, without_waste
from nbtfdbg.runs.memory import can_share
from nbtfdbg.runtime.observer import Request

Outcome = tuple[Operation, list[Any] | BaseException]
# An array for each variable, under its `StoredRun.identity`. One with no value may have None.
Values = dict[Any, Any]


@dataclass(frozen=True, eq=False)
class Keyframe:
    """The state between two calls. Only our own runtime's has more than variables."""

    variables: Values
    tables: dict[str, LookupTable] = field(default_factory=dict)
    random_counters: dict[str, int] = field(default_factory=dict)
    entropy: int = 0

    @classmethod
    def of(cls, state: State, earlier: Keyframe | None = None) -> Keyframe:
        """Shares with `earlier` the variables that have not changed."""
        before = earlier.variables if earlier else {}
        now = {b.op: b.array for b in state.variables.values() if b.array is not None}
        same = {op: before[op] for op in now if op in before and can_share(now[op], before[op])}
        same = without_waste(same)
        blocks = Blocks(sum(padded(now[op]) for op in now if op not in same))
        variables = {op: same[op] if op in same else blocks.copy(x) for op, x in now.items()}
        return cls(variables, state.share_tables(), dict(state.random_counters), state.entropy)

    def holdings(self) -> list[object]:
        """What takes up its memory."""
        return [*self.variables.values(), *self.tables.values()]

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in self.variables.values() if isinstance(x, np.ndarray))

    def restore(self, state: State) -> None:
        """Its variables must go by their ops."""
        for buffer in state.variables.values():
            if buffer.op not in self.variables:
                buffer.clear()
        for op, array in self.variables.items():
            state.variable(op).assign(array)
        state.tables = dict(self.tables)
        state.random_counters, state.entropy = dict(self.random_counters), self.entropy


@dataclass(eq=False, slots=True)
class Call:
    """What a run took from outside: its feeds, and what the ops gave that must not run twice."""

    object_bytes: ClassVar[int] = 500  # of the Python objects around its arrays

    request: Request
    outcomes: Sequence[Outcome] = ()
    changed_state: bool = True

    def arrays(self) -> Iterator[object]:
        """What takes up its memory."""
        yield from self.request.feeds.values()
        for _, outcome in self.outcomes:
            yield from outcome if isinstance(outcome, list) else ()

    def without_outcome(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        """What a replay does at such an op, if nothing was kept. `function` may be the user's."""
        if op.outputs:
            message = f"{op.name} ({op.type}) cannot be run again, and has no recorded result here."
            raise AbortedError(None, op, message)
        return []
