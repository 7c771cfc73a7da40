"""A Keras model's layers and the fields of its batches, to and from JSON.

Lines and settings are left out: ops have their lines, and the verdict is already made.
"""

from __future__ import annotations

from typing import Any

from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.model_spec import Component, DataField, LayerSpec, ModelSpec, OptimizerSpec
from nbtfdbg.graph.operation import Operation


def encode_model(model: ModelSpec) -> dict[str, Any]:
    numbers = {layer: number for number, layer in enumerate(model.layers)}
    layers = [
        {
            "name": layer.name,
            "path": layer.path,
            "kind": layer.kind,
            "parent": layer.parent and numbers[layer.parent],
            "is_model": layer.is_model,
            "variables": [op.name for op in layer.variables],
            "weights": [op.name for op in layer.weights],
            "outputs": [tensor.name for tensor in layer.outputs],
            "state": _encode_state(layer),
        }
        for layer in model.layers
    ]
    optimizers = [
        {
            "name": each.name,
            "kind": each.kind,
            "rate": getattr(each.rate, "name", None),
            "state": _encode_state(each),
        }
        for each in model.optimizers
    ]
    fields = {t.name: [field.role, *map(str, field.keys)] for t, field in model.fields.items()}
    return {"layers": layers, "optimizers": optimizers, "fields": fields}


def _encode_state(part: Component) -> list[str | None]:
    return [None if op is None else op.name for op in part.state]


def _decode_state(encoded: dict[str, Any], graph: Graph) -> list[Operation | None]:
    names = encoded.get("state", ())
    return [None if name is None else graph.get_operation_by_name(name) for name in names]


def decode_model(encoded: dict[str, Any], graph: Graph) -> ModelSpec:
    model, op_named, tensor_named = (
        ModelSpec(),
        graph.get_operation_by_name,
        graph.get_tensor_by_name,
    )
    for each in encoded["layers"]:
        layer = LayerSpec(
            name=str(each["name"]),
            path=str(each["path"]),
            kind=str(each["kind"]),
            parent=None if each["parent"] is None else model.layers[each["parent"]],
            is_model=bool(each["is_model"]),
            variables=list(map(op_named, each["variables"])),
            weights=list(map(op_named, each["weights"])),
            outputs=list(map(tensor_named, each["outputs"])),
            state=_decode_state(each, graph),
        )
        model.layers.append(layer)
    for each in encoded["optimizers"]:
        rate = None if each["rate"] is None else tensor_named(each["rate"])
        model.optimizers.append(
            OptimizerSpec(
                name=str(each["name"]),
                kind=str(each["kind"]),
                rate=rate,
                state=_decode_state(each, graph),
            )
        )
    for name, (role, *keys) in encoded["fields"].items():
        model.fields[tensor_named(name)] = DataField(str(role), tuple(map(str, keys)))
    return model
