"""Where each op of a TensorFlow graph came from: its line, Keras layer, replica and forward op."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from nbtfdbg.engines.keras import lines, versions
from nbtfdbg.engines.keras.origins import Role
from nbtfdbg.engines.keras.scopes import LayerScopes
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.kernels import source_of
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.layer_names import TAPE_SCOPE
from nbtfdbg.graph.libraries import is_users
from nbtfdbg.graph.model_spec import ModelSpec
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.source import SourceLine, users_frames
from nbtfdbg.graph.walks import upstream
from nbtfdbg.ops.state.variables import Declaration

_REMOTE = re.compile(r"/job:(?!localhost)(\w+).*?/task:(\d+)")
_REPLICA = re.compile(r"(?:^|/)replica_(\d+)/")
_MOST_STEPS_BACK = 16  # from an op of a gradient to the forward op's tensors


def annotate(
    graph: Graph,
    tracebacks: internals.Tracebacks,
    old_names: Mapping[str, str],
    files: Mapping[str, str],
) -> None:
    place_ops(graph, frames_in(graph, tracebacks, old_names, files), {})


def frames_in(
    graph: Graph,
    tracebacks: internals.Tracebacks,
    old_names: Mapping[str, str],
    files: Mapping[str, str],
) -> dict[Operation, Sequence[SourceLine]]:
    @functools.cache
    def frames_of(key: int) -> Sequence[SourceLine]:
        found = reversed(tracebacks.frames(key))
        return lines.within_step([SourceLine(files.get(f, f), at, name) for f, at, name in found])

    frames: dict[Operation, Sequence[SourceLine]] = {}
    for op in graph.get_operations():
        function, node = op.origin[:2] if op.origin else ("", old_names.get(op.name, op.name))
        if (key := tracebacks.key_of(function, node)) is not None:
            frames[op] = frames_of(key)
    return frames


def place_ops(
    graph: Graph,
    frames: Mapping[Operation, Sequence[SourceLine]],
    ties: Mapping[Operation, Operation | None],
) -> None:
    """`frames` has those in which each op was made, innermost first. `ties` has the forward op, or
    None, of the ops for which that need not be worked out."""
    rules: dict[Operation, str] = {}
    for op, own in frames.items():
        op.stack, op.is_stock = users_frames(own), lines.is_stock(own)
        names = [frame.function for frame in reversed(own)]
        if op in ties:
            op.forward = ties[op]
        elif internals.TAPE_FRAME in names[:-1] and "/gradients/" not in op.name:
            rules[op] = names[names.index(internals.TAPE_FRAME) + 1]
    by_name = {op.name: op for op in graph.get_operations()}
    for op in rules:
        op.forward = _forward_op(op, rules, by_name)
    for op in reversed(rules):
        op.forward = op.forward or _forward_op_by_users(op, rules)
    _name_replicas(graph.get_operations())
    if graph.model is not None:
        forward = [op for op in graph.get_operations() if not (op.forward or op in rules)]
        _place_in_model(graph.model, forward, frames)


def _place_in_model(
    model: ModelSpec, ops: Sequence[Operation], frames: Mapping[Operation, Sequence[SourceLine]]
) -> None:
    """An op that Keras made gets the line that made its layer, loss or optimizer."""
    roles = {op: lines.part_of_keras(frames.get(op, ())) for op in ops}
    innermost = LayerScopes(ops, model.layers, _variables_read).innermost
    read: dict[str, set[Operation]] = defaultdict(set)
    for op in ops:
        read[op.name.partition("/")[0]].update(_variables_read(op))
        if model.optimizers and any(
            f.function == versions.RATE_FUNCTION for f in frames.get(op, ())
        ):
            _note_rate(model, op)
    for op, role in roles.items():
        layer = innermost.get(op) if role in (None, Role.LAYER) else None
        op.layer = layer.name if layer else None
        if role is not None:
            made = lines.made_at(op, role, model, layer, read[op.name.partition("/")[0]])
            op.stack = (*made[:1], *op.stack) if op.stack and is_users(op.stack[0][0]) else made


def _note_rate(model: ModelSpec, op: Operation) -> None:
    """The last op of a schedule gives the rate. It is computed from the optimizer's step count."""
    counters = {each for each in upstream([op]) if isinstance(each.definition, Declaration)}
    for optimizer in model.optimizers:
        is_scheduled = optimizer.rate is None or optimizer.rate.op.inputs
        if (
            is_scheduled
            and op.inputs
            and op.outputs
            and not counters.isdisjoint(optimizer.variables)
        ):
            optimizer.rate = op.outputs[0]


def _variables_read(op: Operation) -> list[Operation]:
    return [source_of(tensor).op for tensor in op.inputs if tensor.dtype is dtypes.resource]


def _forward_op(
    op: Operation, rules: Mapping[Operation, str], by_name: Mapping[str, Operation]
) -> Operation | None:
    """A tape leaves no tie, but the rule tells the op's type, and the rule uses its tensors."""
    types = internals.forward_types().get(rules[op], set())
    scope = op.name.replace(TAPE_SCOPE, "", 1).rpartition("/")[0]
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


def _forward_op_by_users(op: Operation, rules: Mapping[Operation, str]) -> Operation | None:
    """The gradient of a mean or a reshape of known shape uses no forward tensor. But it goes on to
    the gradient of an op that comes just before its own."""
    types = internals.forward_types().get(rules[op], set())
    scope = op.name.replace(TAPE_SCOPE, "", 1).rpartition("/")[0]
    users = _users_of(op)
    for user in users:
        if user.forward is None and user.type == "AddN":
            users += _users_of(user)
        elif rules.get(user) == rules[op] and user.name.startswith(op.name.rpartition("/")[0]):
            if user.forward is not None:
                return user.forward
        elif user.forward is not None and user in rules:
            later = _users_of(user.forward)
            for candidate in later:
                if candidate.type in types and candidate not in rules and scope in candidate.name:
                    return candidate
                if candidate not in rules and len(later) < _MOST_STEPS_BACK:
                    later += _users_of(candidate)
    return None


def _users_of(op: Operation) -> list[Operation]:
    return [user for tensor in op.outputs for user in tensor.consumers()]


def _name_replicas(ops: Sequence[Operation]) -> None:
    """Only in a graph that is spread out. An op with no device belongs with its first user."""
    is_mirrored = any(_REPLICA.search(op.name) for op in ops if not op.type.startswith("Var"))
    for op in reversed(ops):
        if remote := _REMOTE.search(op.device):
            op.replica = f"{remote[1]} {remote[2]}"
        elif is_mirrored and op.device and op.type != "Placeholder":
            op.replica = f"replica {op.device.rpartition(':')[2]}"
        else:
            op.replica = next((user.replica for user in _users_of(op) if user.replica), None)
