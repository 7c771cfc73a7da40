"""Changes to a model that its step does not see, and layers that never know they are training."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from nbtfdbg.advice.edits.intents import CompileAgain
from nbtfdbg.diagnosis.training import parts
from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.values import layer_of, names_of, numbers
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.model_spec import FitSpec, LayerSpec, ModelSpec
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.wording import some_of
from nbtfdbg.runs.jobs import Job


@rule("stale_step", Rank.MISTAKE)
def stale_step(evidence: Evidence) -> Iterator[Diagnostic]:
    spec, fit, job = evidence.model.spec, evidence.model.fit, evidence.last.run.job
    if spec is None or job is None or fit is None or not evidence.last.updates:
        return
    first = next(run for run in evidence.runs if run.job is job)
    found = *_trainable(evidence, spec, job, fit), *_settings(evidence, spec, fit)
    yield from (each._replace(run=first, stack=job.stack) for each in found)


def _trainable(evidence: Evidence, spec: ModelSpec, job: Job, fit: FitSpec) -> Iterator[Diagnostic]:
    if fit.has_own_step:  # which may choose what to train
        return
    now, updates = set(map(id, fit.trainable)), evidence.last.updates
    is_trainable = {op: id(original) in now for op, original in spec.originals.items()}
    if idle := [
        each for each in evidence.used_weights if is_trainable.get(each) and each not in updates
    ]:
        yield Diagnostic(
            idle[0],
            f"{names_of(idle)} became trainable after the model was compiled. `fit` goes on with "
            "the step that it had, which does not update them.",
            Fix("compile_again"),
            remedies=evidence.remedies.training(idle, [CompileAgain(job.stack, spec.compiled_at)]),
        )
    if frozen := [each for each in updates if is_trainable.get(each) is False]:
        yield Diagnostic(
            frozen[0],
            f"{names_of(frozen)} became frozen after the model was compiled. `fit` goes on with "
            "the step that it had, which still updates them.",
            Fix("compile_again"),
        )


def _settings(evidence: Evidence, spec: ModelSpec, fit: FitSpec) -> Iterator[Diagnostic]:
    """A Python number is a constant of the step, and a function is a part of it."""
    sample, now = evidence.last, {id(each.original): each.settings for each in fit.components}
    for then in (*spec.layers, *spec.losses, *spec.optimizers):
        for name, old in then.settings.items():
            new = now.get(id(then.original), {}).get(name, old)
            if new == old or not (isinstance(old, float) or name == "activation"):
                continue
            is_layer = isinstance(then, LayerSpec) and not then.is_model
            events = [e for e in sample.events if not is_layer or e.op.layer == then.name]
            constants = parts.scalars_of(sample, events).values()
            if isinstance(old, str) or any(np.isclose(old, each, 1e-6, 0) for each in constants):
                yield Diagnostic(
                    sample.gradient_roots[0].tensor.op,
                    f"`{then.name}.{name}` was changed from {old} to {new} after the step was "
                    f"compiled. `fit` goes on with {old}.",
                    Fix("compile_again").then(Fix("setting_as_variable")),
                )


@rule("never_in_training_mode", Rank.MISTAKE, needs_trend=True)
def never_in_training_mode(evidence: Evidence) -> Iterator[Diagnostic]:
    sample, spec = evidence.last, evidence.model.spec
    if spec is None or not sample.updates:
        return
    dropouts = [x for x in spec.layers if "Dropout" in x.kind and x.settings.get("rate")]
    dropouts = [
        x for x in dropouts if x.parent and any(w in sample.updates for w in x.parent.weights)
    ]
    is_dropping = any("Random" in event.op.type for event in sample.events)
    idle = idle_norms(sample, spec)
    idle += dropouts if not is_dropping and idle == _trained_norms(sample, spec) else []
    if idle and (first := next(iter(evidence.model.layers.values()), None)):
        yield not_told_of_training(sample, spec, idle, evidence.step_count, first.product.op)


def not_told_of_training(
    sample: Sample, spec: ModelSpec, idle: Sequence[LayerSpec], steps: int, otherwise: Operation
) -> Diagnostic:
    """It blames the call that ran the first of the layers, or if that has no op, `otherwise`."""
    op = next((e.op for e in sample.forward if layer_of(e.op) is idle[0]), otherwise)
    calls = [line for line in op.stack if all(line not in x.stack for x in spec.layers)]
    is_meant = any("training" in line.text and "False" in line.text for line in op.stack)
    names = some_of([f"`{layer.name}`" for layer in idle])
    return Diagnostic(
        op,
        f"{names} never got training=True in {steps:,} training steps. So batch "
        "normalisation never updates its statistics, and dropout drops nothing.",
        Fix("pass_training"),
        is_sure=not is_meant and bool(calls),
        stack=tuple(calls),
    )


def _trained_norms(sample: Sample, spec: ModelSpec) -> list[LayerSpec]:
    norms = [x for x in spec.layers if x.kind == "BatchNormalization"]
    return [x for x in norms if any(weight in sample.updates for weight in x.weights)]


def idle_norms(sample: Sample, spec: ModelSpec) -> list[LayerSpec]:
    """With their initial statistics. One that was trained before may be kept so on purpose."""
    return [x for x in _trained_norms(sample, spec) if all(_is_untouched(sample, x))]


def _is_untouched(sample: Sample, layer: LayerSpec) -> Iterator[bool]:
    for variable in (each for each in layer.variables if each not in layer.weights):
        value = sample.trace.variables.get(variable)
        yield value is None or (value.event is None and bool(np.isin(numbers(value), (0, 1)).all()))
