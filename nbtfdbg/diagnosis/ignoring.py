"""The findings that the user does not want to hear of."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.graph.graph import Graph


class Ignored:
    """Kinds, ops and name scopes. A tensor or a variable stands for its op."""

    def __init__(self, given: object = ()) -> None:
        items = given if isinstance(given, list | tuple | set | frozenset) else [given]
        names = [getattr(item, "name", item) for item in items]
        if not all(isinstance(name, str) and name for name in names):
            raise TypeError(
                f"ignore takes kinds of finding, ops or their names, or a list, not {given!r:.80}."
            )
        self._names = [str(name).partition(":")[0].rstrip("/") for name in names]

    def covers(self, finding: Finding) -> bool:
        ops = [finding.op, finding.forward_op or finding.op]
        return any(name == finding.kind or _is_among(name, ops) for name in self._names)

    def has_kind(self, kind: str) -> bool:
        return kind in self._names

    def caveats(self, kinds: Collection[str], graphs: Iterable[Graph]) -> list[str]:
        """Points out a name that is probably misspelt."""
        names = [name for name in self._names if name not in kinds]
        ops = [op.name for graph in graphs for op in graph.get_operations()] if names else []
        return [
            f"{name!r} was to be ignored, but is neither a kind of finding nor an op's name."
            for name in names
            if not _is_among(name, ops)
        ]


def _is_among(name: str, ops: Iterable[str]) -> bool:
    return any(f"{op}/".startswith(f"{name}/") for op in ops)
