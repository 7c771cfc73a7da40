"""One op or layer that keeps the inputs from reaching the output."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtfdbg.diagnosis.training import parts
from nbtfdbg.diagnosis.training.evidence import FEWEST, Evidence
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.values import ancestors, called, numbers, op_of, rms, size_of
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.runs.trace import Value

_SAME = 1e-5  # the spread between examples, over a value's size
_HAVE_OWN_RULES = ("Dense", "Conv", "Dropout", "Rescaling", "ReLU", "Softmax", "Activation")
_MOST_LAYERS = 4


def _varies(value: Value) -> bool:
    array = numbers(value)
    return bool(rms(array - array.mean(0)) > _SAME * rms(array))


@rule("signal_lost", Rank.LAST_RESORT)
def signal_lost(evidence: Evidence) -> Iterator[Diagnostic]:
    sample = evidence.last
    for head in evidence.model.heads if evidence.is_poor else ():
        count = len(head.scores.array)
        if count < FEWEST or _varies(head.scores):
            continue
        path = [x for x in ancestors([head.scores]) if x in sample.from_data and size_of(x)]
        rows = {x: _varies(x) for x in path if x.array.shape[:1] == (count,) and x.is_floating}
        lost = (x for x in reversed(rows) if not rows[x] and any(map(rows.get, ancestors([x]))))
        if value := next(lost, None):
            op = op_of(value)
            yield Diagnostic(
                op,
                f"{called(op)} gives the same for all {count} examples of a batch, though its "
                f"input differs. So the model's output is constant, whatever it learns.",
                Fix("find_lost_signal"),
                remedies=[
                    remedy
                    for each in parts.removable_layers(sample, evidence.model)
                    if each.layer.name == op.layer
                    for remedy in evidence.remedies.without(each)
                ],
            )


@rule("harmful_layer", Rank.SETTING)
def harmful_layer(evidence: Evidence) -> Iterator[Diagnostic]:
    """Tries a poor model without each layer that can be left out, those that change most first."""
    found = parts.removable_layers(evidence.last, evidence.model) if evidence.may_guess else ()
    others = [x for x in found if not any(word in x.layer.kind for word in _HAVE_OWN_RULES)]
    for each in sorted(others, key=_likeness)[:_MOST_LAYERS]:
        yield Diagnostic(
            op_of(each.result),
            f"The layer `{each.layer.name}` ({each.layer.kind}) keeps the model from learning: it "
            f"turns values of about {rms(numbers(each.source)):.2g} into ones of "
            f"{rms(numbers(each.result)):.2g}, and their correlation is {_likeness(each):.2f}.",
            Fix("check_layer"),
            is_sure=False,
            remedies=evidence.remedies.without(each),
            is_guess=True,
            stack=each.layer.stack,
        )


def _likeness(layer: parts.Passage) -> float:
    pair = numbers(layer.source).ravel(), numbers(layer.result).ravel()
    return float(np.nan_to_num(np.corrcoef(*pair)[0, 1]))
