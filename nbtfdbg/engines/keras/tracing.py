"""The graph of a Keras model or layer that is not running: one call of it, as in training."""

from __future__ import annotations

import concurrent.futures
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from nbtfdbg.engines.keras import versions
from nbtfdbg.engines.keras.preserving import preserved
from nbtfdbg.engines.keras.specs import spec_of
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.function_graphs import declare_variable, rename
from nbtfdbg.engines.tensorflow.steps import Translation, definition_of
from nbtfdbg.graph.graph import Graph

Call = tuple[Sequence[object], Mapping[str, object]]  # with stand-ins for its tensors


def graph_of(layer: versions.Layer) -> Graph:
    """Nothing is computed, and the layer stays as it is."""
    if (backend := versions.library_of(layer).backend.backend()) != "tensorflow":
        raise ValueError(f"Keras is on its {backend} backend. Only its TensorFlow one has graphs.")
    # Another thread has name counters and a seed generator of its own, and none of our callbacks.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(_first_that_traces, layer).result()


def _first_that_traces(layer: versions.Layer) -> Graph:
    errors = []
    for call in _calls_of(layer) if layer.built else ():
        with preserved(layer):
            try:
                theirs = _traced(layer, call)
            except Exception as error:  # the user's `call` may raise anything
                errors.append(error)
            else:
                return _translated(theirs, layer)
    if not errors:
        raise ValueError(
            f"{layer.name} is not built, so its shapes are not known. Call it on a batch first."
        )
    raise ValueError(
        f"{layer.name} could not be traced ({_gist(errors[0])}). To choose its inputs, give "
        "tf.function(model).get_concrete_function(batch)."
    ) from errors[0]


def _gist(error: Exception) -> str:
    """Keras puts lines of its own around the message, and AutoGraph a traceback before it."""
    kind = type(error).__name__
    lines = re.sub(r"\x1b\[\d+m", "", str(error)).rpartition(f"{kind}: ")[2].splitlines()
    told = (line for line in lines if line.strip() and not line.startswith("Exception encountered"))
    return f"{kind}: {next(told, '').strip():.200}"


def _calls_of(layer: versions.Layer) -> Iterator[Call]:
    """The likeliest first. Of a subclass's inputs, Keras may have kept the shapes but no dtypes."""
    if call := versions.known_call(layer):
        yield call
    elif shapes := versions.built_shapes(layer):
        for dtype in layer.compute_dtype or "float32", "int32", "string":
            specs = {name: _specs(shape, dtype) for name, shape in shapes.items()}
            yield (list(specs.values()), {}) if len(specs) == 1 else ([], specs)


def _specs(shapes: Any, dtype: str) -> object:
    if isinstance(shapes, Mapping):
        return {key: _specs(each, dtype) for key, each in shapes.items()}
    if shapes is None:
        return None
    if all(isinstance(size, int | None) for size in shapes):
        return tf.TensorSpec(list(shapes), dtype)
    return [_specs(each, dtype) for each in shapes]


def _traced(layer: versions.Layer, call: Call) -> tf.Graph:
    """A `tf.function` would trace twice, and add ops that order the updates."""
    arguments, keywords = call
    with internals.FuncGraph("call").as_default() as graph:
        given = {name: _placeholders(each, name) for name, each in keywords.items()}
        results = layer(*_placeholders(arguments, "input"), **given | {"training": True})
        _name_outputs(results)
    return graph


def _placeholders(given: Any, name: str) -> Any:
    if isinstance(given, Mapping):
        return {key: _placeholders(each, str(key)) for key, each in given.items()}
    if isinstance(given, list | tuple):
        return (tuple if isinstance(given, tuple) else list)(_placeholders(x, name) for x in given)
    if versions.is_symbolic(given):
        given, name = _spec_of(given), versions.input_name(given) or name
    if not isinstance(given, tf.TypeSpec):
        return given
    return tf.nest.map_structure(
        lambda spec: tf.compat.v1.placeholder(spec.dtype, spec.shape, _op_name(name)),
        given,
        expand_composites=True,
    )


def _spec_of(symbolic: Any) -> tf.TypeSpec:
    kinds = {"sparse": tf.SparseTensorSpec, "ragged": tf.RaggedTensorSpec}
    kind = next((kinds[name] for name in kinds if getattr(symbolic, name, False)), tf.TensorSpec)
    return getattr(symbolic, "type_spec", None) or kind(symbolic.shape, symbolic.dtype)


def _name_outputs(results: object) -> None:
    for key, result in results.items() if isinstance(results, Mapping) else [("output", results)]:
        for tensor in filter(tf.is_tensor, tf.nest.flatten(result, expand_composites=True)):
            tf.identity(tensor, _op_name(str(key)))


def _op_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "_", name).strip("_") or "tensor"


def _translated(theirs: internals.FuncGraph, layer: versions.Layer) -> Graph:
    """The variables that the call captured become ops of their own names."""
    graph_def = definition_of(theirs)
    nodes = {node.name: node for node in graph_def.node}
    used = internals.variables_used_in(theirs)
    inside = {id(handle): placeholder.op.name for handle, placeholder in theirs.captures}
    copies = (each for variable in used for each in getattr(variable, "values", [variable]))
    variables = {inside[id(each.handle)]: each for each in copies if id(each.handle) in inside}
    for name, variable in variables.items():
        declare_variable(nodes[name], variable.dtype.as_datatype_enum, variable.shape)
    wishes = {name: variables[name].name.partition(":")[0] for name in nodes if name in variables}
    names = rename(graph_def, wishes)
    translation = Translation(theirs, graph_def, {new: old for old, new in names.items()})
    graph = translation.graph
    for op in theirs.get_operations():  # TensorFlow knows the shapes of ops that we lack
        if op.name not in names and graph.has_op(op.name):
            for tensor, ours in zip(op.outputs, graph.get_operation_by_name(op.name).outputs):
                if tensor.shape.rank is not None:
                    ours.dims = tuple(tensor.shape.as_list())
    ops = {id(x.handle): graph.get_operation_by_name(names[name]) for name, x in variables.items()}
    graph.model = spec_of(layer, ops)
    return translation.annotated
