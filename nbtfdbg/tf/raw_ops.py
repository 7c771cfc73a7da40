"""`tf.raw_ops`: every registered op, called with its inputs and attributes as keywords."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbtfdbg.graph import registry
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.graph.signature import keyword_of
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.tf._api.namespaces import namespace

__all__: list[str] = []
_missing, _ = namespace(__name__)


def __dir__() -> list[str]:
    return [definition.type for definition in registry.definitions()]


def __getattr__(op_type: str) -> Callable[..., Any]:
    definition = registry.lookup(op_type)
    if definition is None:
        return _missing(op_type)
    names = [argument.name for argument in definition.arguments.inputs]
    meanings = {keyword_of(op_type, name): name for name in (*names, *definition.defaults)}

    def build(**given: Any) -> Any:
        keywords = {meanings.get(key, key): value for key, value in given.items()}
        if absent := [name for name in names if name not in keywords]:
            raise TypeError(f"{op_type} needs the inputs {', '.join(absent)}.")
        inputs = [keywords.pop(name) for name in names]
        for key in keywords:
            if key == "shape" or isinstance(definition.defaults.get(key), TensorShape):
                keywords[key] = TensorShape(keywords[key])
        return apply(op_type, *inputs, **keywords)

    return build
