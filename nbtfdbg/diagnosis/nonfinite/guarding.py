"""Tries a guard on the op at fault in a replay, and offers the first that works as an edit."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.advice.edits.edit import Edit
from nbtfdbg.advice.edits.editing import edit_for
from nbtfdbg.advice.edits.intents import Guard, GuardOperand
from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.nonfinite import guards
from nbtfdbg.diagnosis.nonfinite.gradient_loops import behind_plumbing
from nbtfdbg.diagnosis.nonfinite.guards import OpGuard, position_in
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.source import LineNumber
from nbtfdbg.ops.common import idioms
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.replay.rerun import ArrayFunction, Input, Outcome, Rerun
from nbtfdbg.runs.trace import Value

_MOST_TRIALS = 4
_DIVERGED = 100  # if a value grew past this on the way, a guard would only hide that
_MOST_MOVED = 0.02  # of the values that were finite, by their summed sizes
_MOST_OUTLYING = 100  # a mended value, over the largest that was finite
# A variable, in one step. A scalar may be a metric's total.
_MOST_GROWN, _MOST_GROWN_SCALAR = 100, 1e4
_NUMBER = re.compile(r"_(\d+)(?=/|$)")


class Cure(NamedTuple):
    """`moved` is the share by which the values that were finite did, if that is to be small."""

    remedy: OpGuard
    edit: Edit
    moved: float | None


class _Site(NamedTuple):
    """The ops that one expression made. It is the `ordinal`th of `among` such on its line."""

    ops: list[Operation]
    ordinal: int = 0
    among: int = 1


def tried(
    finding: Finding, rerun: Rerun, sound: Rerun | None = None
) -> Iterator[tuple[Cure, Outcome]]:
    """The edits that do no harm to the step, with their replays, in which the fault may be left.

    If the step is a changed one, what an edit must hardly move is the `sound` step behind it.
    """
    op = rerun.graph.get_operation_by_name(finding.op).original
    is_divergence = finding.growth is not None and finding.growth.magnitudes[-1] > _DIVERGED
    if finding.kind != "nonfinite" or is_divergence or op.type not in guards.GUARDED_TYPES:
        return
    plans = filter(None, (_plan(each, rerun) for each in _remedies(finding, op, rerun)))
    for edit, remedies in itertools.islice(plans, _MOST_TRIALS):
        outcome = _replayed(remedies, rerun)
        if outcome.error is not None or _has_blown_up(outcome, rerun):
            continue
        if remedies[0].guard is Guard.SOFTPLUS:
            yield Cure(remedies[0], edit, None), outcome
        elif not _is_outlying(op, outcome, rerun):
            usual = _replayed(remedies, sound) if sound else outcome
            moved = _moved(finding, op, usual, sound or rerun)
            if moved <= _MOST_MOVED:
                yield Cure(remedies[0], edit, moved), outcome


def told(finding: Finding, cure: Cure, fault: str) -> Finding:
    if cure.moved is None:
        rest = "That changes its other values too, so train from the start."
    else:
        moved = f"move by {cure.moved:.1%}" if cure.moved >= 0.001 else "hardly move"
        rest = f"The values that were finite {moved}."
    words = f"Confirmed by a replay: with {cure.remedy}, there is no {fault}. {rest}"
    return dataclasses.replace(finding, is_confirmed=True, confirmation=words, edit=cure.edit)


def _operand(op: Operation, rerun: Rerun) -> np.ndarray:
    """Over all passes of a loop."""
    values = (event.inputs[position_in(op)] for event in rerun.events.get(op.name, ()))
    arrays = [each.array.ravel() for each in values if each.is_floating]
    return np.concatenate(arrays) if arrays and arrays[0].dtype.kind != "c" else np.zeros(0)


def _remedies(finding: Finding, op: Operation, rerun: Rerun) -> Iterator[OpGuard]:
    yield from guards.remedies(op, _operand(op, rerun), finding.run.step > 0)
    # An epsilon inside a root makes a larger divisor, and so a smaller gradient.
    if op.type == "RealDiv" and (root := idioms.maker(op.inputs[1])).type == "Sqrt":
        yield from guards.remedies(root, _operand(root, rerun), False)


def _plan(remedy: OpGuard, rerun: Rerun) -> tuple[Edit, list[OpGuard]] | None:
    """The edit, and the remedy of each op that it changes."""
    op = remedy.op
    for sites in _sites(op):
        own = next(site for site in sites if op in site.ops)
        chosen = [(own, remedy)]
        if op.type == "Log" and guards.is_probability(op.inputs[0], _operand(op, rerun)):
            # Of `log(p)` and `log(1 - p)`, the other would fail next.
            for site in (each for each in sites if each is not own):
                x = _operand(site.ops[0], rerun)
                if x.size and x.min() >= 0 and guards.is_probability(site.ops[0].inputs[0], x):
                    chosen.append((site, guards.floored(site.ops[0], 0, *remedy.numbers)))
        if edit := edit_for([_intent(*each) for each in chosen]):
            others = [each._replace(op=twin) for site, each in chosen for twin in site.ops]
            return edit, list(dict.fromkeys([remedy, *others]))
    return None


def _sites(op: Operation) -> Iterator[list[_Site]]:
    """The ways in which the ops of its type and line may belong to expressions."""
    if not op.stack:
        return
    peers = [
        each
        for each in op.graph.get_operations()
        if (each.type, each.stack[:1]) == (op.type, op.stack[:1]) and each.forward is None
    ]
    groups: dict[object, list[Operation]] = defaultdict(list)
    if isinstance(op.stack[0].lineno, LineNumber):
        for each in peers:
            groups[getattr(each.stack[0].lineno, "extent", None)].append(each)
        yield [_Site(ops) for ops in groups.values()]
        return
    # Only the line is known. A graph numbers its names in the order in which they were made.
    peers = [each for each in peers if idioms.maker(each.inputs[position_in(op)]).type != "Const"]
    if (
        op not in peers
        or len({_NUMBER.sub("", each.name.rpartition("/")[2]) for each in peers}) > 1
    ):
        return
    for each in sorted(peers, key=lambda each: [*map(int, _NUMBER.findall(each.name))]):
        groups[each.stack, each.name.rpartition("/")[0]].append(each)
    scopes = {_NUMBER.sub("", each.name).rpartition("/")[0] for each in peers}
    if len(scopes) == len(counts := {len(ops) for ops in groups.values()}) == 1:
        count = counts.pop()
        yield [_Site([*ops], n, count) for n, ops in enumerate(zip(*groups.values()))]
        if count > 1:
            yield [_Site(peers)]  # one expression, which ran several times


def _intent(site: _Site, remedy: OpGuard) -> GuardOperand:
    op, maker = remedy.op, remedy.operand.op
    is_cast = maker.type == "Cast" and not maker.inputs[0].dtype.is_floating
    return GuardOperand(
        op.stack,
        op.type,
        remedy.guard,
        remedy.numbers,
        site.ordinal,
        site.among,
        is_converted=(is_cast or maker.type == "Pack") and maker.stack[:1] == op.stack[:1],
        made_at=maker.stack,
    )


def _replayed(remedies: Sequence[OpGuard], rerun: Rerun) -> Outcome:
    """As the edited program would go: other users of the operand have it as it was."""
    if remedies[0].guard is Guard.SOFTPLUS:
        return rerun.run({each.operand: each.apply for each in remedies})
    gradients = defaultdict(list)
    for op in rerun.graph.get_operations():
        if not role_of(op):
            gradients[op.forward].append(op)
    inputs: dict[Input, ArrayFunction] = {}
    for remedy in remedies:
        inputs[remedy.op, remedy.position] = remedy.apply
        inputs |= _in_gradient(remedy, gradients[remedy.op], rerun)
    with np.errstate(all="ignore"):
        return rerun.run({}, inputs=inputs)


def _in_gradient(
    remedy: OpGuard, ops: Sequence[Operation], rerun: Rerun
) -> dict[Input, ArrayFunction]:
    """The gradient's ops read the operand too, and none flows back through a value that a guard
    has replaced."""
    changes: dict[Input, ArrayFunction] = {}
    forward = rerun.events.get(remedy.op.name, ())
    operands = [behind_plumbing(event.inputs[remedy.position]) for event in forward]
    known = [behind_plumbing(v) for event in forward for v in (*event.inputs, *event.outputs)]
    is_clamp = remedy.guard in (Guard.MAXIMUM, Guard.CLIP) and len(forward) == 1
    for event in (each for op in ops for each in rerun.events.get(op.name, ())[:1]):
        for position, value in enumerate(map(behind_plumbing, event.inputs)):
            if any(_is_same(value, each) for each in operands):
                changes[event.op, position] = remedy.apply
            elif is_clamp and value.is_floating and value not in known:
                x = operands[0].array
                if value.array.shape == x.shape and value.tensor.op not in ops:
                    changes[event.op, position] = functools.partial(_masked, remedy.apply(x) == x)
    return changes


def _is_same(value: Value, operand: Value) -> bool:
    """An eager step gives each op its own copy of a constant."""
    kinds = value.tensor.op.type, operand.tensor.op.type
    is_copy = kinds[0] == kinds[1] == "Const" and value.is_floating
    return value is operand or (is_copy and np.array_equal(value.array, operand.array))


def _masked(is_kept: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    return np.where(is_kept, gradient, gradient.dtype.type(0))


def _pairs(tensor: Tensor, outcome: Outcome, rerun: Rerun) -> tuple[np.ndarray, np.ndarray]:
    """A tensor's values as they were and as they are now, over the passes that both have."""
    new, pairs = outcome.trace.values.get(tensor, {}), [(np.zeros(0), np.zeros(0))]
    for event in rerun.events.get(tensor.op.name, ()):
        for old in event.outputs[tensor.value_index :][:1]:
            now = new.get(event.iteration)
            is_real = old.is_floating and old.array.dtype.kind != "c"
            if is_real and now is not None and np.shape(now.array) == old.array.shape:
                pairs.append((old.array.ravel(), now.array.ravel()))
    before, after = (np.concatenate([a.astype(np.float64) for a in side]) for side in zip(*pairs))
    return before, after


def _moved(finding: Finding, op: Operation, outcome: Outcome, rerun: Rerun) -> float:
    """In the last tensor on the fault's way that has finite values, since others may be masked."""
    links = (link.tensor for link in finding.chain if link.role == "carrier")
    names = {tensor.name: tensor for tensor in outcome.trace.values}
    carriers = (names[name] for name in links if name in names)
    forward = itertools.takewhile(lambda each: each.op.forward is None, carriers)
    for tensor in [op.outputs[0], *(forward if finding.forward_op is None else ())][::-1]:
        old, new = _pairs(tensor, outcome, rerun)
        is_fine = np.isfinite(old)
        if size := np.abs(old[is_fine]).sum():
            return float(np.abs(new[is_fine] - old[is_fine]).sum() / size)
    return 0.0


def _is_outlying(op: Operation, outcome: Outcome, rerun: Rerun) -> bool:
    """As `x / epsilon` is, unless `x` is 0 too. What `rsqrt` gives is such a divisor's inverse."""
    old, new = _pairs(op.outputs[0], outcome, rerun)
    largest = np.abs(old[np.isfinite(old)]).max(initial=1)
    mended = np.abs(new[np.isfinite(new)]).max(initial=0)
    return op.type != "Rsqrt" and bool(mended > _MOST_OUTLYING * largest)


def _has_blown_up(outcome: Outcome, rerun: Rerun) -> bool:
    """A gradient at an epsilon can be finite and still ruin the weights."""
    for variable, old in rerun.variables.items():
        new = outcome.results.get(variable.outputs[0].name)
        if isinstance(new, np.ndarray) and new.dtype.kind not in "biuOSU":
            most = _MOST_GROWN if new.ndim else _MOST_GROWN_SCALAR
            old, new = (np.abs(each[np.isfinite(each)]) for each in (np.asarray(old), new))
            if float(new.max(initial=0)) > most * float(old.max(initial=1)):
                return True
    return False
