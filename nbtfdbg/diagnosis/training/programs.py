"""A training loop as trials know it, and the runs that used its model without training it."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from nbtfdbg.diagnosis.training import parts
from nbtfdbg.diagnosis.training.model import Head, ModelInfo
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.structure import has_gradients, needed_by
from nbtfdbg.diagnosis.training.values import numbers, op_of, source_of
from nbtfdbg.experiments.trials import work
from nbtfdbg.experiments.trials.batches import Batches, Columns, given_to, size_of_batch
from nbtfdbg.experiments.trials.bench import Test, TrialProgram
from nbtfdbg.experiments.trials.tasks import Readout, Task
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.jobs import TRAINING
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.spans import ReplayedRun
from nbtfdbg.runs.trace import Value

_NOISY = ("Random", "Gaussian", "AlphaDropout")  # layers of Keras that act only in training
_MOST_USES, _MOST_RUNS = 3, 300  # the latest of each
_MOST_ELEMENTS = 2**20


def readout_of(head: Head) -> Readout:
    are_logits = head.takes_logits and head.activation is None
    threshold = 0.0 if are_logits else 0.5
    return Readout(head.task, head.predictions.tensor, head.labels.tensor, threshold)


def program_of(runs: Sequence[StoredRun], sample: Sample, model: ModelInfo) -> TrialProgram:
    """Raises `NotKeptError` if there is nothing to judge by or to train on."""
    heads = [x for x in model.heads if not (x.scores.event and x.scores.event.iteration)]
    if len(heads) == len(model.heads) > 0:
        readouts, rows = list(map(readout_of, heads)), len(heads[0].predictions.array)
    elif model.loss is not None and numbers(model.loss).size:
        readouts, rows = [Readout(Task.LOSS, model.loss.tensor, model.loss.tensor)], 0
    else:
        raise NotKeptError("its loss is not known")
    own = [run for run in runs if run.series is sample.run.series]
    # What does not make two examples differ: their labels, and feeds that nothing uses.
    unused = (value for value in sample.data if not sample.users[value])
    labels = {x.tensor for x in (*(head.labels for head in heads), *model.targets, *unused)}
    size = size_of_batch({value.tensor: value.array for value in sample.data})
    batches = Batches(own, labels, can_cut=size > 0 and rows % size == 0)
    given = given_to(batches.run)
    if any(
        value.tensor in given and value.event for value in sample.learned & sample.forward_values
    ):
        raise NotKeptError("its model calls code that cannot be run again")
    dropouts = {
        each.result.outputs[0].tensor: each.source.tensor
        for each in parts.dropouts(sample)
        if not each.result.iteration and op_of(each.source).context is each.result.op.context
    }
    layers = (x for x in parts.removable_layers(sample, model) if x.layer.kind.startswith(_NOISY))
    dropouts |= {each.result.tensor: each.source.tensor for each in layers}
    return TrialProgram(batches, readouts, work.of_step(sample.events), dropouts)


def kept_rows(program: TrialProgram, value: Value) -> np.ndarray | None:
    """Many of a value's rows, if it was fed and only reshaped or cast since."""
    source, batches = source_of(value), program.batches
    if source.tensor not in batches.columns or value.array.shape[:1] != source.array.shape[:1]:
        return None
    rows = batches.examples(_MOST_ELEMENTS * len(value.array) // value.array.size + 1)
    return rows[source.tensor].reshape(-1, *value.array.shape[1:]).astype(np.float64)


class Inference:
    """Runs of one kind that used a loop's model, such as a validation or a prediction.

    `twins` has their tensor for each of the training's columns.
    """

    def __init__(self, runs: Sequence[StoredRun], training: TrialProgram) -> None:
        self._training = training
        self.runs = runs
        self.batches = Batches(runs)
        self.run = self.batches.run
        self.twins = dict(self._twins())

    def _twins(self) -> Iterator[tuple[Tensor, Tensor]]:
        ours, theirs = (_signatures(each) for each in (self._training.batches, self.batches))
        for tensor, signature in ours.items():
            alike = [each for each in theirs if theirs[each] == signature]
            if tensor in theirs:
                yield tensor, tensor
            elif len(alike) == list(ours.values()).count(signature) == 1:
                yield tensor, alike[0]

    def examples(self, most: int) -> Columns:
        """By the training's tensors."""
        own = self.batches.examples(most)
        return {tensor: own[twin] for tensor, twin in self.twins.items()}

    @property
    def has_labels(self) -> bool:
        """And all else that the training's graph takes, but for weights of examples."""
        model = self._training.batches.run.graph.model
        fields = model.fields if model else {}
        weights = {t for t, field in fields.items() if field.role == "sample weights"}
        is_judged = self._training.readouts[0].task is not Task.LOSS
        return is_judged and self._training.batches.columns.keys() - weights <= self.twins.keys()

    @functools.cached_property
    def program(self) -> TrialProgram | None:
        """Its own graph, to be given the training's examples by `test_of`."""
        training, graph = self._training, self.run.graph
        (readout, *others), columns = training.readouts, training.batches.columns
        roots = [layer for layer in graph.model.layers if not layer.parent] if graph.model else []
        outputs = [readout.predictions] if readout.predictions.graph is graph else []
        outputs = outputs or [tensor for root in roots[-1:] for tensor in root.outputs]
        if others or len(outputs) != 1 or readout.labels not in columns:
            return None
        borrowed = {readout.labels: columns[readout.labels]}
        readouts = [readout._replace(predictions=outputs[0])]
        return TrialProgram(self.batches, readouts, training.step_work, borrowed=borrowed)

    def test_of(self, columns: Columns) -> Test:
        twinned = {self.twins[t]: x for t, x in columns.items() if t in self.twins}
        labels = self._training.readouts[0].labels
        return Test(self.batches.batched({**twinned, labels: columns[labels]}), self.program)


def _signatures(batches: Batches) -> dict[Tensor, object]:
    model = batches.run.graph.model
    fields = model.fields if model else {}
    return {t: (fields.get(t), x.shape[1:], x.dtype) for t, x in batches.columns.items()}


def inferences(
    runs: Sequence[StoredRun], training: TrialProgram, weights: set[object]
) -> list[Inference]:
    """Among `runs`, those that used all of the `weights`, which go by their identities. A
    `fit`'s own validation comes first, and then the latest."""
    groups: dict[object, list[StoredRun]] = defaultdict(list)
    for run in runs:
        if run.phase != TRAINING and run.series.runs is not training.batches.run.series.runs:
            job = run.job if run.position is not None else None
            groups[run.series.runs, job].append(run)
    stack = (job := training.batches.run.job) and job.stack

    def order(group: list[StoredRun]) -> tuple[bool, int]:
        return not (group[-1].job and group[-1].job.stack == stack), -group[-1].index

    chosen = (x for x in sorted(groups.values(), key=order) if _only_uses(x[-1], weights))
    found = [Inference(x[-_MOST_RUNS:], training) for x in itertools.islice(chosen, _MOST_USES)]
    return [each for each in found if each.twins]


def _only_uses(run: StoredRun, weights: set[object]) -> bool:
    is_kept = isinstance(run, ReplayedRun) and run.has_values and run.error is None
    if not (is_kept and weights <= set(run.variables_used())):
        return False
    return run.phase is not None or not (run.graph and has_gradients(needed_by(run.series)))
