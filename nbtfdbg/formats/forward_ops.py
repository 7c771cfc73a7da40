"""A file does not tie a gradient to its forward op, but TensorFlow's names do."""

from __future__ import annotations

import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from nbtfdbg.graph.operation import Operation

_GRADIENT_SCOPE = re.compile(r"(?:^|/)gradients(?:_\d+)?/")
_GRADIENT_SUFFIX = re.compile(r"_grad(?:_\d+)?(?:/|$)")
_TAPE_SCOPE = re.compile(r"(?:^|/)gradient_tape/(.+)/[^/]+$")
_EITHER_SCOPE = re.compile(r"(?:^|/)gradient(?:s|_tape)(?:_\d+)?/")
_MOST_NAMESAKES = 64  # more copies of one forward op than this cannot be told apart quickly


def link_gradients(ops: Mapping[str, Operation]) -> None:
    """Sets `forward` on the gradient ops among `ops`, whose keys are their names in the file."""
    places = {op: _place_of(op, name) for name, op in ops.items()}
    by_place = {place: op for op, place in places.items()}
    namesakes = defaultdict(list)
    for op, (scope, name) in places.items():
        if scope:
            namesakes[name].append(op)
    for op, (scope, name) in places.items():
        for wanted in _forward_names(name) if "gradient" in name else ():
            op.forward = by_place.get((scope, wanted))
            if op.forward is None and scope:  # a call's gradient is a function of its own
                op.forward = _nearest(op, namesakes.get(wanted, []))
            if op.forward is not None:
                break


def is_of_gradient(op: Operation) -> bool:
    """Also true of a gradient's op whose forward op is not known."""
    return op.forward is not None or ("gradient" in op.name and bool(_EITHER_SCOPE.search(op.name)))


def _place_of(op: Operation, name: str) -> tuple[tuple[str, ...], str]:
    """Which copy of which function the op is in, and its name there."""
    origin = op.origin
    if origin is None or not origin.function or not name.endswith(f"/{origin.node}"):
        return (), name
    return (origin.call, origin.function), origin.node


def _forward_names(name: str) -> Iterator[str]:
    for scope in _GRADIENT_SCOPE.finditer(name):
        for suffix in reversed(list(_GRADIENT_SUFFIX.finditer(name, scope.end()))):
            yield name[scope.end() : suffix.start()]
    if tape := _TAPE_SCOPE.search(name):
        yield tape[1]


def _nearest(op: Operation, candidates: list[Operation]) -> Operation | None:
    """The candidate that shares the most scopes with `op`, unless several tie."""
    if not 0 < len(candidates) <= _MOST_NAMESAKES:
        return None
    scopes = op.name.split("/")
    matches = (map(operator.eq, scopes, other.name.split("/")) for other in candidates)
    shared = [sum(itertools.takewhile(bool, each)) for each in matches]
    return candidates[shared.index(max(shared))] if shared.count(max(shared)) == 1 else None
