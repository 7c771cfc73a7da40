"""Trains copies of one loop's step from its first kept state, and scores them."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nbtfdbg.experiments.trials import work
from nbtfdbg.experiments.trials.batches import Batches
from nbtfdbg.experiments.trials.changes import Change, Rewrite
from nbtfdbg.experiments.trials.copies import StepCopy
from nbtfdbg.experiments.trials.tasks import Readout, Score, mean_score
from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.walks import is_writer, upstream
from nbtfdbg.replay.replayer import reason
from nbtfdbg.replay.rerun import ArrayFunction
from nbtfdbg.replay.sandbox import Feeds
from nbtfdbg.runs.calls import Values
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.spans import ReplayedRun

UNCHANGED = Change("As it is")
_POINTS = 6  # on a curve, after its start


@dataclass(eq=False)
class TrialProgram:
    """One graph that a model ran in, with its batches. `step_work` is that of one run.

    `dropouts` has the input of each dropout, or layer of noise, by its output.
    They are off while it predicts.
    `borrowed` are tensors of another graph that it is given too, each with a value.
    """

    batches: Batches
    readouts: Sequence[Readout]
    step_work: float
    dropouts: Mapping[Tensor, Tensor] = field(default_factory=dict)
    borrowed: Feeds = field(default_factory=dict)

    def updates(self) -> list[Operation]:
        """The step's targets, and the fetches that write a variable besides."""
        series = self.batches.run.series
        fetched = (tensor.op for tensor in series.fetches)
        done = upstream(series.targets, with_control=True)
        rest = (op for op in fetched if any(map(is_writer, upstream([op], True, short_of=done))))
        return [*series.targets, *rest]


class Rig:
    """A copy of a program that is ready to run. States go by the variables' identities."""

    def __init__(self, program: TrialProgram, rewrites: Sequence[Rewrite], trains: bool) -> None:
        self._run = run = program.batches.run
        given = {**program.batches.calls[-1], **program.borrowed}
        run.graph  # noqa: B018 (an eager step gets its ops only now)
        self._copy = copy = StepCopy(program.updates() if trains else [], program.readouts, given)
        with copy.graph.as_default():
            for result, source in program.dropouts.items():
                if result in copy:
                    copy.while_training(result, source)
            for rewrite in rewrites:
                rewrite(copy)
        span, _ = run.kept_place()
        self._sandbox = span.replayer.sandbox(copy.graph, span.keyframe, self._fed(given, 0))

    def _fed(self, feeds: Feeds, step: int) -> Feeds:
        fed = {ours: feeds[theirs] for theirs, ours in self._copy.inputs.items()}
        return fed | {self._copy.step: np.array(step, np.float32)}

    def restore(self, state: Values, changes: Mapping[Operation, ArrayFunction] = {}) -> None:
        values = dict(self._copy.new_values)
        for theirs, ours in self._copy.variables.items():
            if (value := state.get(self._run.identity(theirs))) is not None:
                values[ours] = changes[theirs](value) if theirs in changes else value
        self._sandbox.assign(values)

    def state(self) -> Values:
        variables = self._copy.variables
        values = self._sandbox.read(list(variables.values()))
        return dict(zip(map(self._run.identity, variables), values))

    def train(self, feeds: Feeds, step: int) -> None:
        self._sandbox.run((), self._copy.targets, self._fed(feeds, step))

    def score(self, batches: Sequence[Feeds]) -> Score:
        readouts = self._copy.readouts
        fetches = [tensor for each in readouts for tensor in (each.predictions, each.labels)]
        results = [self._sandbox.run(fetches, (), self._fed(feeds, 0)) for feeds in batches]
        arrays = list(map(joined, zip(*results)))
        return mean_score(list(map(Readout.score, readouts, arrays[::2], arrays[1::2])))

    def close(self) -> None:
        self._sandbox.close()


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    if len({each.shape[1:] for each in arrays}) > 1:  # sequences of several lengths
        return np.concatenate([x.reshape(-1, *x.shape[2:]) for x in arrays])
    return np.concatenate(list(map(np.atleast_1d, arrays)))


@dataclass(eq=False)
class Test:
    """Batches to predict, in the graph of the `judge` or else in the one that is trained."""

    batches: Sequence[Feeds]
    judge: TrialProgram | None = None


Curve = dict[int, Score]  # by the number of steps taken


class Bench:
    """`runs` are those of the loop. Methods raise `NotKeptError` if a copy cannot be run, and
    `OutOfWorkError` if it may not be. Without a `budget` it only scores."""

    def __init__(
        self, program: TrialProgram, runs: Sequence[StoredRun], budget: float | None = None
    ) -> None:
        self.program, self.work = program, work.Work(np.inf if budget is None else budget)
        self._trains = budget is not None
        self._runs = [run for run in runs if isinstance(run, ReplayedRun) and run.has_values]
        self.last_run = self._runs[-1]
        self._rigs: dict[TrialProgram, Rig] = {}
        self._curves: dict[object, Curve] = {}

    @functools.cached_property
    def first(self) -> Values:
        """The state that the loop began with. An eager loop's first step may make variables."""
        usual = next(run for run in self._runs if run.series is self.program.batches.run.series)
        first = self._runs[0].starting_state().variables
        return usual.starting_state().variables | {k: x for k, x in first.items() if x is not None}

    @functools.cached_property
    def last(self) -> Values:
        return self.first | self.last_run.taken_again()[0].variables

    def examples_for(self, amount: float) -> int:
        """How many can be predicted with so much work. That takes a third of a training step."""
        batches = int(3 * amount / self.program.step_work)
        return min(max(batches, 2) * max(self.program.batches.size, 1), 600)

    def score(self, test: Test, state: Values | None = None) -> Score:
        """With no training, of the state that the loop left or of another."""
        with _kept():
            rig = self._unchanged(test.judge or self.program)
            self.work.spend(len(test.batches) * self.program.step_work / 3)
            rig.restore(self.last | (state or {}))
            return rig.score(test.batches)

    def _unchanged(self, program: TrialProgram) -> Rig:
        if program not in self._rigs:
            self._rigs[program] = self._new_rig(program, ())
        return self._rigs[program]

    def _new_rig(self, program: TrialProgram, rewrites: Sequence[Rewrite]) -> Rig:
        self.work.spend(work.of_copy(program.batches.run.graph.version))
        return Rig(program, rewrites, trains=self._trains and program is self.program)

    def _changed(self, change: Change) -> Rig:
        try:
            return self._new_rig(self.program, change.rewrites)
        except (LookupError, NotImplementedError, TypeError, ValueError) as error:
            raise NotKeptError(f"the change cannot be made in this step ({error})") from None

    def train(self, change: Change, marks: Sequence[int], test: Test) -> Curve:
        """Up to the last of the `marks`, with a score at each and at some steps in between."""
        key = change, tuple(marks), test
        if key not in self._curves:
            with _kept(), contextlib.ExitStack() as stack:
                if change.rewrites:
                    rig = stack.enter_context(contextlib.closing(self._changed(change)))
                else:
                    rig = self._unchanged(self.program)
                self._curves[key] = self._train(rig, change, marks, test)
        return self._curves[key]

    def _train(self, rig: Rig, change: Change, marks: Sequence[int], test: Test) -> Curve:
        def changed(feeds: Feeds) -> Feeds:
            return {t: change.feeds[t](x) if t in change.feeds else x for t, x in feeds.items()}

        stops = sorted({*marks, *(n * max(marks) // _POINTS for n in range(_POINTS))})
        self.work.spend(self.program.step_work * (max(marks) + len(stops) * len(test.batches) / 3))
        rig.restore(self.first, change.start)
        training = self.program.batches.training(change.shuffles, change.keeps)
        batches, tests = enumerate(map(changed, training), 1), list(map(changed, test.batches))
        curve, judge = Curve(), self._unchanged(test.judge) if test.judge else rig
        for done, stop in zip([0, *stops], stops):
            for step, feeds in itertools.islice(batches, stop - done):
                rig.train(feeds, step)
            if judge is not rig:
                judge.restore(self.last | rig.state())
            curve[stop] = judge.score(tests)
            if curve[stop].error == np.inf:
                return {each: curve.get(each, curve[stop]) for each in stops}
        return curve

    def close(self) -> None:
        while self._rigs:
            self._rigs.popitem()[1].close()


@contextlib.contextmanager
def _kept() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except OpError as error:
        raise NotKeptError(reason(error)) from None
