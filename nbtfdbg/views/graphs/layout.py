"""The one use of the layout engine: sizes and edges in, rectangles and polylines out."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import graphlay

Point = tuple[float, float]
Size = tuple[float, float]
FRAME_HEADER = 22
_OPTIONS = {
    "direction": "topbottom",
    "effort": "fast",
    "coords": {"placement": "brandes_koepf"},
    "routing": {"port_sides": "facing_preferred", "lane_gap": 6},
    "limits": {"max_dummies": 20_000},  # past this it refuses at once, rather than take minutes
    "spacing": {
        "layer_gap": 34,
        "node_gap": 24,
        "dummy_gap": 14,
        "port_gap": 14,
        "stub": 10,
        "edge_label_margin": 6,
        "isolated_gap": 20,
        "isolated_max_columns": 4,
        "compound_padding": 14,
        "compound_header": FRAME_HEADER,
    },
}


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Route(NamedTuple):
    points: list[Point]
    label: Point | None  # its centre


class Layout(NamedTuple):
    bounds: Rectangle
    rectangles: list[Rectangle]
    routes: list[Route]


def lay_out(
    nodes: Sequence[tuple[Size, int | None]], edges: Sequence[tuple[int, int, Size | None]]
) -> Layout:
    """A node is its size and its parent, which grows to hold it. An edge may have a label."""
    request = {
        "nodes": [{"size": _size(size), "parent": parent} for size, parent in nodes],
        "edges": [
            {"source": source, "target": target, "label_size": label and _size(label)}
            for source, target, label in edges
        ],
    }
    try:
        result = graphlay.layout(request, options=_OPTIONS)
    except graphlay.GraphlayError as error:
        raise ValueError(f"This is too tangled to draw. Fold a scope. ({error})") from None
    (left, top), (right, bottom) = _point(result.bounds["min"]), _point(result.bounds["max"])
    return Layout(
        Rectangle(left, top, right - left, bottom - top),
        [_rectangle(_point(node["center"]), **node["size"]) for node in result.nodes],
        [*map(_route, result.edges)],
    )


def _route(edge: Any) -> Route:
    """A label that found no room on its edge is dropped, since it would seem to be another's."""
    points, label = [*map(_point, edge["points"])], edge["label_anchor"]
    if label is None:
        return Route(points, None)
    centre = _point(label)
    is_on_edge = any(
        all(min(a, b) - 8 <= at <= max(a, b) + 8 for a, b, at in zip(start, end, centre))
        for start, end in itertools.pairwise(points)
    )
    return Route(points, centre if is_on_edge else None)


def _size(size: Size) -> dict[str, float]:
    return {"width": size[0], "height": size[1]}


def _point(point: Any) -> Point:
    return round(point["x"], 1), round(point["y"], 1)


def _rectangle(centre: Point, width: float, height: float) -> Rectangle:
    left, top = centre[0] - width / 2, centre[1] - height / 2
    return Rectangle(*(round(number, 1) for number in (left, top, width, height)))
