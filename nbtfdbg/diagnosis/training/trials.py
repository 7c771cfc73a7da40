"""Tries a remedy, and says whether it works."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.findings import Trial
from nbtfdbg.diagnosis.training.registry import Remedy
from nbtfdbg.experiments.trials.bench import UNCHANGED, Bench, Test, TrialProgram
from nbtfdbg.experiments.trials.changes import Change
from nbtfdbg.experiments.trials.tasks import Score, measure_of
from nbtfdbg.experiments.trials.work import OutOfWorkError, allowance
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun

_FEWEST_STEPS, _USUAL_STEPS, _LONGER = 20, 150, 3
_RESERVED, _LAST_SHARE = 0.25, 0.75  # for training longer: of all the work, and of what is left
_SHARE_OF_WORK, _SHARE_FOR_TESTS = 1 / 14, 1 / 250  # for one curve, and for one point on it
# Errors, as shares of the error before, or of a constant prediction's.
_CUT_TO, _HARDLY_CUT_TO = 0.6, 0.9
_LEAST_GAIN, _LARGE_GAIN, _GAIN_OF_A_GUESS = 0.08, 0.25, 0.35
_USEFUL, _POOR, _EXCELLENT = 0.85, 0.6, 0.1
_STANDARD_ERRORS, _SKILLED = 2, 3
OUT_OF_WORK = "the work allowed for trials ran out"


def not_tried(reason: str) -> str:
    return f"Some fixes were not tried, since {reason.rstrip('.')}."


def helps(before: Score, after: Score) -> bool:
    if np.isnan(after.baseline):  # a bare loss
        return bool(after.error < before.error - (1 - _CUT_TO) * min(abs(before.error), 1e30))
    gain, baseline = before.error - after.error, after.baseline
    noise = _STANDARD_ERRORS * np.hypot(min(before.noise, baseline * _LEAST_GAIN), after.noise)
    is_large = after.error <= _CUT_TO * before.error or gain >= _LARGE_GAIN * baseline
    is_real = gain >= max(_LEAST_GAIN * baseline, noise)
    return bool(is_large and is_real and after.relative <= _USEFUL)


class Result(NamedTuple):
    """`before` is the better of the program's own model and of training again with no change.

    It `is_quicker` if it helps by the time that the program stopped, and `is_useless` if it does
    next to nothing at any time.
    """

    remedy: Remedy
    trial: Trial
    before: Score
    after: Score
    is_quicker: bool
    is_useless: bool

    @property
    def helps(self) -> bool:
        return helps(self.before, self.after)

    @property
    def gain(self) -> float:
        """On the better of `before` and a constant, as a share of the constant's error."""
        return (
            min(self.before.error, self.after.baseline) - self.after.error
        ) / self.after.baseline

    @property
    def shows_skill(self) -> bool:
        """Both models beat a constant, if only a little, and follow the labels beyond chance."""
        scores = self.before, self.after
        return all(x.skill >= _SKILLED and x.error <= x.baseline + x.noise for x in scores)

    @property
    def rescues(self) -> bool:
        """Any model can be tuned. This turns a poor one into a good one."""
        return self.helps and self.before.relative >= _POOR and self.gain >= _GAIN_OF_A_GUESS


class Trials:
    """Those of one loop, which took `steps`."""

    def __init__(self, bench: Bench, steps: int) -> None:
        self._bench, self._own_steps = bench, steps
        self._affordable = int(_SHARE_OF_WORK * bench.work.left / bench.program.step_work)
        self._examples = bench.examples_for(_SHARE_FOR_TESTS * bench.work.left)
        self._most_steps = _LONGER * self._affordable
        self._reserve = _RESERVED * bench.work.left  # for `longer`, which comes last
        bench.work.left -= self._reserve
        self._tests: dict[object, Test] = {}
        self._failures: list[str] = []

    @property
    def affords_longer(self) -> bool:
        """Twice the loop's steps are the fewest that tell anything."""
        spare = _LAST_SHARE * (self._bench.work.left + self._reserve)
        return 2 * self._own_steps <= max(self._most_steps, spare / self._bench.program.step_work)

    @functools.cached_property
    def longer(self) -> Result | None:
        """Training on unchanged, which tells a short run or an early plateau from a fault."""
        if not self.affords_longer:
            self._failures.append(OUT_OF_WORK)
            return None
        steps = min(_LONGER * max(self._own_steps, _FEWEST_STEPS * _LONGER), self._most_steps)
        return self._unchanged("With longer training", max(steps, 2 * self._own_steps))

    def again(self) -> Result | None:
        """Where `longer` costs too much, this can still show that the model learns."""
        return self._unchanged("Trained again", min(self._own_steps, self._most_steps))

    def _unchanged(self, words: str, steps: int) -> Result | None:
        self._bench.work.left += self._reserve
        self._reserve = 0
        self._most_steps = max(self._most_steps, steps)
        return self.result_of(Remedy(Change(words), against=self._bench.last_run, steps=steps))

    @property
    def obstacle(self) -> str:
        """Why a trial that was asked for was not made, if one was not."""
        return next(iter(self._failures), "")

    def best_of(self, remedies: Sequence[Remedy]) -> Result | None:
        """A later one must be clearly better."""
        best: Result | None = None
        for remedy in remedies:
            if remedy.follows and not (best and best.remedy.change is remedy.follows):
                continue
            if (result := self.result_of(remedy)) is None:
                continue
            is_downwards = remedy.follows and result.after.error == np.inf  # from divergence too
            gain = best.after.error - result.after.error if best else np.inf
            # Errors in a judge's graph cannot be compared with those in another.
            if best is not None and best.remedy.judge and not remedy.judge and result.helps:
                gain = np.inf
            if best is None or gain > result.after.noise or (is_downwards and np.isnan(gain)):
                best = result
            if best.after.relative <= _EXCELLENT or (best.remedy.judge and best.helps):
                break
        return best

    def result_of(self, remedy: Remedy) -> Result | None:
        try:
            return self._result_of(remedy)
        except OutOfWorkError:
            self._failures.append(OUT_OF_WORK)
        except NotKeptError as error:
            self._failures.append(str(error))
        return None

    def _test_for(self, remedy: Remedy) -> Test:
        batches, (judge, keeps) = self._bench.program.batches, (remedy.judge, remedy.change.keeps)
        if (judge, keeps) not in self._tests:
            if judge is None:
                test = Test(batches.held_out(self._examples, keeps))
            else:
                test = judge.test_of(batches.held_out_examples(self._examples, keeps))
            self._tests[judge, keeps] = test
        return self._tests[judge, keeps]

    def _result_of(self, remedy: Remedy) -> Result:
        bench, change = self._bench, remedy.change
        most = self._most_steps if remedy.steps else self._affordable
        steps = min(remedy.steps or max(self._own_steps, _USUAL_STEPS), most)
        if steps < _FEWEST_STEPS:
            raise OutOfWorkError
        marks, test = sorted({min(self._own_steps, steps), steps}), self._test_for(remedy)
        own = bench.score(test, remedy.against.taken_again()[0].variables if remedy.against else {})
        without = None if remedy.against else bench.train(UNCHANGED, marks, test)
        with_it = bench.train(change, marks, test)
        without = without or dict.fromkeys(with_it, own)
        shown = next((at for at in marks[::-1] if helps(without[at], with_it[at])), steps)
        at_steps = tuple(at for at in with_it if at <= shown)
        trial = Trial(
            change.words,
            shown,
            without[shown].error,
            with_it[shown].error,
            measure_of(bench.program.readouts),
            at_steps,
            *(tuple(curve[at].error for at in at_steps) for curve in (without, with_it)),
        )
        pairs = [(without[at], with_it[at]) for at in marks]
        # If training again does well unchanged, the fault lies in something that it lacks.
        is_faithful = not helps(own, without[marks[0]])
        return Result(
            remedy,
            trial,
            min(own, without[steps], key=lambda score: score.error),
            with_it[steps],
            is_quicker=helps(*pairs[0]),
            is_useless=is_faithful
            and all(a.error >= b.error - (1 - _HARDLY_CUT_TO) * abs(b.error) for b, a in pairs),
        )


@contextlib.contextmanager
def trials_of(
    program: TrialProgram, runs: Sequence[StoredRun], steps: int, effort: float
) -> Iterator[Trials]:
    budget = effort * allowance(steps * program.step_work)
    with contextlib.closing(Bench(program, runs, budget)) as bench, np.errstate(all="ignore"):
        yield Trials(bench, steps)
