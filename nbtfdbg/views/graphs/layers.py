"""The words for a Keras layer in a picture or an outline."""

from __future__ import annotations

from collections.abc import Callable

from nbtfdbg.graph.layer_names import Placement, is_variable
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.shapes import Shape, TensorShape, describe
from nbtfdbg.graph.wording import counted
from nbtfdbg.views.graphs.folding import Group

ShapeOf = Callable[[Tensor], Shape]


def declared_shape(tensor: Tensor) -> Shape:
    """A variable's handle is a scalar, and stands for its value."""
    is_handle = is_variable(tensor.op)
    return TensorShape(tensor.op.attrs.get("shape")).sizes if is_handle else tensor.dims


def size_text(group: Group) -> str:
    """In layers, for a stretch of a long model."""
    layers = sum(isinstance(each, Group) and bool(each.placement) for each in group.stretch or ())
    return counted(layers, "layer") if layers else counted(len(group.ops), "op")


def layer_kind(place: Placement) -> str:
    return f"{place.layer.kind} gradient" if place.is_gradient else place.layer.kind


def weights_text(group: Group, shape_of: ShapeOf, most: int) -> str:
    """A layer's weights by name and shape, or else as much of that as fits in `most` columns."""
    place = group.placement
    variables = place.layer.variables if place and not place.is_gradient else []
    paths = [group.label_of(op) if op in group.ops else op.name for op in variables]
    ends = [path.rpartition("/")[2] for path in paths]
    names = ends if len(set(ends)) == len(ends) else paths
    shapes = [shape_of(op.outputs[0]) for op in variables]
    sizes = [TensorShape(shape).num_elements() for shape in shapes]
    total = counted(len(variables), "weight")
    if None not in sizes:
        total += f", {counted(sum(filter(None, sizes)), 'parameter')}"
    in_full = [name + (describe(shape) if shape else "") for name, shape in zip(names, shapes)]
    return next((text for text in map(" ".join, (in_full, names)) if len(text) <= most), total)
