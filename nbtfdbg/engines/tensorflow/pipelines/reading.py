"""Reads the stages of a pipeline off TensorFlow's dataset objects, whose private parts these are.

It is quick, and keeps no dataset alive, and so no cache or shuffle buffer.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.data.util import nest
from tensorflow.python.ops import script_ops

from nbtfdbg.engines import data_notes
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.kernels import as_array
from nbtfdbg.engines.tensorflow.pipelines import stages
from nbtfdbg.engines.tensorflow.pipelines.map_functions import MapFunction, graphs_in
from nbtfdbg.engines.tensorflow.pipelines.python_calls import (
    PYTHON_OPS,
    PythonCalls,
    name_of,
    watched,
)
from nbtfdbg.engines.tensorflow.pipelines.search import SearchedPipeline
from nbtfdbg.engines.tensorflow.pipelines.stages import Stage

_PLAIN = {"Prefetch", "Cache", "Options", "AssertCardinality", "CopyToDevice", "Restructured"}
_PLAIN |= {"Concatenate", "IgnoreErrors", "DenseToRagged"}
# Each of these leaves its elements' rows as they are, in an order or a choice that is not known.
_UNORDERED = {"Shuffle", "GlobalShuffle", "Unique", "TakeWhile", "Snapshot", "AutoShard"}
_UNORDERED |= {"Rebatch", "LegacyRebatch"}
_MOST_STAGES = 100
_GENERATOR = "_from_generator.<locals>."
_BUCKETS = "bucket_by_sequence_length.<locals>."
_NEXT_OF_GENERATOR = "generator_py_func"


def pipeline_of(dataset: tf.data.Dataset) -> SearchedPipeline:
    counter = itertools.count()

    def read(dataset: tf.data.Dataset) -> Stage:
        if internals.debug_mode.DEBUG_MODE:
            return stages.Unknown("tf.data is in debug mode, where a pipeline runs as Python")
        if next(counter) >= _MOST_STAGES:
            return stages.Unknown(f"the pipeline has more than {_MOST_STAGES} stages")
        return _stage_of(dataset, read)

    return SearchedPipeline(read(dataset))


def is_eager(dataset: tf.data.Dataset) -> bool:
    """One that is made within a function has no values."""
    return tf.executing_eagerly() and not tf.is_symbolic_tensor(dataset._variant_tensor)


def dataset_of(iterator: tf.data.Iterator) -> tf.data.Dataset | None:
    """None for one that was made of a handle, as in a function."""
    return vars(iterator).get("_dataset")


def _stage_of(dataset: Any, read: Callable[[Any], Stage]) -> Stage:
    kind = re.sub(r"^_|Dataset(V\d)?$", "", type(dataset).__name__)
    if isinstance(dataset, tf.compat.v1.data.Dataset) and "_dataset" in vars(dataset):
        return read(dataset._dataset)
    if "_impl" in vars(dataset):  # a reader of files
        stage = read(dataset._impl)
        if isinstance(stage, stages.Drawn):
            stage.maker, stage.is_reader = f"{kind}Dataset", True
        return stage
    stack = data_notes.made_at(dataset)
    if kind == "DirectedInterleave":
        return stages.Passing(list(map(read, dataset._data_inputs)), shuffles=True)
    inputs = list(map(read, dataset._inputs()))
    match kind:
        case "TensorSlice" if any(each.dtype == tf.variant for each in dataset._tensors):
            ragged = {"dataset": dataset._variant_tensor, "is_reader": True}
            return stages.Drawn("from_tensor_slices", stack, _signature(dataset), **ragged)
        case "TensorSlice" | "Tensor":
            return stages.Slices(dataset._tensors, kind == "TensorSlice", stack)
        case "Range":
            bounds = map(_number, (dataset._start, dataset._stop, dataset._step))
            return stages.Count(range(*bounds), dataset._output_type)
        case "Variant" if (numbers := _counted_by(dataset)) is not None:
            return stages.Count(numbers, tf.int64)
        case "Csv":
            reading = {"dataset": dataset._variant_tensor, "files": [dataset._filenames]}
            return stages.Drawn("CsvDataset", stack, _signature(dataset), is_reader=True, **reading)
        case "Map" | "ParallelMap":
            return stages.Map(inputs, _function_of(dataset._map_func))
        case "Filter":
            return stages.Filter(inputs, _function_of(dataset._predicate))
        case "FlatMap" if _GENERATOR in _qualified_name(dataset._map_func._func):
            return stages.Generated(_generators_calls(dataset._map_func.function))
        case "FlatMap" | "Interleave" | "ParallelInterleave":
            function, mixes = (
                _function_of(dataset._map_func, watches_python=False),
                kind != "FlatMap",
            )
            maker, signature = "interleave" if mixes else "flat_map", _signature(dataset)
            return stages.Drawn(maker, stack, signature, inputs, function, interleaves=mixes)
        case "Batch" | "ParallelBatch" | "PaddedBatch":
            size, is_fixed = _number(dataset._batch_size), bool(_number(dataset._drop_remainder))
            padding = _padding_of(dataset) if kind == "PaddedBatch" else None
            return stages.Batch(inputs, size, is_fixed, padding)
        case "GroupByWindow" if _BUCKETS in _qualified_name(dataset._reduce_func._func):
            return stages.Batch([stages.Passing(inputs, shuffles=True)], 1, False, padding=())
        case "Unbatch":
            return stages.Unbatch(inputs)
        case "Zip":
            return stages.Zip(inputs)
        case "Window":
            size, shift, stride = map(_number, (dataset._size, dataset._shift, dataset._stride))
            return stages.Window(
                inputs, size, shift, stride, bool(_number(dataset._drop_remainder))
            )
        case "Take":
            count = _number(dataset._count)
            return stages.Part(inputs, slice(None if count < 0 else count))
        case "Skip":
            count = _number(dataset._count)
            return stages.Part(inputs, slice(0) if count < 0 else slice(count, None))
        case "Shard":
            index, count = _number(dataset._index), _number(dataset._num_shards)
            return stages.Part(inputs, slice(index, None, count))
        case "Repeat" | "ShuffleAndRepeat":
            return stages.Passing(inputs, shuffles=kind != "Repeat", repeats=True)
    if kind in _PLAIN | _UNORDERED:
        return stages.Passing(inputs, shuffles=kind in _UNORDERED)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower()
    return stages.Unknown(f"the pipeline's `{name}` cannot be run aside", inputs)


def _qualified_name(function: object) -> str:
    return function.__qualname__ if inspect.isfunction(function) else ""


def _number(tensor: tf.Tensor) -> int:
    return int(as_array(tensor))


def _counted_by(dataset: Any) -> range | None:
    """`enumerate` hides its range in a bare handle, whose graph still shows it."""
    if dataset.element_spec != tf.TensorSpec([], tf.int64):
        return None
    ignoring_state = {"external_state_policy": 1}
    try:
        (text,) = internals.execute_op(
            "DatasetToGraphV2", 1, [dataset._variant_tensor], ignoring_state
        )
    except tf.errors.OpError:
        return None
    nodes = {node.name: node for node in tf.compat.v1.GraphDef.FromString(text.numpy()).node}
    datasets = [node for node in nodes.values() if "Dataset" in node.op]
    if [node.op for node in datasets] != ["RangeDataset"]:
        return None
    return range(*(tf.make_ndarray(nodes[name].attr["value"].tensor) for name in datasets[0].input))


def _signature(dataset: Any) -> dict[str, Any]:
    types = [each.as_datatype_enum for each in dataset._flat_types]
    shapes = [None if each.rank is None else each.as_list() for each in dataset._flat_shapes]
    return {"output_types": types, "output_shapes": shapes}


def _padding_of(dataset: Any) -> list[tuple[Any, Any]]:
    shapes, values = nest.flatten(dataset._padded_shapes), nest.flatten(dataset._padding_values)
    return list(zip(map(as_array, shapes), map(as_array, values)))


def _function_of(wrapper: Any, watches_python: bool = True) -> MapFunction:
    tokens = _tokens_in(wrapper.function) if watches_python else []
    python = {token: _calls_for(token, _functions_behind) for token in tokens}
    return MapFunction(wrapper.function, name_of(wrapper._func), python)


def _generators_calls(function: internals.ConcreteFunction) -> PythonCalls:
    names = {name_of(_registered(token)): token for token in _tokens_in(function)}
    return _calls_for(names[_NEXT_OF_GENERATOR], _generators_behind)


def _tokens_in(function: internals.ConcreteFunction) -> list[str]:
    ops = (op for graph in graphs_in(function) for op in graph.get_operations())
    return [op.get_attr("token").decode() for op in ops if op.type in PYTHON_OPS]


def _calls_for(token: str, behind: Callable[[str], Sequence[object]]) -> PythonCalls:
    return watched.setdefault(token, PythonCalls(functools.partial(behind, token)))


def _registered(token: str) -> Any:
    """The function itself, without what TensorFlow has wrapped it in."""
    function = script_ops._py_funcs.get(token)
    function = function._func if isinstance(function, script_ops.EagerFunc) else function
    return inspect.getclosurevars(function).nonlocals["func"]


def _functions_behind(token: str) -> list[object]:
    function = _registered(token)
    return [function.func if isinstance(function, functools.partial) else function]


def _generators_behind(token: str) -> list[object]:
    """A running one says more than the lambda that started it."""
    state = inspect.getclosurevars(_registered(token)).nonlocals["generator_state"]
    return [*list(state._iterators.values()), state._generator]
