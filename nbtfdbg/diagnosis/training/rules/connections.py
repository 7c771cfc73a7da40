"""Variables that nothing trains, and update ops that nothing runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from nbtfdbg.diagnosis.training.causes import SHORT_RUN
from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.op_types import ASSIGNMENTS, COPIES, FUSED_NORMS, RESHAPES
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.sample import Sample, is_gradient
from nbtfdbg.diagnosis.training.structure import collection, has_gradients, needed_by
from nbtfdbg.diagnosis.training.values import (
    ancestors,
    called,
    layer_of,
    names_of,
    numbers,
    op_of,
    operands,
    passing_gradient,
    size_of,
    source_of,
    stops_gradient,
    variables_in,
)
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.walks import upstream
from nbtfdbg.runs.jobs import TRAINING

_BUILT_AGAIN = 3
_UPKEEP = (*ASSIGNMENTS, "SaveV2", "Merge", "IsVariableInitialized", "VarIsInitializedOp")
_STATISTICS = ("Mean", *FUSED_NORMS)


def _is_never_updated(evidence: Evidence, variable: Operation) -> bool:
    """Meant to be trained, as far as can be told, and yet no op in the graph would change it."""
    is_changed = evidence.movement(variable) > 0 or variable in evidence.structure.updaters
    return variable not in evidence.model.frozen and not is_changed


@rule("no_gradient", Rank.MISTAKE)
def no_gradient(evidence: Evidence) -> Iterator[Diagnostic]:
    sample = evidence.last
    reached = ancestors(evidence.model.objectives, passing_gradient)
    # A weight that the loss reaches only through a penalty learns nothing from the data.
    of_data = (v for v in reached if v in sample.from_data and size_of(v))
    batches = [v for v in of_data if size_of(v) > 1 or v.array.ndim > 1]  # even of one example
    supervised = set(ancestors(batches, passing_gradient) if sample.from_data else reached)
    supervised_variables = {value.variable for value in supervised}
    labels = [each.labels for each in evidence.model.outputs if each.predictions in sample.learned]
    label_makers = set(variables_in(ancestors(labels)))
    for event in sample.forward:
        # In a step with two optimizers, the second loss is computed from the first one's update.
        if event.written or not stops_gradient(event) or not supervised.isdisjoint(event.inputs):
            continue
        feeding = ancestors([x for x in operands(event) if x.is_floating], passing_gradient)
        is_bypassed = any(op_of(x) in sample.differentiated for x in event.inputs)
        cut_off = [
            variable
            for variable in variables_in(feeding)
            if variable not in supervised_variables and variable not in label_makers
            if _is_never_updated(evidence, variable)
            or (variable in sample.updates and not (is_bypassed and evidence.movement(variable)))
        ]
        if cut_off:
            is_meant = event.op.type == "StopGradient"
            yield Diagnostic(
                event.op,
                f"No gradient passes back through {event.op.name} ({event.op.type}), so "
                f"{names_of(cut_off)} cannot learn from the loss.",
                Fix("remove_stop_gradient") if is_meant else Fix("straight_through"),
                not is_meant or evidence.is_stuck,
            )


@rule("untrained_variables", Rank.LAST_RESORT)
def untrained_variables(evidence: Evidence) -> Iterator[Diagnostic]:
    sample, model = evidence.last, evidence.model
    is_idle = model.phase == TRAINING and model.spec and not (model.trainable or sample.updates)
    if is_idle and (frozen := [x for x in variables_in(sample.variables.values()) if layer_of(x)]):
        told = f"Every layer is frozen, not trainable, so `fit` does not change {names_of(frozen)}."
        yield Diagnostic(frozen[0], told, Fix("train_all_variables"))
    if not sample.updates or evidence.is_adversarial:
        return
    yield from _left_out(evidence)
    unused = model.trainable - evidence.structure.updaters.keys() - sample.variables.keys()
    # One unused variable is no reason for a plateau. A model with no more layers than that may be.
    is_bare = sum(map(_is_matrix, unused)) >= len(model.layers)
    if evidence.is_stuck and (ordered := sorted(unused, key=lambda variable: variable.id)):
        yield Diagnostic(
            ordered[0],
            f"The loss does not depend on {names_of(ordered)}, which therefore never change.",
            Fix("connect_layers"),
            is_bare,
        )


def _is_matrix(variable: Operation) -> bool:
    return len(variable.attrs["shape"].sizes or ()) > 1


def _are_no_twins(evidence: Evidence, variables: Sequence[Operation]) -> bool:
    """A target network has the shapes of the one that is trained."""
    trained = {update.before.shape for update in evidence.last.updates.values()}
    return any(evidence.last.variables[each].array.shape not in trained for each in variables)


def _left_out(evidence: Evidence) -> Iterator[Diagnostic]:
    """Freezing is common, and mostly meant. Less so of weights that were never trained."""
    sample, model = evidence.last, evidence.model
    idle = [
        each
        for each in evidence.used_weights
        if not (evidence.movement(each) > 0 or each in evidence.structure.updaters)
    ]
    left_out = [each for each in idle if each not in model.frozen]
    vectors = [numbers(sample.variables[x]) for x in idle if sample.variables[x].array.ndim == 1]
    is_new = bool(vectors) and not any(np.ptp(each) for each in vectors)
    optimizer = next(iter(model.optimizers.values()))
    is_by_hand = model.spec and model.spec.optimizers and model.phase is None
    applied_at = tuple(x for x in optimizer.op.stack if is_by_hand and x != optimizer.stack[0])
    stacks = model.variable_stacks
    if loose := [each for each in left_out if stacks.get(each) and not layer_of(each)]:
        is_fit = model.phase == TRAINING
        yield Diagnostic(
            loose[0],
            f"The loss depends on the trainable variable {names_of(loose)}, which is never updated"
            f"{', since no layer tracks it' if is_fit else ''}.",
            Fix("track_variable"),
            is_sure=is_fit or evidence.is_stuck,
            remedies=evidence.remedies.training(loose, ()),
        )
    elif left_out and is_new and evidence.score is None and _are_no_twins(evidence, left_out):
        yield Diagnostic(
            optimizer.op,
            f"The weights of {names_of(left_out)} are trainable but never updated, so they are "
            "still random.",
            Fix("train_all_variables"),
            is_sure=not model.trainable.isdisjoint(left_out) and evidence.step_count >= SHORT_RUN,
            stack=applied_at,
        )
    elif left_out and (
        evidence.is_stuck or (is_new and not evidence.is_good) or evidence.may_guess
    ):
        yield Diagnostic(
            optimizer.op,
            f"The loss depends on the weights of {names_of(left_out)}, which are never updated.",
            Fix("train_all_variables"),
            is_sure=evidence.is_stuck and not model.trainable.isdisjoint(left_out),
            remedies=evidence.remedies.training(left_out, ()),
            stack=applied_at,
            is_guess=not (evidence.is_stuck or is_new),
        )
    layers = (layer_of(each) for each in idle if sample.variables[each].array.ndim > 1)
    with_matrix = [layer for layer in layers if layer and layer.kind != "Normalization"]
    frozen = [x for x in idle if x in model.frozen and layer_of(x) in with_matrix]
    if frozen and (evidence.may_guess or (is_new and not evidence.is_good)):
        state = "are still random" if is_new else "cannot adapt to this task"
        yield Diagnostic(
            frozen[0],
            f"The weights of {names_of(frozen)} are frozen, not trainable, and {state}.",
            Fix("train_all_variables"),
            is_sure=False,
            remedies=evidence.remedies.training(frozen, ()),
            is_guess=not is_new,
        )


@rule("update_never_runs", Rank.MISTAKE, needs_trend=True)
def update_never_runs(evidence: Evidence) -> Iterator[Diagnostic]:
    sample, structure = evidence.last, evidence.structure
    if not sample.updates:
        return
    statistics = {event.op for event in sample.of_type(*_STATISTICS) if size_of(event.outputs[0])}
    statistics -= {op_of(value) for value in evidence.model.objectives}
    collected = upstream(collection(evidence.graph, GraphKeys.UPDATE_OPS), with_control=True)
    initialised = {structure.initializers.get(op) for op in structure.ran}
    for variable, ops in structure.updaters.items():
        if not structure.ran.isdisjoint(ops) or evidence.movement(variable) > 0:
            continue
        op, inputs = ops[0], upstream(tensor.op for tensor in ops[0].inputs[1:])
        is_average, is_read = variable in inputs, _is_read(variable, structure.ran)
        if has_gradients(inputs):  # another phase of training
            continue
        if (is_average or op in collected) and statistics & _nearest_that_ran(op, structure.ran):
            is_sure = is_read or op in collected
        elif is_read and any(_is_like(variable, sample, weight) for weight in inputs):
            # A copy that was made before the recording may not be due again yet.
            is_sure = is_average or (variable in initialised and not _was_copy(evidence, variable))
        elif is_read and op.stack and sum(each.stack == op.stack for each in ops) >= _BUILT_AGAIN:
            is_sure = True  # built in the loop, as if building an op ran it
        else:
            continue
        effect = " What is computed from that variable uses its initial value." if is_read else ""
        yield Diagnostic(
            op,
            f"{op.name} should keep {variable.name} up to date, but did not run once in "
            f"{evidence.step_count:,} training steps.{effect}",
            Fix("run_update_ops") if op in collected else Fix("run_update"),
            is_sure,
        )


def _is_like(variable: Operation, sample: Sample, weight: Operation) -> bool:
    return weight in sample.updates and weight.attrs.get("shape") == variable.attrs.get("shape")


def _was_copy(evidence: Evidence, variable: Operation) -> bool:
    start = evidence.first.variables.get(variable)
    weights = (update.before for update in evidence.first.updates.values())
    return start is None or any(np.array_equal(numbers(start), each) for each in weights)


def _nearest_that_ran(op: Operation, ran: set[Operation]) -> set[Operation]:
    """The ops that ran and that `op` would take its values from, looking past reshapes."""
    found, pending = {op}, [op]
    for current in pending:
        if current not in ran or current.type in (*RESHAPES, "Merge"):
            fresh = {tensor.op for tensor in current.inputs} - found
            found |= fresh
            pending += fresh
    return found & ran


def _is_read(variable: Operation, ran: set[Operation]) -> bool:
    """Initialising a variable, or saving it, is no use of its value."""
    pending = [variable]
    for op in pending:
        for user in (user for tensor in op.outputs for user in tensor.consumers() if user in ran):
            if user.type in COPIES:
                pending.append(user)
            elif user.type not in _UPKEEP:
                return True
    return False


@rule("training_never_runs", Rank.MISTAKE, needs_trend=True)
def training_never_runs(evidence: Evidence) -> Iterator[Diagnostic]:
    sample, structure = evidence.last, evidence.structure
    if sample.run.series.function is not None:
        yield from _never_applied(evidence)
    is_initialised = not structure.ran.isdisjoint(structure.initializers)
    is_restored = any(op.type == "RestoreV2" for op in structure.ran)
    writers = [op for ops in structure.updaters.values() for op in ops]
    has_trained = has_gradients(structure.ran) or not structure.ran.isdisjoint(writers)
    if not is_initialised or is_restored or has_trained:
        return
    values = (v for t in sample.run.series.fetches for v in sample.trace.values.get(t, {}).values())
    fetched = {op_of(source_of(value)) for value in values if size_of(value) == 1}
    for op in writers:
        if not fetched.isdisjoint(each.forward for each in upstream([op])):
            yield Diagnostic(
                op,
                f"The loss of a freshly initialised model was fetched {evidence.step_count:,} "
                f"times, but {op.name}, which would train it, never ran.",
                Fix("run_training_op"),
            )
            return


def _never_applied(evidence: Evidence) -> Iterator[Diagnostic]:
    """A function that takes gradients, and neither applies nor returns them."""
    dropped = [op for op in evidence.graph.get_operations() if op.forward]
    if dropped and not has_gradients(evidence.structure.ran):
        yield Diagnostic(
            dropped[0].original,
            f"In {evidence.step_count:,} steps the gradients were taken and never applied, so the "
            "weights do not change.",
            Fix("run_training_op"),
        )


@rule("schedule_never_advances", Rank.MISTAKE, needs_trend=True)
def schedule_never_advances(evidence: Evidence) -> Iterator[Diagnostic]:
    sample = evidence.last
    given = (x for update in sample.updates.values() for x in update.event.inputs)
    settings = ancestors(given, lambda event: [] if is_gradient(event) else operands(event))
    for value in settings:
        counter = value.variable
        if counter is None or size_of(value) != 1 or value.array.dtype.kind != "i":
            continue
        if counter not in evidence.structure.updaters and evidence.movement(counter) == 0:
            yield Diagnostic(
                counter,
                f"The learning rate is computed from {counter.name}, which nothing increments: "
                f"after {evidence.step_count:,} steps it is still {value.array.item()}.",
                Fix("advance_schedule"),
                value.array.item() == 0,
            )


@rule("weights_reset", Rank.MISTAKE, needs_trend=True)
def weights_reset(evidence: Evidence) -> Iterator[Diagnostic]:
    structure, count = evidence.structure, evidence.step_count
    ran = needed_by(*(each for each in structure.series if len(each.runs) >= count - 1))
    for op, variable in structure.initializers.items():
        earlier, later = (sample.updates.get(variable) for sample in evidence.late)
        if op in ran and earlier and later and not np.array_equal(earlier.after, later.before):
            yield Diagnostic(
                op,
                f"{op.name} sets {variable.name} afresh between steps, which undoes each update.",
                Fix("initialize_once"),
            )
            return
    for variable in evidence.model.layers:
        first, last = (each.updates.get(variable) for each in (evidence.first, evidence.last))
        is_undone = first and last and np.array_equal(first.before, last.before)
        if is_undone and last and not np.array_equal(last.before, last.after):
            yield Diagnostic(
                variable,
                f"Each step changes {called(variable)}, yet step {evidence.steps[-1]} found it as "
                f"step {evidence.steps[0]} did. Something sets the weights back between steps.",
                Fix("initialize_once"),
            )
            return
