"""Chooses among a loop's suspicions by their trials."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from nbtfdbg.advice.edits.editing import edit_for
from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.training.registry import RULES, Diagnostic, Rank, Remedy
from nbtfdbg.diagnosis.training.trials import Result, Trials
from nbtfdbg.diagnosis.wording import advice_for
from nbtfdbg.experiments.trials.changes import Change
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.wording import lowered, some_of

_ENOUGH = 0.35  # of a constant's error. A fix that gets below it leaves nothing to look for.
_CLEARLY_BETTER = 0.1  # of a constant's error
AT_CHANCE, _OFF_CHANCE = 0.85, 0.2
_LONG_RUN = 1000  # steps, after which time is not what a poor model lacks
SHORT_RUN, REAL_TRAINING = 40, 100  # steps. In a shorter run, a suspicion stays one.
LONG_TRAINING = 300  # steps at chance, which are a fault even if no trial can say so
_NOT_FALLING = "loss_not_falling"
_LITTLE_LEARNED = (
    "The model has learned something of the labels, but is only a little better than a constant, "
    "also after longer training."
)


class Suspicion(NamedTuple):
    finding: Finding
    diagnostic: Diagnostic

    @property
    def rank(self) -> Rank:
        return RULES[self.finding.kind].rank

    @property
    def can_be_tried(self) -> bool:
        return bool(self.diagnostic.remedies) or self.rank is Rank.UNEXPLAINED

    @property
    def awaits_trial(self) -> bool:
        """It has evidence, and only a trial that was not made could settle it."""
        is_open = not (self.diagnostic.is_sure or self.diagnostic.is_guess or self.finding.trial)
        return is_open and bool(self.diagnostic.remedies)

    def judged(self, is_sure: bool, finding: Finding | None = None) -> Suspicion:
        diagnostic = self.diagnostic._replace(is_sure=is_sure, is_guess=False)
        return Suspicion(finding or self.finding, diagnostic)


def with_trial(finding: Finding, result: Result, works: bool) -> Finding:
    """Only a change that works is advised, or offered as an edit."""
    finding, remedy = dataclasses.replace(finding, trial=result.trial), result.remedy
    if not works:
        return finding
    fix = advice_for(finding.run, remedy.fix) if remedy.fix else finding.fix
    model, changed = finding.run.graph.model, {id(each.stack) for each in remedy.intents}
    layers = [layer for layer in model.layers if not layer.is_model] if model else []
    untouched = [layer.stack for layer in layers if layer.stack and id(layer.stack) not in changed]
    return dataclasses.replace(finding, fix=fix, edit=edit_for(remedy.intents, untouched))


def choose(suspicions: Sequence[Suspicion], trials: Trials, steps: int) -> list[Suspicion]:
    """The cause whose fix works comes first. `steps` are those that the loop took."""
    results: dict[int, Result] = {}
    numbered = [
        (n, x.diagnostic) for n, x in enumerate(suspicions) if x.rank is not Rank.UNEXPLAINED
    ]

    def attempt(is_guess: bool) -> None:
        for number, diagnostic in numbered:
            if diagnostic.is_guess == is_guess and (result := trials.best_of(diagnostic.remedies)):
                results[number] = result

    def working() -> list[int]:
        return [
            n
            for n in sorted(results)
            if _works(suspicions[n].diagnostic, results[n], trials, steps)
        ]

    attempt(is_guess=False)
    has_mistake = any(x.diagnostic.is_sure and x.rank is Rank.MISTAKE for x in suspicions)
    if not has_mistake and not any(results[n].after.relative <= _ENOUGH for n in working()):
        attempt(is_guess=True)
    if found := working():
        return _led_by(_best(found, suspicions, results), suspicions, results, found)
    if steps >= SHORT_RUN and (together := _together(suspicions, results, trials)):
        return together
    if steps >= REAL_TRAINING and (partial := _partly_working(suspicions, results)):
        return _led_by(max(partial, key=lambda n: results[n].gain), suspicions, results, partial)
    judged = [_without_a_cure(each, results.get(n)) for n, each in enumerate(suspicions)]
    for number, result in results.items():
        if _needs_longer(suspicions[number].diagnostic, result, steps) and trials.longer is None:
            judged[number] = suspicions[number].judged(False)  # no mere guess now, but unsettled
    if any(each.diagnostic.is_sure and each.rank is not Rank.UNEXPLAINED for each in judged):
        return [each for each in judged if each.rank is not Rank.UNEXPLAINED]
    ruled_out = list(dict.fromkeys(x.trial.change for x in results.values() if x.is_useless))
    explained = [each for each in judged if each.rank is not Rank.UNEXPLAINED]
    rest = [each for each in judged if each.rank is Rank.UNEXPLAINED]
    if rest and rest[0].diagnostic.is_guess and _learns_in_fewer_steps(trials):
        return explained
    if rest and (longer := trials.longer):
        rest = _unexplained(rest[0], longer, steps, ruled_out)
    return [*explained, *rest]


def _works(diagnostic: Diagnostic, result: Result, trials: Trials, steps: int) -> bool:
    if diagnostic.is_sure:
        return result.helps or result.is_quicker
    if steps < SHORT_RUN or not diagnostic.is_guess:
        return steps >= SHORT_RUN and result.helps
    if not _needs_longer(diagnostic, result, steps):
        return result.rescues
    if trials.longer is None:  # too costly, so the change must do all of the work
        return result.after.relative <= _ENOUGH
    # A model that gets half way there by itself was only in need of time.
    halfway = (min(result.before.error, result.after.baseline) + result.after.error) / 2
    return trials.longer.after.error > halfway


def _needs_longer(diagnostic: Diagnostic, result: Result, steps: int) -> bool:
    """Whether a guess works, unless time alone would have done as much."""
    return diagnostic.is_guess and result.rescues and SHORT_RUN <= steps < _LONG_RUN


def _learns_in_fewer_steps(trials: Trials) -> bool:
    again = None if trials.affords_longer else trials.again()
    return again is not None and again.after.relative < AT_CHANCE


def _partly_working(suspicions: Sequence[Suspicion], results: dict[int, Result]) -> list[int]:
    """Where the model has plainly failed and no cause is sure, getting it off chance is enough."""
    ranks = {x.rank for x in suspicions if x.diagnostic.is_sure or x.rank is Rank.UNEXPLAINED}
    if not ranks or min(ranks) < Rank.SYMPTOM:
        return []
    suspected = (n for n in results if not suspicions[n].diagnostic.is_guess)
    stuck = (n for n in suspected if results[n].before.relative >= AT_CHANCE)
    return [n for n in stuck if results[n].gain >= _OFF_CHANCE]


def _best(found: Sequence[int], suspicions: Sequence[Suspicion], results: dict[int, Result]) -> int:
    """A rate can make up for many a fault, so of two that work alike, the evidence decides."""
    least = min(results[n].after.error for n in found)

    def order(n: int) -> tuple[bool, bool, bool]:
        after = results[n].after
        is_behind = after.error > 2 * least + _CLEARLY_BETTER * after.baseline
        is_mistake = suspicions[n].diagnostic.is_sure and suspicions[n].rank is Rank.MISTAKE
        return not is_mistake, is_behind, suspicions[n].diagnostic.is_guess

    return min(found, key=order)


def _led_by(
    best: int, suspicions: Sequence[Suspicion], results: dict[int, Result], found: Sequence[int]
) -> list[Suspicion]:
    """Other mistakes stand by themselves. The symptoms and the lesser cures fold under it."""
    others, symptoms, cures = list[Suspicion](), dict[str, str](), list[str]()
    for number, each in enumerate(suspicions):
        finding, is_sure = each.finding, each.diagnostic.is_sure
        if number == best or finding.kind == suspicions[best].finding.kind:
            others += [each.judged(True)] if number != best and is_sure else []
        elif each.rank is Rank.MISTAKE and is_sure:
            result = results.get(number)
            others.append(
                each.judged(True, result and with_trial(finding, result, number in found))
            )
        elif number in found and not each.diagnostic.is_guess and each.rank is not Rank.SYMPTOM:
            cures.append(f"Another way: {lowered(str(results[number].trial))}")
        elif is_sure and each.rank is not Rank.UNEXPLAINED:
            symptoms.setdefault(finding.kind, f"A symptom of this: {finding.message}")
        elif number not in results and each.rank is Rank.MISTAKE and not each.diagnostic.is_guess:
            others.append(each)
    first = with_trial(suspicions[best].finding, results[best], works=True)
    first = dataclasses.replace(first, details=(*symptoms.values(), *cures[:1], *first.details))
    return [suspicions[best].judged(True, first), *others]


def _together(
    suspicions: Sequence[Suspicion], results: dict[int, Result], trials: Trials
) -> list[Suspicion]:
    """Two faults can each hide the other's cure."""
    numbers = [n for n in results if not suspicions[n].diagnostic.is_guess]
    numbers = [n for n in numbers if suspicions[n].rank in (Rank.MISTAKE, Rank.SETTING)]
    numbers = list({suspicions[n].finding.kind: n for n in numbers[::-1]}.values())[::-1][:3]
    remedies = [results[n].remedy for n in numbers]
    if len(remedies) < 2 or any(each.judge or each.against for each in remedies):
        return []
    change = functools.reduce(Change.along_with, (each.change for each in remedies))
    edits = [edit for each in remedies for edit in each.intents]
    result = trials.result_of(Remedy(change, edits if all(x.intents for x in remedies) else ()))
    if result is None or not result.helps:
        return []
    first, *rest = (suspicions[n] for n in numbers)
    mistakes = [x for x in suspicions if x.diagnostic.is_sure and x.rank is Rank.MISTAKE]
    rest += [each for each in mistakes if each is not first and each not in rest]
    return [
        first.judged(True, with_trial(first.finding, result, works=True)),
        *(each.judged(True) for each in rest),
    ]


def _without_a_cure(suspicion: Suspicion, result: Result | None) -> Suspicion:
    """A mistake is one, whatever its fix does. A setting is cleared if changing it does nothing."""
    diagnostic = suspicion.diagnostic
    if result is None or diagnostic.is_guess:
        return suspicion
    stands = diagnostic.is_sure and not (result.is_useless and suspicion.rank is Rank.SETTING)
    if stands and result.is_useless:
        return suspicion
    if stands:
        return suspicion.judged(True, with_trial(suspicion.finding, result, works=False))
    return suspicion.judged(False, with_trial(suspicion.finding, result, works=False))


def _unexplained(
    suspicion: Suspicion, longer: Result, steps: int, tried: Sequence[str]
) -> list[Suspicion]:
    """If training for longer helps, this was only an early plateau."""
    is_real = steps >= REAL_TRAINING
    if longer.after.relative < AT_CHANCE or (suspicion.diagnostic.is_guess and not is_real):
        return []
    finding = with_trial(suspicion.finding, longer, works=False)
    if longer.shows_skill:
        fix = advice_for(finding.run, Fix("noisy_labels"))
        finding = dataclasses.replace(finding, kind=_NOT_FALLING, message=_LITTLE_LEARNED, fix=fix)
        return [] if suspicion.diagnostic.is_guess else [suspicion.judged(False, finding)]
    if finding.kind == _NOT_FALLING:  # whose advice, to train for longer, has just failed
        finding = dataclasses.replace(finding, fix=advice_for(finding.run, Fix("check_pairs")))
    if tried:
        ruled_out = f"Training again did no better {some_of(list(map(lowered, tried)), 6)}."
        finding = dataclasses.replace(finding, details=(ruled_out, *finding.details))
    return [suspicion.judged(is_real, finding)]
