"""Variables that nothing trains, and update ops that nothing runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.op_types import ASSIGNMENTS, COPIES, RESHAPES
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.sample import Sample, is_gradient
from nbtfdbg.diagnosis.training.structure import collection, has_gradients, needed_by
from nbtfdbg.diagnosis.training.values import (
    ancestors,
    names_of,
    numbers,
    op_of,
    operands,
    size_of,
    source_of,
)
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.walks import upstream
from nbtfdbg.runs.trace import Event, Value

_BUILT_AGAIN = 3
_UPKEEP = (*ASSIGNMENTS, "SaveV2", "Merge", "IsVariableInitialized", "VarIsInitializedOp")
_STATISTICS = ("Mean", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


def _stops_gradient(event: Event) -> bool:
    if event.op.type in ("Sign", "StopGradient"):
        return True
    definition, outputs = event.definition, event.outputs
    if outputs and all(size_of(value) and not value.is_floating for value in outputs):
        return True
    if definition is None or definition.moves_elements or event.recalled:
        return False
    return not (definition.is_differentiable or event.op.type.startswith(("Tensor", "Stack")))


def _passing_gradient(event: Event) -> list[Value]:
    return [] if _stops_gradient(event) else operands(event)


def _variables_in(values: Sequence[Value]) -> list[Operation]:
    variables = {v.variable for v in values if v.variable and v.is_floating and size_of(v) > 1}
    return sorted(variables, key=lambda variable: variable.id)


def _is_never_updated(evidence: Evidence, variable: Operation) -> bool:
    """Meant to be trained, as far as can be told, and yet no op in the graph would change it."""
    is_changed = evidence.movement(variable) > 0 or variable in evidence.structure.updaters
    return variable not in evidence.model.frozen and not is_changed


@rule("no_gradient", Rank.MISTAKE)
def no_gradient(evidence: Evidence) -> Iterator[Diagnostic]:
    sample = evidence.last
    reached = ancestors(evidence.model.objectives, _passing_gradient)
    # A weight that the loss reaches only through a penalty learns nothing from the data.
    batches = [v for v in reached if v in sample.from_data and size_of(v) > 1]
    supervised = set(ancestors(batches, _passing_gradient) if sample.from_data else reached)
    supervised_variables = {value.variable for value in supervised}
    labels = [each.labels for each in evidence.model.outputs if each.predictions in sample.learned]
    label_makers = set(_variables_in(ancestors(labels)))
    for event in sample.forward:
        # In a step with two optimizers, the second loss is computed from the first one's update.
        if event.written or not _stops_gradient(event) or not supervised.isdisjoint(event.inputs):
            continue
        feeding = ancestors([x for x in operands(event) if x.is_floating], _passing_gradient)
        is_bypassed = any(op_of(x) in sample.differentiated for x in event.inputs)
        cut_off = [
            variable
            for variable in _variables_in(feeding)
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
    used = _variables_in(ancestors(model.objectives, _passing_gradient))
    if not sample.updates or not evidence.is_stuck:  # freezing is common, and mostly meant
        return
    if left_out := [variable for variable in used if _is_never_updated(evidence, variable)]:
        yield Diagnostic(
            next(iter(model.optimizers.values())).op,
            f"The loss depends on {names_of(left_out)}, which no optimizer updates.",
            Fix("train_all_variables"),
            not model.trainable.isdisjoint(left_out),
        )
    unused = model.trainable - evidence.structure.updaters.keys() - sample.variables.keys()
    if ordered := sorted(unused, key=lambda variable: variable.id):
        yield Diagnostic(
            ordered[0],
            f"The loss does not depend on {names_of(ordered)}, which therefore never change.",
            Fix("connect_layers"),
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
