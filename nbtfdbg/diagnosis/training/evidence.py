"""The one view that rules have of a training loop: a few replayed steps, and the loss on all."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nbtfdbg.diagnosis.findings import format_error
from nbtfdbg.diagnosis.training.baseline import relative_error
from nbtfdbg.diagnosis.training.completion import completed
from nbtfdbg.diagnosis.training.keras_model import model_on
from nbtfdbg.diagnosis.training.programs import (
    Inference,
    inferences,
    kept_rows,
    program_of,
    readout_of,
)
from nbtfdbg.diagnosis.training.registry import RULES, Diagnostic
from nbtfdbg.diagnosis.training.remedies import Remedies
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.structure import Structure, needed_by
from nbtfdbg.diagnosis.training.values import (
    ancestors,
    numbers,
    passing_gradient,
    rms,
    variables_in,
)
from nbtfdbg.experiments.trials.bench import Bench, TrialProgram, joined
from nbtfdbg.experiments.trials.tasks import Score, mean_score
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.statistics import MEAN
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Value

STEPS_FOR_A_TREND = 10
# Errors, as a share of the error of the best constant prediction.
_GOOD, _POOR, _CHANCE = 0.2, 0.8, 0.95
_FALL, _STANDARD_ERRORS = 0.05, 2  # what a loss must fall by to count as falling
_MEDIOCRE, _STEPS_FOR_A_GUESS = 0.45, 60
_NEW_BIASES = 0.05
_UNTRAINED = 0.7  # the error that a loop began with
FEWEST = 8  # examples
_MOVED = 0.01  # the change in some weight that shows that the optimizer has had its chance


class FailedReplayError(NotKeptError):
    """A step raised an error in its replay, which its engine let pass."""

    def __init__(self, run: StoredRun) -> None:
        super().__init__(f"step {run.step} has an error")
        self.run = run


class Evidence:
    """`graph`, `steps`, `values` and `losses` are what users' rules may rely on.

    `models` has the model on each of the `samples`, and `model` that on the last.
    `is_adversarial` says that several objectives are trained, in one step or in loops that
    alternate, so that none need fall.
    """

    def __init__(
        self,
        structure: Structure,
        runs: Sequence[StoredRun],
        alternates: bool,
        later: Sequence[StoredRun],
    ) -> None:
        self.graph = structure.graph
        self.structure = structure
        self.runs = runs  # of a very long loop, not all
        self.step_count = runs[-1].step - runs[0].step + 1
        self.samples = _replay_a_few([run for run in runs if run.series in structure.series])
        self.steps = [sample.run.step for sample in self.samples]
        self.first, self.last, self.late = self.samples[0], self.samples[-1], self.samples[-2:]
        self.models = {each: model_on(each) for each in self.samples}
        self.model = self.models[self.last]
        optimizers = self.model.spec.optimizers if self.model.spec else ()
        self.is_adversarial = alternates or max(len(self.model.objectives), len(optimizers)) > 1
        self.is_long = len(runs) >= STEPS_FOR_A_TREND
        self.remedies = Remedies(self.last, self.model)
        self.first_remedies = Remedies(self.first, self.models[self.first])
        self.obstacle = ""  # to a `program`, once that was asked for
        self._later = later
        self._diagnostics: dict[str, list[Diagnostic]] = {}

    def values(self, tensor: Tensor | str) -> list[np.ndarray]:
        """What a tensor held on each of `steps`. In a loop, its last value."""
        found = self.last.run.resolve(tensor)
        passes = (sample.trace.values.get(found) for sample in self.samples)
        return [np.array(next(reversed(each.values())).array) for each in passes if each]

    @functools.cached_property
    def losses(self) -> np.ndarray:
        """The objective on every step that has its statistics, or else on `steps` alone."""
        values = [model.loss for model in self.models.values() if model.loss]
        if len(values) < len(self.samples):
            return np.zeros(0)
        sampled = np.array([numbers(value).mean() for value in values])
        loss, sampled_runs = values[-1].tensor, [sample.run for sample in self.samples]
        floats = (tensor for tensor in self.last.run.series.fetches if tensor.dtype.is_floating)
        same = (tensor for tensor in floats if _agree(_means(sampled_runs, tensor), sampled))
        curve = max([*(_means(self.runs, tensor) for tensor in (loss, *same)), sampled], key=len)
        if len(curve) < min(len(self.runs), STEPS_FOR_A_TREND):
            fetched = (_means(self.runs, tensor) for tensor in self.model.fetched_losses)
            curve = max([curve, *fetched, *self._fetched_apart(loss)], key=len)
        return curve[np.isfinite(curve)]

    def _fetched_apart(self, tensor: Tensor) -> Iterator[np.ndarray]:
        """The loss in runs of its own, between the training steps."""
        start, stop = self.runs[0].index, self.runs[-1].index
        for series in self.structure.series:
            yield _means([run for run in series.runs if start <= run.index <= stop], tensor)

    # The rest serves the built-in rules.

    def diagnostics(self, kind: str) -> list[Diagnostic]:
        if kind not in self._diagnostics:
            self._diagnostics[kind] = []  # stays so if the rule fails
            if self.is_long or not RULES[kind].needs_trend:
                found = itertools.starmap(Diagnostic, RULES[kind].check(self) or ())
                self._diagnostics[kind] = [each._replace(op=self._op_of(each.op)) for each in found]
                for sample in self.samples:
                    sample.trace.spill.unload()
        return self._diagnostics[kind]

    def _op_of(self, given: Operation | Tensor | str) -> Operation:
        return given if isinstance(given, Operation) else self.last.run.resolve(given).op

    def shows(self, *kinds: str) -> bool:
        return any(diagnostic.is_sure for kind in kinds for diagnostic in self.diagnostics(kind))

    @functools.cached_property
    def initial_error(self) -> float | None:
        return relative_error(self.models[self.first].outputs)

    @property
    def began_untrained(self) -> bool:
        return (self.initial_error or 1) >= _UNTRAINED

    @functools.cached_property
    def loss_error(self) -> float | None:
        """The loss in the end, where 1 is that of the best constant prediction."""
        return relative_error(each for sample in self.late for each in self.models[sample].outputs)

    @functools.cached_property
    def score(self) -> Score | None:
        """On the task, from what the model gave in the last steps."""
        scores = []
        for readout in map(readout_of, () if self.is_adversarial else self.model.heads):
            pairs = [self.values(each)[-2:] for each in (readout.predictions, readout.labels)]
            if all(len({array.shape[1:] for array in each}) == 1 for each in pairs):
                predictions, labels = (joined(x) for x in pairs)
                scores += [readout.score(predictions, labels)] if len(labels) >= FEWEST else []
        return mean_score(scores) if scores and np.isfinite(mean_score(scores)).all() else None

    @functools.cached_property
    def error(self) -> float | None:
        """Where 1 is that of the best constant prediction: the loss's, unless the task's is clearly
        lower. A model can be right without being confident."""
        if (score := self.score) is None or self.loss_error is None:
            return score.relative if score else self.loss_error
        return min(
            self.loss_error, score.relative + _STANDARD_ERRORS * score.noise / score.baseline
        )

    @property
    def may_guess(self) -> bool:
        """Whether the model is so poor, after so long, that changes are tried without evidence."""
        error = self.score.relative if self.score else 0
        return self.step_count >= _STEPS_FOR_A_GUESS and error >= _MEDIOCRE

    @functools.cached_property
    def program(self) -> TrialProgram | None:
        """None if it cannot be trained again."""
        try:
            return None if self.is_adversarial else program_of(self.runs, self.last, self.model)
        except NotKeptError as error:
            self.obstacle = str(error)
            return None

    @functools.cached_property
    def bench(self) -> Bench:
        """For a loop that has a `program`. Rules only predict with it, and train nothing."""
        assert self.program is not None
        return Bench(self.program, self.runs)

    @functools.cached_property
    def inferences(self) -> list[Inference]:
        """The model's validations and predictions."""
        if self.program is None or not self.program.batches.columns or not self.last.updates:
            return []
        weights = set(map(self.last.run.identity, self.last.updates))
        return inferences(self._later, self.program, weights)

    def examples(self, value: Value) -> np.ndarray:
        """Many of a tensor's rows: from the kept batches if it was fed, or else from `steps`."""
        if self.program and (kept := kept_rows(self.program, value)) is not None:
            return kept
        arrays = [x for x in self.values(value.tensor) if x.shape[1:] == value.array.shape[1:]]
        return joined(arrays).astype(np.float64)

    @functools.cached_property
    def used_weights(self) -> list[Operation]:
        """The variables that a gradient would reach, other than those that only make labels."""
        ends = [head.scores for head in self.model.heads] or self.model.objectives
        return variables_in(ancestors(ends, passing_gradient))

    @property
    def reported_loss(self) -> Value:
        """The objective, or the last of it that the program computed."""
        ran = needed_by(self.last.run.series)
        return next(x for x in ancestors(self.model.objectives[:1]) if x.tensor.op in ran)

    def close(self) -> None:
        if "bench" in vars(self):
            self.bench.close()

    @property
    def is_new(self) -> bool:
        """Whether the model was untrained at first, when its biases are all alike."""
        vectors = [x.before for x in self.first.updates.values() if x.before.ndim == 1]
        return bool(vectors) and all(np.ptp(each) <= _NEW_BIASES for each in vectors)

    @functools.cached_property
    def is_falling(self) -> bool:
        return _falls(self.losses)

    @property
    def is_good(self) -> bool:
        return self.error is not None and self.error < _GOOD

    @property
    def is_poor(self) -> bool:
        """Hardly better than a constant. Where that cannot be told, not getting better."""
        if self.error is not None:
            return self.is_long and self.error >= _POOR
        has_loss = bool(self.losses.any())
        return self.is_long and has_loss and not self.is_adversarial and not self.is_falling

    @functools.cached_property
    def is_stuck(self) -> bool:
        """At chance and staying there, though the optimizer moves the weights."""
        is_at_chance = self.is_long and self.error is not None and self.error >= _CHANCE
        is_flat = not _falls(self.losses[len(self.losses) // 4 :])
        return is_at_chance and is_flat and self.has_moved and not self.is_adversarial

    def change(self, variable: Operation) -> np.ndarray | None:
        """From before the first sample to after the last."""
        start, end = self.first.variables.get(variable), self.last.trace.variables.get(variable)
        if start is None or end is None or numbers(start).shape != numbers(end).shape:
            return None
        return numbers(end) - numbers(start)

    @functools.cached_property
    def has_moved(self) -> bool:
        changes = map(self.change, self.last.updates)
        return any(each is not None and np.abs(each).max() >= _MOVED for each in changes)

    def movement(self, variable: Operation) -> float:
        change = self.change(variable)
        return np.nan if change is None else rms(change)

    def onset(
        self, tensor: Tensor, holds: Callable[[np.ndarray], bool], known: StoredRun
    ) -> StoredRun:
        """The run since which `holds` is true of a tensor's statistics, going back from `known`."""
        for run in reversed([run for run in self.runs if run.index < known.index]):
            rows = [row for _, row in run.rows_of(tensor)]
            if not rows or not all(map(holds, rows)):
                break
            known = run
        return known

    @property
    def outcome(self) -> str:
        """A sentence on how training went."""
        if not len(self.losses):
            return ""
        start, end = map(format_number, self.losses[[0, -1]])
        told = f"Over {self.step_count:,} steps the loss went from {start} to {end}."
        if self.score and [x.task.measure for x in self.model.heads] == ["error"]:
            wrong, baseline = (format_error(each, "error") for each in self.score[:2])
            return (
                f"{told} On its last batches the model gets {wrong} wrong, and always giving the "
                f"commonest answer would get {baseline} wrong."
            )
        if self.error is None or self.error < _POOR:
            return told
        verdict = "worse than" if self.error > 1 / _POOR else "about as well as"
        return f"{told} The model does {verdict} one that predicts a constant."


def _replay_a_few(runs: Sequence[StoredRun]) -> list[Sample]:
    """The first, the middle and the last two of the runs whose values can be had. Of large steps,
    whose tensors wait on disk, only the first and the last."""
    kept, samples = [run for run in runs if run.has_values], []
    middle, reason = len(kept) // 2, "too few of its steps can be replayed"
    for run in dict.fromkeys([*kept[:1], *kept[middle : middle + 1], *kept[-2:]]):
        if run.series.is_large and run not in (kept[0], kept[-1]):
            continue
        try:
            trace = run.trace()
        except NotKeptError as error:
            reason = str(error).rstrip(".")
            continue
        if trace.error is not None:
            raise FailedReplayError(run)
        samples.append(Sample(run, completed(trace)))
    if len(samples) < 2:
        raise NotKeptError(reason)
    return samples


def _means(runs: Sequence[StoredRun], tensor: Tensor) -> np.ndarray:
    return np.array([row[MEAN] for run in runs for _, row in run.rows_of(tensor)])


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-3, atol=0)


def _falls(losses: np.ndarray) -> bool:
    """Whether the last third is below the first, by more than noise would make it."""
    if len(losses) < STEPS_FOR_A_TREND // 2:  # too few to tell how noisy they are
        return len(losses) > 1 and losses[-2:].mean() < losses[0] - _FALL * abs(losses[0])
    count = len(losses) // 3
    early, late = losses[:count], losses[-count:]
    noise = 1.05 * np.median(np.abs(np.diff(losses))) * np.sqrt(2 / count)
    fall = early.mean() - late.mean()
    return bool(fall > max(_FALL * abs(early.mean()), _STANDARD_ERRORS * noise))
