"""Where each op of a TensorFlow graph came from: its line, Keras layer, replica and forward op."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence

from nbtfdbg.engines.keras.training import layer_lines
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.libraries import is_users
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.source import SourceLine, users_frames

_NUMBER = re.compile(r"_\d+$")
_NOT_A_LAYER = re.compile(r"(while|cond|map|scan|replica)(_\d+)?")
_REMOTE = re.compile(r"/job:(?!localhost)(\w+).*?/task:(\d+)")
_REPLICA = re.compile(r"(?:^|/)replica_(\d+)/")
_TAPE_SCOPE = "gradient_tape/"
_MOST_STEPS_BACK = 16  # from an op of a gradient to the forward op's tensors


def annotate(
    graph: Graph,
    tracebacks: internals.Tracebacks,
    old_names: Mapping[str, str],
    files: Mapping[str, str],
) -> None:
    @functools.cache
    def frames_of(key: int) -> list[SourceLine]:
        return [SourceLine(files.get(f, f), line, name) for f, line, name in tracebacks.frames(key)]

    rules: dict[Operation, str] = {}
    for op in graph.get_operations():
        function, node = op.origin[:2] if op.origin else ("", old_names.get(op.name, op.name))
        if (key := tracebacks.key_of(function, node)) is None:
            continue
        frames = frames_of(key)
        _place_in_source(op, node, frames[::-1])
        names = [frame.function for frame in frames]
        if internals.TAPE_FRAME in names[:-1] and "/gradients/" not in node:
            rules[op] = names[names.index(internals.TAPE_FRAME) + 1]
    by_name = {op.name: op for op in graph.get_operations()}
    for op in rules:
        op.forward = _forward_op(op, rules, by_name)
    _name_replicas(graph.get_operations())


def _is_layer_call(frame: SourceLine) -> bool:
    return frame.function == "__call__" and frame.filename.endswith("layer.py")


def _place_in_source(op: Operation, name: str, frames: Sequence[SourceLine]) -> None:
    """`frames` come innermost first. An op of a stock layer gets the line that made the layer."""
    op.stack = users_frames(frames)
    depth = sum(map(_is_layer_call, frames))
    scopes = [scope for scope in name.split("/")[:-1] if not _NOT_A_LAYER.fullmatch(scope)]
    if not depth or not scopes:
        return
    # Each layer's call opens a scope of its name, which gets a number if it is opened again.
    spellings = (each for scope in reversed(scopes) for each in (scope, _NUMBER.sub("", scope)))
    known = next((each for each in spellings if each in layer_lines), None)
    op.layer = known or scopes[:depth][-1]
    nearest = next(frame for frame in frames if _is_layer_call(frame) or is_users(frame.filename))
    if known and _is_layer_call(nearest):
        op.stack = (*layer_lines[known][:1], *op.stack)


def _forward_op(
    op: Operation, rules: Mapping[Operation, str], by_name: Mapping[str, Operation]
) -> Operation | None:
    """A tape leaves no tie, but the rule tells the op's type, and the rule uses its tensors."""
    types = internals.forward_types().get(rules[op], set())
    scope = op.name.replace(_TAPE_SCOPE, "", 1).rpartition("/")[0]
    if scope in by_name and by_name[scope].type in types:
        return by_name[scope]
    pending = [op]
    for current in pending:
        for tensor in current.inputs:
            if rules.get(tensor.op) == rules[op] and len(pending) < _MOST_STEPS_BACK:
                pending.append(tensor.op)
            elif tensor.op not in rules:
                for candidate in (tensor.op, *tensor.consumers()):
                    is_forward = candidate not in rules and candidate.type in types
                    if is_forward and candidate.name.startswith(scope):
                        return candidate
    return op.forward


def _name_replicas(ops: Sequence[Operation]) -> None:
    """Only in a graph that is spread out. An op with no device belongs with its first user."""
    is_mirrored = any(_REPLICA.search(op.name) for op in ops if not op.type.startswith("Var"))
    for op in reversed(ops):
        if remote := _REMOTE.search(op.device):
            op.replica = f"{remote[1]} {remote[2]}"
        elif is_mirrored and op.device and op.type != "Placeholder":
            op.replica = f"replica {op.device.rpartition(':')[2]}"
        else:
            users = (user for tensor in op.outputs for user in tensor.consumers())
            op.replica = next((user.replica for user in users if user.replica), None)
