"""Puts what Keras says of a model in place of what its ops suggest."""

from __future__ import annotations

from collections.abc import Iterable

from nbtfdbg.diagnosis.training.graph_model import model_of
from nbtfdbg.diagnosis.training.heads import heads_of
from nbtfdbg.diagnosis.training.model import ModelInfo
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.runs.trace import Value


def model_on(sample: Sample) -> ModelInfo:
    info = _with_keras_facts(model_of(sample), sample)
    return info._replace(heads=heads_of(info, sample))


def _with_keras_facts(info: ModelInfo, sample: Sample) -> ModelInfo:
    spec, job = sample.run.graph.model, sample.run.job
    if spec is None:
        return info
    info = info._replace(variable_stacks=spec.variable_stacks, fit=job.fit_spec if job else None)
    if not spec.layers:
        return info

    def values(tensors: Iterable[Tensor]) -> list[Value]:
        return [x for tensor in tensors for x in sample.trace.values.get(tensor, {}).values()]

    trainable = {weight for layer in spec.layers for weight in layer.weights}
    roots = [layer for layer in spec.layers if layer.parent is None]
    return info._replace(
        spec=spec,
        phase=sample.run.phase,
        predictions=values(tensor for root in roots[-1:] for tensor in root.outputs),
        targets=values(tensor for tensor, field in spec.fields.items() if field.role == "targets"),
        trainable=trainable,
        frozen={variable for root in roots for variable in root.variables} - trainable,
    )
