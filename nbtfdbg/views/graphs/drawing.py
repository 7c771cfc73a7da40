"""A scene as SVG elements, which the browser builds one by one and an export writes as XML.

An element is `[tag, attributes, *children]`. A user's string is only ever a text child or an
attribute's value, so it cannot become markup.
"""

from __future__ import annotations

import base64
import functools
import math
import re
from collections.abc import Collection, Sequence
from html import escape
from importlib import resources
from typing import Any

from nbtfdbg.graph.wording import counted
from nbtfdbg.views.graphs.layout import FRAME_HEADER, Point, Rectangle
from nbtfdbg.views.graphs.marks import Mark
from nbtfdbg.views.graphs.scene import (
    LINE,
    PADDING,
    SMALL_SIZE,
    TITLE_SIZE,
    Box,
    Scene,
    Wire,
    fitted,
    width_of,
)
from nbtfdbg.views.plots import INK
from nbtfdbg.views.queries.listing import selectable

Element = list[Any]
MARGIN = 16
_CORNER, _ARROW = 7, 6
_FONT = "Menlo, Consolas, 'DejaVu Sans Mono', monospace"
# The fill and the outline, by a mark's state or else by a box's kind.
_LOOKS = {
    "origin": ("nan", "nan"),
    "silent": ("warn", "warn"),
    "bad": ("bad-tint", "bad"),
    "op": ("back", "zero"),
    "scope": ("hover", "muted"),
    "input": ("good-tint", "good"),
    "variable": ("accent-tint", "negative"),
    "unsupported": ("warn-tint", "warn"),
}
_INK_ON_CAUSE = {"origin": "#ffffff", "silent": "back"}


def elements_of(scene: Scene, marks: Sequence[Mark] | None, bad: Collection[str] = ()) -> Element:
    """For the widget, in its theme's colours. Wires with a tensor named in `bad` stand out."""
    return _Painter(is_live=True).scene(scene, marks, bad)


def svg_of(
    scene: Scene, marks: Sequence[Mark] | None, bad: Collection[str] = (), has_paper: bool = True
) -> str:
    """A document that needs no style sheet. Without paper, it suits light and dark pages."""
    x, y, width, height = _padded(scene.bounds)
    size = {"width": width, "height": height}
    root = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"{x} {y} {width} {height}", **size}
    paper = [["rect", {"x": x, "y": y, **size, "fill": "#fff"}]] if has_paper else []
    return _xml(["svg", root, *paper, _Painter(is_live=False).scene(scene, marks, bad)])


def image_of(svg: str, description: str) -> str:
    """As HTML. An untrusted notebook drops inline SVG, but keeps an image of it."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img alt="{escape(description)}" style="max-width:100%" src="{source}">'


def _padded(bounds: Rectangle) -> list[int]:
    x, y, width, height = map(round, bounds)
    return [x - MARGIN, y - MARGIN, width + 2 * MARGIN, height + 2 * MARGIN]


def _xml(element: Element | str) -> str:
    if isinstance(element, str):
        return escape(element)
    tag, attributes, *children = element
    pairs = "".join(f' {name}="{escape(str(value))}"' for name, value in attributes.items())
    return f"<{tag}{pairs}>{''.join(map(_xml, children))}</{tag}>"


@functools.cache
def _light_theme() -> dict[str, str]:
    css = resources.files("nbtfdbg.views").joinpath("widgets/static/theme.css").read_text("utf-8")
    return dict(reversed(re.findall(r"--nb-([\w-]+): [^;#]*(#\w{6})", css)))


class _Painter:
    def __init__(self, is_live: bool) -> None:
        self._is_live = is_live

    def scene(self, scene: Scene, marks: Sequence[Mark] | None, bad: Collection[str]) -> Element:
        marked = list(zip(scene.boxes, marks or [Mark()] * len(scene.boxes)))
        return [
            "g",
            {"font-family": _FONT, "font-size": SMALL_SIZE},
            *(self._frame(box) for box in scene.boxes if box.kind == "frame"),
            *(self._wire(wire, scene.boxes, bad) for wire in scene.wires),
            *(
                self._label(wire.label, wire.route.label)
                for wire in scene.wires
                if wire.route.label
            ),
            *(self._stub(box) for box in scene.boxes if box.kind == "stub"),
            *(self._box(box, mark) for box, mark in marked if box.kind not in ("frame", "stub")),
        ]

    def _colour(self, name: str) -> str:
        if name.startswith("#"):
            return name
        return f"var(--nb-{name})" if self._is_live else _light_theme()[name]

    def _shape(self, place: Rectangle, radius: float, fill: str, line: str, **more: Any) -> Element:
        sides = {name: round(number, 1) for name, number in place._asdict().items()}
        paint = {"fill": self._colour(fill), "stroke": self._colour(line)}
        return ["rect", {**sides, "rx": radius, **paint, **_hyphenated(more)}]

    def _text(self, text: str, x: float, y: float, colour: str, **more: Any) -> Element:
        place = {"x": round(x, 1), "y": round(y, 1)}
        return ["text", {**place, "fill": self._colour(colour), **_hyphenated(more)}, text]

    def _button(self, action: str, target: str, hint: str, *parts: Element) -> Element:
        """What the browser does on a click is in `static/graph.js`."""
        live = {"data-action": action, "data-target": target} if self._is_live else {}
        return ["g", live, ["title", {}, fitted(hint, 300)], *parts]

    def _frame(self, box: Box) -> Element:
        x, y, width, _ = box.place
        header = self._shape(Rectangle(x, y, width, FRAME_HEADER), 8, INK, INK, opacity=0)
        title = self._text(
            "▾ " + box.title, x + PADDING, y + 16, "muted" if self._is_live else INK, **_TITLE
        )
        outline = self._shape(box.place, 9, INK, INK, fill_opacity=0.045, stroke_opacity=0.4)
        return ["g", {}, outline, self._button("toggle", box.id, self._hint(box), header, title)]

    def _hint(self, box: Box) -> str:
        if box.kind not in ("scope", "frame"):
            lack = ", which nbtfdbg cannot run" if box.kind == "unsupported" else ""
            return f"{box.id} ({box.ops[0].type}{lack})"
        verb = "fold" if box.kind == "frame" else "open"
        return self._with_hint(f"{box.name} ({box.subtitle})", verb)

    def _with_hint(self, text: str, verb: str) -> str:
        return f"{text}. Click to {verb}." if self._is_live else text

    def _stub(self, box: Box) -> Element:
        x, y, width, _ = box.place
        pill = self._shape(box.place, 9, "shade", "zero", stroke_dasharray="2 2")
        text = self._text(box.title, x + width / 2, y + 12.5, "muted", text_anchor="middle")
        return self._button("visit", box.leads_to, "A long wire, cut short", pill, text)

    def _box(self, box: Box, mark: Mark) -> Element:
        x, y, width, height = box.place
        is_scope, on_cause = box.kind == "scope", _INK_ON_CAUSE.get(mark.state)
        fill, line = _LOOKS.get(mark.state) or _LOOKS[box.kind]
        ink, faint = on_cause or "text", on_cause or "muted"
        ink = "muted" if mark.state == "idle" else ink
        dashes = {"stroke_dasharray": "4 3"} if mark.state == "idle" else {}
        parts = [self._shape(box.place, 6, fill, line, class_="nb-graph-shape", **dashes)]
        if is_scope:  # a pile of boxes
            parts.insert(0, self._shape(Rectangle(x + 3, y + 3, width, height), 6, fill, line))
        if mark.share:
            tint, faint = round(0.6 * mark.share, 2), "text"
            parts.append(self._shape(box.place, 6, "positive", "positive", opacity=tint))
        left, right = x + PADDING, x + width - PADDING
        title = f"▸ {box.title}" if is_scope else box.title
        parts.append(self._text(title, left, y + 16, ink, **_TITLE))
        parts.append(self._text(box.subtitle, left, y + 16 + LINE, faint))
        if mark.text:
            colour = "bad" if mark.state == "bad" else faint
            look = {"font_weight": 700} if mark.state in ("bad", "origin") else {}
            parts.append(
                self._text(mark.text, right, y + 16 + LINE, colour, text_anchor="end", **look)
            )
        if box.constants:
            parts.append(self._text(box.constants, left, y + 16 + 2 * LINE, faint))
        if on_cause:
            parts += self._pill("cause", x + 26, y - 4, "back", fill)
        action, target = ("toggle", box.id) if is_scope else ("select", selectable(box.ops[0]))
        return ["g", {}, self._button(action, target, self._hint(box), *parts), *self._more(box)]

    def _more(self, box: Box) -> list[Element]:
        """The counts of hidden neighbours, on the corners."""
        x, y, width, height = box.place
        sides = [("grow_up", "↑", "input", y - 3), ("grow_down", "↓", "user", y + height + 4)]
        colour = "accent" if self._is_live else "muted"
        return [
            self._button(
                action,
                box.id,
                self._with_hint(counted(count, f"more {noun}"), "show"),
                *self._pill(f"+{count}{arrow}", x + width - 7, level, "back", colour),
            )
            for count, (action, arrow, noun, level) in zip(box.hidden, sides)
            if count
        ]

    def _pill(self, text: str, x: float, y: float, fill: str, ink: str) -> list[Element]:
        width = width_of(text) + 10
        return [
            self._shape(Rectangle(x - width / 2, y - 7, width, 14), 7, fill, ink),
            self._text(text, x, y + 3.5, ink, text_anchor="middle", font_weight=700),
        ]

    def _wire(self, wire: Wire, boxes: list[Box], bad: Collection[str]) -> Element:
        is_bad = any(tensor.name in bad for tensor in wire.tensors)
        colour = self._colour("nan" if is_bad else INK)
        line = {"d": _rounded(wire.route.points), "fill": "none", "stroke": colour}
        line |= {"stroke-width": "2"} if is_bad else {}
        line |= {} if wire.tensors else {"stroke-dasharray": "3 3"}
        ends = {"data-source": boxes[wire.source].id, "data-sink": boxes[wire.target].id}
        head = ["path", {"d": _arrowhead(*wire.route.points[-2:]), "fill": colour}]
        return ["g", ends if self._is_live else {}, ["path", line], head]

    def _label(self, text: str, centre: Point) -> Element:
        (x, y), width = centre, width_of(text) + 4
        backing = self._shape(Rectangle(x - width / 2, y - 6, width, 12), 4, "back", "back")
        return ["g", {}, backing, self._text(text, x, y + 3.3, "muted", text_anchor="middle")]


_TITLE: dict[str, Any] = {"font_size": TITLE_SIZE, "font_weight": 600}


def _hyphenated(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name.rstrip("_").replace("_", "-"): value for name, value in attributes.items()}


def _towards(start: Point, end: Point, distance: float) -> Point:
    """No further than half way."""
    share = min(distance / (math.dist(start, end) or 1), 0.5)
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


def _pair(point: Point) -> str:
    return f"{round(point[0], 1):g} {round(point[1], 1):g}"


def _rounded(points: list[Point]) -> str:
    steps = [f"M{_pair(points[0])}"]
    for before, corner, after in zip(points, points[1:], points[2:]):
        entry, exit = _towards(corner, before, _CORNER), _towards(corner, after, _CORNER)
        steps.append(f"L{_pair(entry)}Q{_pair(corner)} {_pair(exit)}")
    return "".join(steps) + f"L{_pair(_towards(points[-1], points[-2], _ARROW / 2))}"


def _arrowhead(tail: Point, tip: Point) -> str:
    angle = math.atan2(tail[1] - tip[1], tail[0] - tip[0])
    wings = [
        (tip[0] + _ARROW * math.cos(angle + turn), tip[1] + _ARROW * math.sin(angle + turn))
        for turn in (0.5, -0.5)
    ]
    return f"M{_pair(tip)}L{_pair(wings[0])}L{_pair(wings[1])}Z"
