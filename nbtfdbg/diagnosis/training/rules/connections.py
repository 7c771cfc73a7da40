"""Variables that nothing trains, and update ops that nothing runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.registry import Rank, Remark, rule
from nbtfdbg.diagnosis.training.sample import (
    COPIES,
    RESHAPES,
    Sample,
    behind,
    is_gradient,
    maker,
    numbers,
    size_of,
    source_of,
    sources,
)
from nbtfdbg.diagnosis.training.structure import ASSIGNMENTS, collection, has_gradients, needed_by
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.walks import upstream
from nbtfdbg.graph.wording import some_of
from nbtfdbg.runs.trace import Event, Value

_BUILT_AGAIN = 3
_STATISTICS = ("Mean", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


def _names(variables: Sequence[Operation]) -> str:
    return some_of([variable.name for variable in variables])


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
    return [] if _stops_gradient(event) else sources(event)


def _variables_in(values: Sequence[Value]) -> list[Operation]:
    variables = {v.variable for v in values if v.variable and v.is_floating and size_of(v) > 1}
    return sorted(variables, key=lambda variable: variable.id)


def _is_left_alone(evidence: Evidence, variable: Operation) -> bool:
    """Meant to be trained, as far as can be told, and yet no op in the graph would change it."""
    is_trainable, is_still = (
        variable not in evidence.model.frozen,
        not evidence.movement(variable) > 0,
    )
    return is_trainable and is_still and variable not in evidence.structure.updaters


@rule("no_gradient", Rank.MISTAKE)
def no_gradient(evidence: Evidence) -> Iterator[Remark]:
    sample = evidence.last
    reached = behind(evidence.model.objectives, _passing_gradient)
    # A weight that the loss reaches only through a penalty learns nothing from the data.
    batches = [v for v in reached if v in sample.from_data and size_of(v) > 1]
    taught = set(behind(batches, _passing_gradient) if sample.from_data else reached)
    taught_variables = {value.variable for value in taught}
    labels = [each.labels for each in evidence.model.outputs if each.predictions in sample.learned]
    teachers = set(_variables_in(behind(labels)))
    for event in sample.forward:
        if not _stops_gradient(event) or not taught.isdisjoint(event.inputs):
            continue
        feeding = behind([x for x in sources(event) if x.is_floating], _passing_gradient)
        is_bypassed = any(maker(x) in sample.differentiated for x in event.inputs)
        cut_off = [
            variable
            for variable in _variables_in(feeding)
            if variable not in taught_variables and variable not in teachers
            if _is_left_alone(evidence, variable)
            or (variable in sample.updates and not (is_bypassed and evidence.movement(variable)))
        ]
        if cut_off:
            is_meant = event.op.type == "StopGradient"
            yield Remark(
                event.op,
                f"No gradient passes back through {event.op.name} ({event.op.type}), so "
                f"{_names(cut_off)} cannot learn from the loss.",
                Fix("remove_stop_gradient") if is_meant else Fix("straight_through"),
                not is_meant or evidence.is_stuck,
            )


@rule("untrained_variables", Rank.LAST_RESORT)
def untrained_variables(evidence: Evidence) -> Iterator[Remark]:
    sample, model = evidence.last, evidence.model
    used = _variables_in(behind(model.objectives, _passing_gradient))
    if not sample.updates or not evidence.is_stuck:  # freezing is common, and mostly meant
        return
    if left_out := [variable for variable in used if _is_left_alone(evidence, variable)]:
        yield Remark(
            next(iter(model.optimizers.values())).op,
            f"The loss depends on {_names(left_out)}, which no optimizer updates.",
            Fix("train_all_variables"),
            not model.trainable.isdisjoint(left_out),
        )
    unused = model.trainable - evidence.structure.updaters.keys() - sample.variables.keys()
    if ordered := sorted(unused, key=lambda variable: variable.id):
        yield Remark(
            ordered[0],
            f"The loss does not depend on {_names(ordered)}, which therefore never change.",
            Fix("connect_layers"),
        )


@rule("update_never_runs", Rank.MISTAKE)
def update_never_runs(evidence: Evidence) -> Iterator[Remark]:
    sample, structure = evidence.last, evidence.structure
    if not sample.updates or not evidence.is_long:
        return
    statistics = {event.op for event in sample.of_type(*_STATISTICS) if size_of(event.outputs[0])}
    statistics -= {maker(value) for value in evidence.model.objectives}
    collected = upstream(collection(evidence.graph, GraphKeys.UPDATE_OPS), with_control=True)
    initialised = {structure.setters.get(op) for op in structure.ran}
    for variable, ops in structure.updaters.items():
        if not structure.ran.isdisjoint(ops) or evidence.movement(variable) > 0:
            continue
        op, inputs = ops[0], upstream(tensor.op for tensor in ops[0].inputs[1:])
        is_average, is_read = variable in inputs, any(_is_computed_with(variable, structure.ran))
        if has_gradients(inputs):  # another phase of training
            continue
        if (is_average or op in collected) and statistics & _short_of(op, structure.ran):
            is_sure = is_read or op in collected
        elif is_read and any(_is_like(variable, sample, weight) for weight in inputs):
            # A copy that was made before the recording may not be due again yet.
            is_sure = is_average or (
                variable in initialised and not _was_a_copy(evidence, variable)
            )
        elif is_read and op.stack and sum(each.stack == op.stack for each in ops) >= _BUILT_AGAIN:
            is_sure = True  # built in the loop, as if building an op ran it
        else:
            continue
        yield Remark(
            op,
            f"{op.name} should keep {variable.name} up to date, but did not run once in "
            f"{evidence.step_count:,} training steps."
            + " What is computed from that variable uses its initial value."
            * is_read,
            Fix("run_update_ops") if op in collected else Fix("run_update"),
            is_sure,
        )


def _is_like(variable: Operation, sample: Sample, weight: Operation) -> bool:
    return weight in sample.updates and weight.attrs.get("shape") == variable.attrs.get("shape")


def _was_a_copy(evidence: Evidence, variable: Operation) -> bool:
    start = evidence.first.variables.get(variable)
    weights = (update.before for update in evidence.first.updates.values())
    return start is None or any(np.array_equal(numbers(start), each) for each in weights)


def _short_of(op: Operation, ran: set[Operation]) -> set[Operation]:
    """The ops that ran and that `op` would take its values from, looking past reshapes."""
    found, pending = {op}, [op]
    for current in pending:
        if current not in ran or current.type in (*RESHAPES, "Merge"):
            fresh = {tensor.op for tensor in current.inputs} - found
            found |= fresh
            pending += fresh
    return found & ran


def _is_computed_with(variable: Operation, ran: set[Operation]) -> Iterator[bool]:
    """Initialising a variable, or saving it, is no use of its value."""
    pending = [variable]
    for op in pending:
        for user in (user for tensor in op.outputs for user in tensor.consumers() if user in ran):
            if user.type in COPIES:
                pending.append(user)
            else:
                is_upkeep = user.type in (*ASSIGNMENTS, "SaveV2", "Merge")
                yield not is_upkeep and "IsInitialized" not in user.type.replace("Variable", "")


@rule("training_never_runs", Rank.MISTAKE)
def training_never_runs(evidence: Evidence) -> Iterator[Remark]:
    structure = evidence.structure
    if has_gradients(structure.ran) or not evidence.is_long:
        return
    setters = structure.ran.intersection(structure.setters)
    is_restored = any(op.type == "RestoreV2" for op in structure.ran)
    writers = [op for ops in structure.updaters.values() for op in ops]
    if not setters or is_restored or not structure.ran.isdisjoint(writers):
        return
    fetched = {maker(source_of(v)) for v in _fetched(evidence.last) if size_of(v) == 1}
    for op in writers:
        if not fetched.isdisjoint(each.forward for each in upstream([op])):
            yield Remark(
                op,
                f"The loss of a freshly initialised model was fetched {evidence.step_count:,} "
                f"times, but {op.name}, which would train it, never ran.",
                Fix("run_training_op"),
            )
            return


def _fetched(sample: Sample) -> Iterator[Value]:
    for tensor in sample.run.series.fetches:
        yield from sample.trace.values.get(tensor, {}).values()


@rule("schedule_never_advances", Rank.MISTAKE)
def schedule_never_advances(evidence: Evidence) -> Iterator[Remark]:
    sample = evidence.last
    given = (x for update in sample.updates.values() for x in update.event.inputs)
    settings = behind(given, lambda event: [] if is_gradient(event) else sources(event))
    for value in settings if evidence.is_long else ():
        counter = value.variable
        if counter is None or size_of(value) != 1 or value.array.dtype.kind != "i":
            continue
        if counter not in evidence.structure.updaters and evidence.movement(counter) == 0:
            yield Remark(
                counter,
                f"The learning rate is computed from {counter.name}, which nothing increments: "
                f"after {evidence.step_count:,} steps it is still {value.array.item()}.",
                Fix("advance_schedule"),
                value.array.item() == 0,
            )


@rule("weights_reset", Rank.MISTAKE)
def weights_reset(evidence: Evidence) -> Iterator[Remark]:
    structure, count = evidence.structure, evidence.step_count
    frequent = (each for each in structure.series if len(each.runs) >= count - 1)
    ran = needed_by(*frequent) if evidence.is_long else set()
    for op, variable in structure.setters.items():
        earlier, later = (sample.updates.get(variable) for sample in evidence.late)
        if op in ran and earlier and later and not np.array_equal(earlier.after, later.before):
            yield Remark(
                op,
                f"{op.name} sets {variable.name} afresh between steps, which undoes each update.",
                Fix("initialize_once"),
            )
            return
