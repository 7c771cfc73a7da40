"""Finds the step inside a function of Keras's that draws its own batches."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from nbtfdbg.engines.keras.data import ROLES, fields_in
from nbtfdbg.engines.keras.versions import DRAWING_FUNCTIONS, STEP_FUNCTIONS
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.internals import AtomicFunction
from nbtfdbg.engines.tensorflow.relay import components_of
from nbtfdbg.graph.model_spec import DataField

_DRAW = "IteratorGetNext"
_UNPACK_RAGGED, _UNPACK_SPARSE = "RaggedTensorFromVariant", "DeserializeSparse"
_LOOPS = ("While", "StatelessWhile")


class Drawing(NamedTuple):
    """How a function takes its steps. It holds names and numbers, which keep no model alive.

    `body` is the function that takes one: one that it calls, its loop's body, or itself. Where the
    body has the `draws`, which are the op that draws and those that unpack a ragged or sparse part,
    their outputs count as further inputs, unless they are packed. `sources` has for each input of
    the body the function's own that it gets, if any, and `batch` those that get the batch.
    `results` has the body's output for each of the function's results, which are those of its last
    step unless it `merges_results`. The function's first input is the iterator.
    """

    body: bytes
    draws: list[str]
    sources: list[int | None]
    batch: list[int]
    fields: list[DataField | None]
    results: list[int]
    is_loop: bool
    merges_results: bool
    is_optional: bool  # the results come in one optional

    def body_in(self, atomic: AtomicFunction) -> AtomicFunction:
        return next(each for each in internals.descendants([atomic]) if each.name == self.body)


_drawings: weakref.WeakKeyDictionary[tf.Graph, Drawing | None] = weakref.WeakKeyDictionary()


def drawing_of(
    atomic: AtomicFunction, arguments: Sequence[object], inputs: Sequence[tf.Tensor]
) -> Drawing | None:
    """`arguments` are those of the `tf.function`, and `inputs` those of this trace of it."""
    graph = atomic.graph
    if graph.name not in DRAWING_FUNCTIONS or not internals.is_plain_iterator(*arguments[:1]):
        return None
    if graph not in _drawings:
        _drawings[graph] = _taken_apart(atomic, arguments[0], inputs)
    return _drawings[graph]


def _taken_apart(
    atomic: AtomicFunction, iterator: tf.data.Iterator, inputs: Sequence[tf.Tensor]
) -> Drawing | None:
    graph, numbers = atomic.graph, {id(value): n for n, value in enumerate(inputs)}
    functions = {each.name: each for each in internals.descendants([atomic])}
    loop = next((op for op in graph.get_operations() if _draws_in_loop(op, graph.inputs[0])), None)
    step = next((each for each in functions.values() if each.graph.name in STEP_FUNCTIONS), None)
    draws: list[tf.Operation] = []
    outputs = list(range(len((step or atomic).graph.outputs)))
    if step is not None:
        body, captures = step, step.graph.external_captures
        batch = list(range(len(step.graph.inputs) - len(captures)))
        sources = [*[None] * len(batch), *(numbers.get(id(each)) for each in captures)]
        given = step.graph.inputs[: len(batch)]
        if None in sources[len(batch) :]:
            return None
    else:
        body = atomic if loop is None else functions[loop.get_attr("body").name.encode()]
        draws = [op for op in body.graph.get_operations() if op.type == _DRAW]
        if len(draws) != 1:
            return None
        own = {tensor.name: number for number, tensor in enumerate(graph.inputs)}
        sources = [own.get(each.name) for each in (graph.inputs if loop is None else loop.inputs)]
        given = [part for tensor in draws[0].outputs for part in _unpacked(tensor)]
        draws = list(dict.fromkeys([*draws, *(part.op for part in given)]))
        drawn = [tensor.name for op in draws for tensor in op.outputs if tensor.dtype != tf.variant]
        if len(drawn) != len(given):
            return None
        batch = [len(sources) + drawn.index(part.name) for part in given]
        sources = [*(None if number == 0 else number for number in sources), *[None] * len(given)]
        if loop is not None:
            outputs = [_behind_identities(each).value_index for each in graph.outputs]
    if [x.dtype for x in given] != [spec.dtype for spec in components_of(iterator.element_spec)]:
        return None
    merges = loop is not None and DRAWING_FUNCTIONS[graph.name]
    is_optional = isinstance(graph.structured_outputs, tf.experimental.Optional)
    fields, names = fields_of(iterator.element_spec), [op.name for op in draws]
    return Drawing(
        body.name, names, sources, batch, fields, outputs, loop is not None, merges, is_optional
    )


def fields_of(batch: object) -> list[DataField | None]:
    """For each tensor in the spec of a batch, its field, unless it is only a part of one."""
    if isinstance(batch, tuple) and len(batch) > len(ROLES):
        return []
    return [
        field if isinstance(spec, tf.TensorSpec) else None
        for field, spec in fields_in(batch)
        for _ in components_of(spec)
    ]


def _unpacked(drawn: tf.Tensor) -> list[tf.Tensor]:
    """In the order of `components_of`, where a ragged tensor's values come first."""
    users = {op.type: op.outputs for op in drawn.consumers()}
    if ragged := users.get(_UNPACK_RAGGED):
        return [ragged[-1], *ragged[:-1]]
    return users.get(_UNPACK_SPARSE, [drawn])


def _draws_in_loop(op: tf.Operation, iterator: tf.Tensor) -> bool:
    return op.type in _LOOPS and any(each is iterator for each in op.inputs)


def _behind_identities(tensor: tf.Tensor) -> tf.Tensor:
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor
