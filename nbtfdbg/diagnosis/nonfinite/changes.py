"""What changed just before training blew up: the learning rate, a batch, or which layers train."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nbtfdbg.diagnosis.examples import data_name, data_place
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.wording import some_of
from nbtfdbg.kernels.statistics import MAX, MEAN, MIN
from nbtfdbg.replay.causes import element_at
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.spans import ReplayedRun
from nbtfdbg.runs.trace import Value

_JUST_BEFORE = 50  # steps before the growth began
_STEPS_BACK = 2000
_RAISED = 1.5
_UNUSUAL = 10  # times the largest value that a feed had on earlier steps


def recent(run: StoredRun) -> Sequence[StoredRun]:
    return run.series.runs[max(run.step - _STEPS_BACK, 0) : run.step + 1]


def magnitude(row: np.ndarray) -> float:
    return max(-row[MIN], row[MAX])


def rate_change(run: StoredRun, tensor: Tensor | None, onset: int) -> Iterator[str]:
    """`onset` is the last step that was as usual."""
    if tensor is None:
        return
    steps = run.series.runs[max(onset - _JUST_BEFORE, 0) : run.step + 1]
    known = [each for each in steps if each.has_values or any(each.rows_of(tensor))]
    if len(known) < 2:
        return
    try:
        first, last = _rate(known[0], tensor), _rate(run, tensor)
        if not last >= _RAISED * first:
            return
        middle = max(first * last, 0) ** 0.5 or last / 2
        at = bisect.bisect(known, False, 1, len(known) - 1, key=lambda x: _rate(x, tensor) > middle)
        before, after = _rate(known[at - 1], tensor), _rate(known[at], tensor)
    except (NotKeptError, KeyError):
        return
    if after >= _RAISED * before:
        how = f"went from {format_number(before)} to {format_number(after)} at {_when(known[at])}"
    else:
        how = f"rose from {format_number(first)} at {_when(known[0])} to {format_number(last)}"
    yield f"Just before, the learning rate {how}."


def _rate(run: StoredRun, tensor: Tensor) -> float:
    """From statistics or a keyframe if it can be, since recomputing a step takes far longer."""
    tensor = _rate_in(run.graph, tensor)
    for _, row in run.rows_of(tensor):
        return float(row[MEAN])
    if isinstance(run, ReplayedRun) and not tensor.op.inputs:
        value = run.starting_state().variables.get(run.identity(tensor.op))
        if value is not None:
            return float(value.mean())
    return run.stats(tensor).mean


def _rate_in(graph: Graph, rate: Tensor) -> Tensor:
    """Keras traces a step again for a short batch, and may then number its scopes differently."""
    models = rate.op.graph.model, graph.model
    for theirs, ours in zip(*(model.optimizers if model else () for model in models)):
        if theirs.rate is rate and ours.rate is not None:
            return ours.rate
    return graph.namesake(rate)


def _when(run: StoredRun) -> str:
    epoch = (run.position or {}).get("epoch")
    return f"step {run.step}" if epoch is None else f"step {run.step} (epoch {epoch})"


def unfrozen_layers(run: StoredRun) -> Iterator[str]:
    model = run.graph.model
    unfrozen = model.unfrozen if model and run.step <= _STEPS_BACK else []
    if names := [layer.name for layer in unfrozen if layer.parent not in unfrozen]:
        yield (
            f"Since the model was last compiled, {some_of(names)} went from frozen to trainable. "
            "Fine-tuning needs a far lower learning rate than training a new head does."
        )


def unusual_batch(run: StoredRun, feed: Tensor, onset: int) -> Iterator[str]:
    """The first, from about `onset` on, with values far beyond those of all before it. And that of
    `run`, if it has such values too."""
    sizes = [(x, magnitude(row)) for x in recent(run) for _, row in x.rows_of(feed)]
    peaks = itertools.accumulate((size for _, size in sizes), np.fmax)
    unusual = [
        (each, peak)
        for (each, size), peak in zip(sizes[1:], peaks)
        if each.step >= onset - 1 and size >= _UNUSUAL * peak > 0 and each.has_values
    ]
    for each, peak in unusual[:1] + [pair for pair in unusual[1:] if pair[0] is run]:
        array = each.fed_values()[each.graph.namesake(feed)]
        if array.ndim:
            element = element_at(Value(feed, array), np.nan_to_num(abs(array), posinf=0).argmax())
            subject = "This batch is" if each is run else f"The batch of {_when(each)} was"
            name = data_name(each, feed)
            yield (
                f"{subject} unusual: {name} {'has' if name == feed.name else 'had'} "
                f"{format_number(element.number)} in {data_place(each, feed, element.position)}, "
                f"and on earlier steps never passed {format_number(peak)}."
            )
