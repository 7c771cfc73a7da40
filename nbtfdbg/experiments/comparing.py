"""`compare`: where two steps, or two recordings, first part."""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import ml_dtypes
import numpy as np

from nbtfdbg.experiments.measures import Gap, Key, differences, gap_between, keyed_values
from nbtfdbg.experiments.namesakes import Namesakes
from nbtfdbg.experiments.summaries import Summary, doubts
from nbtfdbg.formats.forward_ops import is_of_gradient
from nbtfdbg.graph.faults import format_number, format_position
from nbtfdbg.graph.model_spec import LayerSpec
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.wording import listed, some_of
from nbtfdbg.kernels.statistics import MAX, MEAN, MIN, NAN, NEG_INF, POS_INF
from nbtfdbg.replay.causes import op_behind
from nbtfdbg.replay.optimizers import rate_at, rate_tensors
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runs.trace import Position, Value
from nbtfdbg.runtime.observer import Iteration

# Between engines, by the bytes of a float: sums in another order lose a few of the last digits.
_TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-10}
# A result that is zero but for rounding has no scale of its own, so this is the least assumed.
_SMALLEST_SCALE = 0.1
_SCREENED = [MIN, MAX, MEAN, NAN, POS_INF, NEG_INF]

Values = dict[Key, Value]
Renaming = Callable[[str], str]  # from the names in `b` to those in `a`


class Difference(NamedTuple):
    """`absolute` is the largest difference, which is at `position`. `relative` is that as a share
    of the tensor's largest magnitude. `is_update` marks a variable as the step left it."""

    tensor: str
    op: str
    iteration: Iteration
    is_update: bool
    absolute: float
    relative: float
    position: Position | None
    differs: bool


class LayerDifference(NamedTuple):
    """A Keras layer, by its `name` in `a` and its `other` name in `b`. The rest are the
    largest relative differences, or None: `weights` as the step began, and `updated` after it."""

    name: str
    other: str
    output: Difference | None
    weights: Difference | None
    updated: Difference | None


class Comparison:
    """`tensors` has all that both runs have, in the order and under the names of `a`. `first` is
    where they part, or None. `only_in_a` and `only_in_b` name the rest."""

    first: Difference | None

    def __init__(self, a: StoredRun, b: StoredRun, tolerance: float | None) -> None:
        self.a, self.b = a, b
        traces = self._traces = a.trace(), b.trace()  # they own the values' events
        namesakes = Namesakes(a.graph, b.graph)
        in_a = self._in_a = namesakes.in_a
        ours = keyed_values(traces[0])
        theirs = {k._replace(tensor=in_a(k.tensor)): x for k, x in keyed_values(traces[1]).items()}
        self.caveats = doubts(*traces)
        if not _is_one_engine(a, b) and _gradient_wiring(ours) != _gradient_wiring(theirs, in_a):
            ours, theirs = _without_gradient_parts(ours, theirs, in_a)
            self.caveats.append(
                "The two build their gradients from different ops, so the steps within a "
                "gradient were not compared."
            )
        self._values = ours, theirs
        self._tolerance = _tolerance_for(a, b, tolerance)
        self.tensors = [self._measure(key, ours[key], theirs[key]) for key in ours if key in theirs]
        if not self.tensors:
            raise NotKeptError(f"Runs {a.index} and {b.index} have no values under the same names.")
        self.only_in_a, self.only_in_b = _unmatched(ours, theirs), _unmatched(theirs, ours)
        self.layers = _by_layer(namesakes.layers, self.tensors)
        self.scope = ""
        first = next((each for each in self.tensors if each.differs), None)
        self.first, self._reason = self._explained(first) if first else (None, "")
        self._name_rates()

    @property
    def step(self) -> int | None:
        """The step of `a` in which the two differ."""
        return self.a.step if self.first else None

    def arrays(self, key: Key) -> tuple[np.ndarray, np.ndarray]:
        """One tensor's values in `a` and in `b`."""
        ours, theirs = self._values
        return ours[key].array, theirs[key].array

    def _measure(self, key: Key, a: Value, b: Value) -> Difference:
        gap = gap_between(a.array, b.array)
        differs = gap.absolute > _allowance(a, b, gap, self._tolerance)
        return Difference(
            key.tensor,
            op_behind(a).name,
            *key[1:],
            gap.absolute,
            gap.relative,
            gap.position,
            differs,
        )

    def _explained(self, first: Difference) -> tuple[Difference, str]:
        """An op that was swapped for another has no namesake, so its user is seen to differ."""
        a, b = (side[key_of(first)] for side in self._values)
        while swapped := self._swapped_input(a, b):
            first, a, b = swapped
        other = self._counterpart(a, b)
        if other is not b and (found := self._measure(key_of(first), a, other)).differs:
            first, b = found, other
        return first, f"{_cause(a, other, self._in_a)} {_evidence(first, a, b)}"

    def _name_rates(self) -> None:
        """Even if the weights differ first, as they do without a seed."""
        ours, theirs = (
            {t: rate_at(trace, t) for t in rate_tensors(trace)} for trace in self._traces
        )
        for (tensor, x), y in reversed([*zip(ours.items(), theirs.values())]):
            if self.first and x is not None and y is not None and not np.isclose(x, y, 1e-5, 0):
                rate = f"learning rate {tensor.op.name}" if len(ours) > 1 else "learning rate"
                is_said = self.first.tensor == tensor.name and tensor.op.type != "Const"
                told = f"The {rate} is {x:.6g} in the first and {y:.6g} in the second."
                self._reason = told if is_said else f"{told} {self._reason}"

    def _swapped_input(self, a: Value, b: Value) -> tuple[Difference, Value, Value] | None:
        ours, theirs = self._values
        if a.event and b.event and len(a.event.inputs) == len(b.event.inputs):
            for x, y in zip(a.event.inputs, b.event.inputs):
                key = Key(x.name, x.event.iteration if x.event else ())
                is_lone = key in ours and key not in theirs and isinstance(y.array, np.ndarray)
                if is_lone and (found := self._measure(key, x, y)).differs:
                    return found, x, y
        return None

    def _counterpart(self, a: Value, b: Value) -> Value:
        """A changed op shifts the numbers in later names, so inputs identify it better."""
        names = _input_names(op_behind(a))
        if not names or names == self._inputs_as_in_a(b):
            return b
        alike = (
            value
            for value in self._values[1].values()
            if self._inputs_as_in_a(value) == names and not op_behind(value).forward
        )
        return next(alike, b)

    def _inputs_as_in_a(self, theirs: Value) -> list[str]:
        return list(map(self._in_a, _input_names(op_behind(theirs))))

    def summary(self) -> Summary:
        if self.first is None:
            shown = [each for each in self.tensors if each.absolute]
            shown.sort(key=lambda each: -each.absolute)
            how = "agree within the tolerance" if shown else "are equal"
            summary = f"{self.scope}All {len(self.tensors):,} tensors that both have {how}."
        else:
            shown = [each for each in self.tensors if each.differs]
            count = f"{len(shown):,} of {len(self.tensors):,} tensors differ."
            summary = f"{self.scope}{self._reason} {count}"
        rows: list[list[str | float]] = [[label(e), e.absolute, e.relative] for e in shown]
        columns = ["Tensor", "Absolute error", "Relative error"]
        if layers := [x for x in self.layers if any(each and each.differs for each in x[2:])]:
            columns = ["Relative error by layer", "Output", "Weights before", "Weights after"]
            rows = [[layer_label(x), *(e.relative if e else "" for e in x[2:])] for x in layers]
        sides = {"first": self.only_in_a, "second": self.only_in_b}
        lone = [f"Only the {side} has {some_of(names)}." for side, names in sides.items() if names]
        return Summary(summary, self.first is not None, columns, rows, [*lone, *self.caveats])


def key_of(difference: Difference) -> Key:
    return Key(difference.tensor, difference.iteration, difference.is_update)


def label(difference: Difference) -> str:
    passes = ", ".join(map(str, difference.iteration))
    name = f"{difference.tensor} (pass {passes})" if passes else difference.tensor
    return f"{name} (updated)" if difference.is_update else name


def layer_label(layer: LayerDifference) -> str:
    return layer.name if layer.name == layer.other else f"{layer.name} / {layer.other}"


def _by_layer(
    pairs: dict[LayerSpec, LayerSpec], tensors: list[Difference]
) -> list[LayerDifference]:
    """A model is left out, since its layers say it all."""
    found = defaultdict(list)
    for each in tensors:
        found[each.tensor, each.is_update].append(each)

    def worst(named: Iterable[Tensor], is_update: bool = False) -> Difference | None:
        candidates = (each for tensor in named for each in found[tensor.name, is_update])
        return max(candidates, key=lambda each: each.relative, default=None)

    return [
        LayerDifference(a.name, b.name, worst(a.outputs), worst(weights), worst(weights, True))
        for a, b in pairs.items()
        if not a.is_model and (a.outputs or a.variables)
        for weights in [[op.outputs[0] for op in a.variables]]
    ]


def first_that_differs(a: RunStore, b: RunStore, tolerance: float | None) -> Comparison:
    """Statistics point to a step. Since they can miss a difference, halving then finds whether
    one began earlier, and the last step is compared whatever they say."""
    paired = _paired(a, b)
    pairs = [(x, y) for x, y in paired if x.has_values and y.has_values]
    if not pairs:
        raise NotKeptError("The recordings have no steps in common whose values are kept.")

    @functools.lru_cache(maxsize=1)
    def compared(number: int) -> Comparison:
        return Comparison(*pairs[number], tolerance)

    def differs(number: int) -> bool:
        return compared(number).first is not None

    namesakes = functools.cache(Namesakes)
    suspects = (
        n
        for n, (x, y) in enumerate(pairs)
        if not n or _look_different(x, y, namesakes(x.graph, y.graph), tolerance)
    )
    number = next(filter(differs, suspects), len(pairs) - 1)
    if differs(number):
        number = bisect.bisect_left(range(number), True, key=differs)
    result = compared(number)
    result.scope = (
        f"The recordings first differ at step {result.step}. "
        if result.first
        else f"No difference was found in {len(pairs):,} runs, of which this is the last. "
    )
    if dropped := len(paired) - len(pairs):
        result.caveats.append(f"The values of {dropped:,} runs are not kept, so they were skipped.")
    if (counts := (len(a.runs), len(b.runs)))[0] != counts[1]:
        result.caveats.append("The first has {:,} runs, and the second {:,}.".format(*counts))
    return result


def counterpart(a: RunStore, b: RunStore, run: StoredRun) -> StoredRun:
    """The run of `b` that `compare` sets beside one of `a`."""
    for ours, theirs in _paired(a, b):
        if ours is run:
            return theirs
    raise NotKeptError(f"The other recording has no run that matches step {run.step}.")


def _paired(a: RunStore, b: RunStore) -> list[tuple[StoredRun, StoredRun]]:
    """Runs that were asked for the same things, in order; failing that, all runs in order."""
    a.finalize()
    b.finalize()
    waiting = defaultdict(list)
    for run in reversed(b.runs):
        waiting[_task_of(run)].append(run)
    pairs = [(run, runs.pop()) for run in a.runs if (runs := waiting[_task_of(run)])]
    # What an initialiser did shows in the first step, and there under the variable's own name.
    steps = [pair for pair in pairs if not _only_sets_up(pair[0])]
    others = [[run for run in side.runs if not _only_sets_up(run)] for side in (a, b)]
    return steps or list(zip(*others)) or pairs


def _task_of(run: StoredRun) -> tuple[frozenset[str], str | None]:
    """Keras 3 has one name for its functions of training and of validation."""
    return frozenset(run.series.names), run.phase


def _only_sets_up(run: StoredRun) -> bool:
    return not run.series.fetches and len(run.series.runs) == 1


def _look_different(
    a: StoredRun, b: StoredRun, namesakes: Namesakes, tolerance: float | None
) -> bool:
    ours, theirs = (
        {(t.name, at): rows[n] for layout, at, rows in run.tables for t, n in layout.rows.items()}
        for run in (a, b)
    )
    theirs = {(namesakes.in_a(name), at): row for (name, at), row in theirs.items()}
    if not (common := [key for key in ours if key in theirs]):
        return True
    x, y = (np.array([side[key] for key in common])[:, _SCREENED] for side in (ours, theirs))
    tolerance = _tolerance_for(a, b, tolerance)
    scale = np.nan_to_num(np.abs(x[:, :2]), posinf=0).max(axis=1, keepdims=True)
    if tolerance is None:
        tolerance, scale = _TOLERANCES[4], np.maximum(scale, _SMALLEST_SCALE)
    return bool((differences(x, y) > tolerance * scale).any())


def _tolerance_for(a: StoredRun, b: StoredRun, given: float | None) -> float | None:
    """None stands for that of each dtype."""
    return 0.0 if given is None and _is_one_engine(a, b) else given


def _is_one_engine(a: StoredRun, b: StoredRun) -> bool:
    """A dump may be of either."""
    is_alike = (a.is_recomputed, a.has_our_kernels) == (b.is_recomputed, b.has_our_kernels)
    return is_alike and a.has_every_tensor and b.has_every_tensor


def _gradient_wiring(values: Values, in_a: Renaming = str) -> set[tuple[str, ...]]:
    ops = filter(is_of_gradient, {op_behind(value) for value in values.values()})
    return {(op.type, *map(in_a, [op.name, *_input_names(op)])) for op in ops}


def _without_gradient_parts(ours: Values, theirs: Values, in_a: Renaming) -> tuple[Values, Values]:
    """In two engines' gradients, one name can mean two things. So a finished gradient is matched
    by the op that takes it, and goes by its name in `ours`."""

    def uses(values: Values, in_a: Renaming = str) -> dict[tuple[str, int, Iteration], Key]:
        return {
            (in_a(op.name), op.inputs.index(value.tensor), key.iteration): key
            for key, value in values.items()
            if is_of_gradient(op_behind(value))
            for op in value.tensor.consumers()
            if not is_of_gradient(op)
        }

    def forward(values: Values) -> Values:
        return {key: value for key, value in values.items() if not is_of_gradient(op_behind(value))}

    their_uses = uses(theirs, in_a)
    finished = {
        key: theirs[their_uses[use]] for use, key in uses(ours).items() if use in their_uses
    }
    kept = {*forward(ours), *finished}
    return {key: ours[key] for key in ours if key in kept}, forward(theirs) | finished


def _allowance(a: Value, b: Value, gap: Gap, tolerance: float | None) -> float:
    if not (a.is_floating and b.is_floating):
        return 0.0
    if tolerance is not None:
        return tolerance * gap.scale
    is_given = a.variable is None and (a.event is None or a.event.op.type == "Const")
    if is_given and a.array.dtype == b.array.dtype:
        return 0.0
    size = min(ml_dtypes.finfo(value.array.dtype).bits for value in (a, b)) // 8
    return _TOLERANCES[size] * max(gap.scale, _SMALLEST_SCALE)


def _unmatched(ours: Values, theirs: Values) -> list[str]:
    return list(dict.fromkeys(value.name for key, value in ours.items() if key not in theirs))


def _input_names(op: Operation) -> list[str]:
    return [tensor.name for tensor in op.inputs]


def _cause(a: Value, b: Value, in_a: Renaming) -> str:
    ours, theirs = op_behind(a), op_behind(b)
    if a.event is None and a.variable:
        return f"Variable {ours.name} begins differently."
    if a.event is None:
        return f"The data fed for {a.name} differs."
    subject = f"{ours.name}{f' ({ours.source})' if ours.source else ''}"
    if ours.type != theirs.type:
        other = f", {theirs.name}" if in_a(theirs.name) != ours.name else ""
        return f"{subject} is of type {ours.type}, where the second has {theirs.type}{other}."
    if ours.type == "Const":
        return f"The constant {subject} differs."
    for x, y in zip(_input_names(ours), _input_names(theirs)):
        if x != in_a(y):
            return f"{subject} takes {x}, where in the second it takes {y}."
    changed = [
        f"{name} ({ours.attrs[name]!r:.40} against {theirs.attrs[name]!r:.40})"
        for name in ours.attrs
        if name in theirs.attrs and not name.startswith("_")
        if repr(ours.attrs[name]) != repr(theirs.attrs[name])
    ]
    if changed:
        return f"{subject} differs in {listed(changed)}."
    return f"{subject}, of type {ours.type}, is the first op whose result differs."


def _evidence(first: Difference, a: Value, b: Value) -> str:
    if first.position is None:
        return f"{a.name} has shape {list(a.array.shape)} against {list(b.array.shape)}."
    x, y = (value.array[first.position] for value in (a, b))
    where = a.name + format_position(first.position)
    if not a.is_floating:
        return f"{where} is {x!s:.40} against {y!s:.40}."
    apart = f", {format_number(first.absolute)} apart" if np.isfinite(first.absolute) else ""
    return f"{where} is {format_number(x)} against {format_number(y)}{apart}."
