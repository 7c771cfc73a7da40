"""Names under which the ops of a SavedModel fold as the model was written.

Its graph has the model inside calls within calls, and all the weights outside those.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nbtfdbg.graph.layer_names import is_variable
from nbtfdbg.graph.operation import Operation

_CALL = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")
_RESULTS = "results"


def names_without_calls(ops: Sequence[Operation]) -> dict[Operation, str]:
    """For those of `ops` that change: a call that is the only one in its scope takes no frame, and
    a variable goes into the scope that has all of its users."""
    calls: dict[str, set[str]] = defaultdict(set)
    for op in ops:
        for scope, part in _scopes_of(op):
            if _CALL.fullmatch(part):
                calls[scope].add(part)
    names = {}
    for op in ops:
        scopes = [(part, calls.get(scope) == {part}) for scope, part in _scopes_of(op)]
        if any(is_dropped for _, is_dropped in scopes):
            is_result = scopes[-1][1] and op.type in ("Identity", "IdentityN", "NoOp")
            kept = [part for part, is_dropped in scopes if not is_dropped]
            names[op] = "/".join([*kept, *[_RESULTS] * is_result, op.name.rpartition("/")[2]])
    drawn = set(ops)
    for op in filter(is_variable, ops):
        users = (names.get(user, "") for user in op.outputs[0].consumers() if user in drawn)
        levels = zip(*(name.split("/")[:-1] for name in users))
        if shared := [x[0] for x in itertools.takewhile(lambda x: len(set(x)) == 1, levels)]:
            names[op] = "/".join([*shared, op.name.rpartition("/")[2]])
    return names


def _scopes_of(op: Operation) -> Iterator[tuple[str, str]]:
    """Each part of its name but the last, after the scope that the part is in."""
    parts = op.name.split("/")
    return (("/".join(parts[:depth]), part) for depth, part in enumerate(parts[:-1]))
