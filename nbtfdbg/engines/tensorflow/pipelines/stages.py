"""The stages of a pipeline, run aside: one pass, in the source's order, with each element's past.

Shuffling, caching and prefetching are left out, so no state of the program's is touched. A batch
then has other company than it had, which is why the search compares rows.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.kernels import as_array, as_tensor
from nbtfdbg.engines.tensorflow.pipelines.map_functions import (
    CALL_WORK,
    CPU,
    MapFunction,
    check_files,
    work_for,
)
from nbtfdbg.engines.tensorflow.pipelines.python_calls import PythonCalls
from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.source import Stack
from nbtfdbg.runs.pipelines import InFunction, InSource, NotFollowedError, Place, SearchWork
from nbtfdbg.runs.trace import Position, Value, bad_rows, has_nonfinite

_GROUP_WORK = 1024  # the elements that a function is called on at once take some megabytes


class Example(NamedTuple):
    source: object  # one for all stages that read the same data
    number: int


class Element(NamedTuple):
    """The element `number` of its `stage`, which made it of `inputs`.

    `example` is the source's element that it comes from. A batch has a list, with one for each row.
    """

    parts: Sequence[Any]
    example: Example | list[Example | None] | None
    stage: Stage
    number: int = 0
    inputs: Sequence[Element] = ()

    @property
    def has_nonfinite(self) -> bool:
        return any(map(has_nonfinite, self.parts))

    def example_at(self, position: Position) -> Example | None:
        return self.example[position[0]] if isinstance(self.example, list) else self.example

    def place(self, part: int, position: Position) -> Place:
        return self.stage.place_of(self, part, position)


class Pass(NamedTuple):
    """One time through. With `only_bad`, slow functions skip the elements that are still finite."""

    work: SearchWork
    only_bad: bool = False


class Stage:
    """`is_ordered` says that its elements come in the order in which the program got them, and
    `is_exact` that each row has the values that it had."""

    inputs: Sequence[Stage]

    @property
    def is_ordered(self) -> bool:
        return all(each.is_ordered for each in self.inputs)

    @property
    def is_exact(self) -> bool:
        return all(each.is_exact for each in self.inputs)

    @property
    def is_endless(self) -> bool:
        return any(each.is_endless for each in self.inputs)

    def with_earlier(self) -> list[Stage]:
        return [self, *(stage for each in self.inputs for stage in each.with_earlier())]

    def elements(self, walk: Pass) -> Iterator[Element]:
        """It ends early once the work is spent."""
        raise NotImplementedError

    def place_of(self, element: Element, part: int, position: Position) -> Place:
        """Where a NaN or Inf in one of its own elements was just before."""
        raise NotImplementedError


@dataclass(eq=False)
class Unknown(Stage):
    reason: str
    inputs: Sequence[Stage] = ()

    def elements(self, walk: Pass) -> Iterator[Element]:
        raise NotFollowedError(self.reason)


@dataclass(eq=False)
class Slices(Stage):
    """`from_tensor_slices`, or unless `is_sliced`, `from_tensors`."""

    tensors: Sequence[tf.Tensor]
    is_sliced: bool
    stack: Stack
    inputs = ()

    def elements(self, walk: Pass) -> Iterator[Element]:
        arrays = list(map(as_array, self.tensors))
        if not self.is_sliced:
            walk.work.spend(1)
            yield Element(arrays, None, self)
            return
        units = 1 + work_for(each[:1] for each in arrays)
        for number in range(len(arrays[0])):
            if walk.work.is_spent:
                return
            walk.work.spend(units)
            yield Element(
                [each[number, ...] for each in arrays], Example(self.tensors, number), self
            )

    def place_of(self, element: Element, part: int, position: Position) -> Place:
        maker = "from_tensor_slices" if self.is_sliced else "from_tensors"
        example, number = element.example_at(position), float(element.parts[part][position])
        return InSource(maker, self.stack, example and example.number, position, number)


@dataclass(eq=False)
class Count(Stage):
    numbers: range
    dtype: tf.DType
    inputs = ()

    def elements(self, walk: Pass) -> Iterator[Element]:
        for number in self.numbers:
            if walk.work.is_spent:
                return
            walk.work.spend(1)
            yield Element([np.array(number, self.dtype.as_numpy_dtype)], None, self)


@dataclass(eq=False)
class Generated(Stage):
    """Its elements are those that were kept as the generator gave them."""

    calls: PythonCalls
    inputs = ()

    @property
    def is_ordered(self) -> bool:
        return False

    def elements(self, walk: Pass) -> Iterator[Element]:
        for call in self.calls.calls():
            if walk.work.is_spent:
                return
            walk.work.spend(1 + work_for(call.results))
            yield Element(call.results, None, self)

    def place_of(self, element: Element, part: int, position: Position) -> Place:
        return self.calls.place()


@dataclass(eq=False)
class Passing(Stage):
    """It changes no element. It may shuffle them, repeat them, or join several `inputs`."""

    inputs: Sequence[Stage]
    shuffles: bool = False
    repeats: bool = False

    @property
    def is_ordered(self) -> bool:
        return not self.shuffles and super().is_ordered

    @property
    def is_endless(self) -> bool:
        return self.repeats or super().is_endless

    def elements(self, walk: Pass) -> Iterator[Element]:
        for each in self.inputs:
            yield from each.elements(walk)


@dataclass(eq=False)
class Part(Stage):
    """`take`, `skip` or `shard`. After a shuffle any element may be in it."""

    inputs: Sequence[Stage]
    kept: slice

    def elements(self, walk: Pass) -> Iterator[Element]:
        elements, kept = self.inputs[0].elements(walk), self.kept
        if walk.only_bad or self.is_endless or not self.is_ordered:
            return elements
        return itertools.islice(elements, kept.start, kept.stop, kept.step)


@dataclass(eq=False)
class Filter(Stage):
    inputs: Sequence[Stage]
    predicate: MapFunction

    @property
    def is_ordered(self) -> bool:
        return self.predicate.is_direct and super().is_ordered

    def elements(self, walk: Pass) -> Iterator[Element]:
        for element in self.inputs[0].elements(walk):
            with contextlib.suppress(OpError):
                if not self.predicate.is_direct or self.predicate(element.parts, 0, walk.work)[0]:
                    yield element


@dataclass(eq=False)
class Map(Stage):
    inputs: Sequence[Stage]
    function: MapFunction

    @property
    def is_ordered(self) -> bool:
        """An element is missing if what Python returned for it was not kept."""
        return not self.function.python and super().is_ordered

    @property
    def is_exact(self) -> bool:
        """On a batch or a pair that had other company, it may give other rows."""
        earlier = self.inputs[0].with_earlier()
        is_regrouped = any(
            isinstance(each, Batch | Zip) and not each.is_ordered for each in earlier
        )
        return self.function.is_exact and not is_regrouped and super().is_exact

    def elements(self, walk: Pass) -> Iterator[Element]:
        skips, count = walk.only_bad and not self.function.is_direct, 1
        numbered = enumerate(self.inputs[0].elements(walk))
        pending = (pair for pair in numbered if not skips or pair[1].has_nonfinite)
        while group := list(itertools.islice(pending, count)):
            results = self.function.on_each({n: given.parts for n, given in group}, walk.work)
            for number, given in group:
                if (parts := results.get(number)) is not None:
                    yield Element(parts, _example_after(given, parts), self, number, [given])
                    size = 1 + work_for([*parts, *given.parts])
                    count = max(min(2 * len(group), _GROUP_WORK // size), 1)
            count = count if self.function.is_direct else 1

    def place_of(self, element: Element, part: int, position: Position) -> Place:
        (given,), function = element.inputs, self.function
        run = function.traced(given.parts, element.number)

        def before(value: Value, position: Position) -> Place | None:
            if value.event is not None:
                return function.calls_of(value.event.op).place(value.event.op.source)
            number = function.argument_number(value.tensor)
            return None if number is None else given.place(number, position)

        example = element.example_at(position)
        tensor, number = run.series.fetches[part], example and example.number
        return InFunction(run, tensor, position, number, self.is_exact, before)


def _example_after(given: Element, parts: Sequence[Any]) -> Example | list[Example | None] | None:
    """A function of a batch is taken to keep its rows, unless it has spoiled them all."""
    if not isinstance(given.example, list):
        return given.example
    count, arrays = len(given.example), [each for each in parts if isinstance(each, np.ndarray)]
    if any(each.shape[:1] != (count,) for each in arrays):
        return None
    if count == 1 or not any(bad_rows(each).all() for each in arrays):
        return given.example
    came_bad = np.any([bad_rows(x) for x in given.parts if isinstance(x, np.ndarray)], axis=0)
    return [example if is_bad else None for example, is_bad in zip(given.example, came_bad)]


@dataclass(eq=False)
class Batch(Stage):
    """A `padding` has for each part the shape to pad it to, where -1 is the longest, and the value.

    Where the size is fixed, the last batch is filled up, since any element may have been used.
    """

    inputs: Sequence[Stage]
    size: int
    is_fixed: bool
    padding: Sequence[tuple[np.ndarray, np.ndarray]] | None = None

    def elements(self, walk: Pass) -> Iterator[Element]:
        elements = self.inputs[0].elements(walk)
        while group := list(itertools.islice(elements, self.size)):
            if self.is_fixed and len(group) < self.size:
                if self.is_ordered and not (self.is_endless or walk.only_bad):
                    return
                group = list(itertools.islice(itertools.cycle(group), self.size))
            columns = zip(*(each.parts for each in group))
            parts = [self._joined(number, column) for number, column in enumerate(columns)]
            examples = [None if isinstance(x.example, list) else x.example for x in group]
            yield Element(parts, examples, self, inputs=group)

    def _joined(self, part: int, rows: Sequence[Any]) -> np.ndarray | None:
        if not all(isinstance(each, np.ndarray) for each in rows):
            return None
        if not self.padding:
            return np.stack(rows) if len({each.shape for each in rows}) == 1 else None
        wanted, value = self.padding[part]
        shape = np.max([wanted, *(each.shape for each in rows)], axis=0).astype(int)
        joined = np.full((len(rows), *shape), value, rows[0].dtype)
        for number, row in enumerate(rows):
            joined[number, ...][tuple(map(slice, row.shape))] = row
        return joined

    def place_of(self, element: Element, part: int, position: Position) -> Place:
        row = element.inputs[position[0]]
        if any(index >= size for index, size in zip(position[1:], row.parts[part].shape)):
            raise NotFollowedError("it is the value that padded_batch pads with")
        return row.place(part, position[1:])


@dataclass(eq=False)
class Unbatch(Stage):
    inputs: Sequence[Stage]

    def elements(self, walk: Pass) -> Iterator[Element]:
        for batch in self.inputs[0].elements(walk):
            if not all(isinstance(each, np.ndarray) for each in batch.parts):
                raise NotFollowedError("the pipeline has batches of ragged or sparse tensors")
            for row in range(len(batch.parts[0])):
                walk.work.spend(1)
                parts = [each[row, ...] for each in batch.parts]
                yield Element(parts, batch.example_at((row,)), self, row, [batch])

    def place_of(self, element: Element, part: int, position: Position) -> Place:
        return element.inputs[0].place(part, (element.number, *position))


@dataclass(eq=False)
class Zip(Stage):
    inputs: Sequence[Stage]

    @property
    def is_endless(self) -> bool:
        return all(each.is_endless for each in self.inputs)

    def elements(self, walk: Pass) -> Iterator[Element]:
        walk = walk._replace(only_bad=False)  # or the sides would not stay in step
        sides = [
            _over_and_over(each, walk)
            if each.is_endless and not self.is_endless
            else each.elements(walk)
            for each in self.inputs
        ]
        for group in zip(*sides):
            parts = [part for each in group for part in each.parts]
            yield Element(parts, _common([each.example for each in group]), self, inputs=group)

    def place_of(self, element: Element, part: int, position: Position) -> Place:
        sides = [(each, number) for each in element.inputs for number in range(len(each.parts))]
        side, number = sides[part]
        return side.place(number, position)


def _over_and_over(stage: Stage, walk: Pass) -> Iterator[Element]:
    has_any = True
    while has_any and not walk.work.is_spent:
        has_any = False
        for element in stage.elements(walk):
            has_any = True
            yield element


def _common(examples: Sequence[Any]) -> Any:
    """The sides of a zip are one example if they have the same position."""
    known = [each for each in examples if each is not None]
    if known and all(isinstance(each, list) for each in known):
        return list(map(_common, zip(*known))) if len(set(map(len, known))) == 1 else None
    is_one = all(isinstance(each, Example) and each.number == known[0].number for each in known)
    return known[0] if known and is_one else None


@dataclass(eq=False)
class Window(Stage):
    inputs: Sequence[Stage]
    size: int
    shift: int
    stride: int
    is_fixed: bool

    @property
    def is_exact(self) -> bool:
        return self.is_ordered and super().is_exact

    def elements(self, walk: Pass) -> Iterator[Element]:
        elements = self.inputs[0].elements(walk._replace(only_bad=False))
        span = (self.size - 1) * self.stride + 1
        held = deque(itertools.islice(elements, span))
        while len(held) >= (span if self.is_fixed else 1) and not walk.work.is_spent:
            group = list(held)[:: self.stride]
            parts = [_slices_of(column) for column in zip(*(each.parts for each in group))]
            walk.work.spend(CALL_WORK * len(parts) + len(group) // 4)
            yield Element(parts, None, self, inputs=group)
            held.extend(itertools.islice(elements, self.shift))
            held = deque(itertools.islice(held, self.shift, None))


def _slices_of(rows: Sequence[Any]) -> tf.Tensor:
    if len({each.shape if isinstance(each, np.ndarray) else None for each in rows} - {None}) != 1:
        raise NotFollowedError("the pipeline has windows of elements of different shapes")
    tensor = as_tensor(np.stack(rows))
    attrs = {"Toutput_types": [tensor.dtype.as_datatype_enum], "output_shapes": [rows[0].shape]}
    return internals.execute_op("TensorSliceDataset", 1, [tensor], attrs, CPU)[0]


@dataclass(eq=False)
class Drawn(Stage):
    """TensorFlow draws its elements: from the `dataset`, a source with no state, or from
    those that a `function` makes of each input. `signature` has their types and shapes."""

    maker: str
    stack: Stack
    signature: dict[str, Any]
    inputs: Sequence[Stage] = ()
    function: MapFunction | None = None
    dataset: tf.Tensor | None = None
    files: Sequence[tf.Tensor] = ()
    interleaves: bool = False
    is_reader: bool = False

    @property
    def is_ordered(self) -> bool:
        """What a function of the user's does to the order is not known."""
        return self.is_reader and not self.interleaves and super().is_ordered

    def elements(self, walk: Pass) -> Iterator[Element]:
        numbers, is_ordered = itertools.count(), self.is_ordered
        for dataset, given in self._datasets(walk._replace(only_bad=False)):
            for parts in self._drawn_from(dataset, walk.work):
                example = Example(self, next(numbers)) if is_ordered else None
                yield Element(parts, example, self, inputs=given)

    def _datasets(self, walk: Pass) -> Iterator[tuple[tf.Tensor, list[Element]]]:
        if self.function is None:
            check_files(map(as_array, self.files))
            yield self.dataset, []
            return
        for given in self.inputs[0].elements(walk):
            self.function.check_nested(given.parts)
            walk.work.spend(4 * CALL_WORK)
            with contextlib.suppress(OpError):
                yield self.function.called(given.parts)[0], [given]

    def _drawn_from(self, dataset: tf.Tensor, work: SearchWork) -> Iterator[list[Any]]:
        signature, count = self.signature, len(self.signature["output_types"])
        with contextlib.suppress(tf.errors.OpError):  # which is also how it ends
            iterator = internals.execute_op("AnonymousIteratorV3", 1, [], signature, CPU)
            internals.execute_op("MakeIterator", 0, [dataset, *iterator], {}, CPU)
            while not work.is_spent:
                drawn = internals.execute_op("IteratorGetNext", count, iterator, signature, CPU)
                parts = list(map(as_array, drawn))
                work.spend(CALL_WORK + work_for(parts))
                yield parts

    def place_of(self, element: Element, part: int, position: Position) -> Place:
        """A function that is given the same NaN or Inf is taken to have passed it on."""
        number = element.parts[part][position]
        for given in element.inputs:
            for each in given.inputs if isinstance(given.stage, Window) else [given]:
                for index, array in enumerate(each.parts):
                    if has_nonfinite(array):
                        is_same = np.isnan(array) if np.isnan(number) else array == number
                        for first in np.argwhere(is_same)[:1].tolist():
                            return each.place(index, tuple(first))
        example = element.example_at(position)
        return InSource(self.maker, self.stack, example and example.number, position, float(number))
