"""A Keras model's layers and the fields of its batches, to and from JSON.

Lines and settings are left out: ops have their lines, and the verdict is already made.
"""

from __future__ import annotations

from typing import Any

from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.model_spec import DataField, LayerSpec, ModelSpec, OptimizerSpec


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
        }
        for layer in model.layers
    ]
    optimizers = [
        {"name": each.name, "kind": each.kind, "rate": getattr(each.rate, "name", None)}
        for each in model.optimizers
    ]
    fields = {t.name: [field.role, *map(str, field.keys)] for t, field in model.fields.items()}
    return {"layers": layers, "optimizers": optimizers, "fields": fields}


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
        )
        model.layers.append(layer)
    for each in encoded["optimizers"]:
        rate = None if each["rate"] is None else tensor_named(each["rate"])
        model.optimizers.append(
            OptimizerSpec(name=str(each["name"]), kind=str(each["kind"]), rate=rate)
        )
    for name, (role, *keys) in encoded["fields"].items():
        model.fields[tensor_named(name)] = DataField(str(role), tuple(map(str, keys)))
    return model
