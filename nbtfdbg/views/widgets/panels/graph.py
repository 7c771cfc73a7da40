"""The graph explorer. What it shows is kept in the kernel, so that Python can read it as ops."""

from __future__ import annotations

import heapq
import os
import re
from typing import Any

from nbtfdbg.api.opening import recording_at
from nbtfdbg.api.recording import Recording
from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.shapes import describe
from nbtfdbg.graph.wording import some_of
from nbtfdbg.runtime.model import Model, load
from nbtfdbg.runtime.observer import Iteration
from nbtfdbg.views.graphs import drawing, marks
from nbtfdbg.views.graphs.exploration import Exploration, causal_ops, is_constant
from nbtfdbg.views.graphs.outline import outline_of
from nbtfdbg.views.graphs.scene import Scene, constant_text, fitted, scene_of
from nbtfdbg.views.graphs.sources import graph_and_ops, served_by
from nbtfdbg.views.queries.listing import Measured, Pass, measure, selectable
from nbtfdbg.views.stills import Still
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject, opened

COLOURS = ("health", "time", "memory")
_MOST_MATCHES = 40
_MOST_INPUTS = 8
_LARGEST_STILL = 140_000  # characters; as an image it is a third larger
_NAMED = re.compile(r"\^?(.*?)(?::(\d*)(?:\[.*)?)?")


def view(
    subject: Subject, selection: Selection, edits: int = 0, finding: int | None = None
) -> dict[str, Any]:
    """`edits` only tells a request from the first, whose answer came with the widget. `finding`
    is the number of the one that the card shows."""
    exploration = explored(subject, selection)
    if exploration.mode == "cause" and finding not in (None, exploration.cause):
        _show_cause(subject, selection, finding)
    scene = scene_in(subject, selection)
    problem = None
    try:
        marked = _marks(subject, selection, scene, exploration.colour)
    except LookupError as refusal:  # A dump cannot be timed.
        exploration.colour, problem = "health", str(refusal)
        marked = _marks(subject, selection, scene, "health")
    return {
        "drawing": drawing.elements_of(scene, marked, _bad(subject, selection)),
        "bounds": scene.bounds,
        "boxes": [
            {"id": box.id, "kind": box.kind, "state": mark.state, **box.place._asdict()}
            for box, mark in zip(scene.boxes, marked or [marks.Mark()] * len(scene.boxes))
        ],
        "mode": exploration.mode,
        "gradients": exploration.shows_gradients if exploration.has_gradients else None,
        "colour": exploration.colour if subject.recording else None,
        "hasCause": bool(subject.findings_in(selection)),
        "iteration": _iteration(subject, selection) or None,
        "count": subject.memo("graph count", _state(exploration), lambda: len(exploration.ops)),
        "total": exploration.graph.version,
        "op": _facts(subject, selection, exploration) if selection.tensor else None,
        "problem": problem,
    }


def change(
    subject: Subject, selection: Selection, action: str, target: Any = None
) -> dict[str, Any]:
    """Does one thing to the picture, and gives the new `view`."""
    exploration = explored(subject, selection)

    def named() -> Operation:
        return subject.op_of(selection._replace(tensor=target) if target else selection)

    match action:
        case "nearby":
            exploration.show_nearby(named())
        case "whole":
            exploration.choose(None, "whole")
        case "cause" if subject.findings_in(selection):
            _show_cause(subject, selection, target)
        case "grow_up" | "grow_down":
            exploration.grow(named(), action == "grow_up")
        case "upstream" | "downstream":
            exploration.show_all(named(), action == "upstream")
        case "path":
            exploration.show_path(subject.op_of(selection), named())
        case "toggle":
            exploration.toggle(target)
        case "gradients":
            exploration.set_gradients(bool(target))
        case "colour" if target in COLOURS:
            exploration.colour = target
        case _:
            raise ValueError(f"The graph cannot show {action} {target or 'here'}.")
    return view(subject, selection)


def search(subject: Subject, selection: Selection, text: str) -> dict[str, Any]:
    """The ops whose name or type holds every word: first those in the picture, and among those
    the closest matches. A word may name a tensor or an element, as the card does."""
    parts = [_NAMED.fullmatch(word).groups() for word in text.lower().split()]  # type: ignore[union-attr]
    ending, output = parts[-1] if parts else ("", None)
    exploration = explored(subject, selection)
    found = exploration.graph.get_operations()
    for word, _ in parts:
        found = [op for op in found if word in op.name.lower() or word in op.type.lower()]
    drawn = set(exploration.ops)

    def rank(op: Operation) -> tuple[bool, bool, bool, int]:
        name = op.name.lower()
        return name != ending, not name.endswith(ending), op not in drawn, len(name)

    def match(op: Operation) -> dict[str, str]:
        named = (each.name for each in op.outputs if str(each.value_index) == output)
        users = [name for name, ops in subject.signatures.items() if op in ops]
        where = f" in {some_of(users)}" if users and len(subject.signatures) > 1 else ""
        return {"tensor": next(named, selectable(op)), "name": op.name, "type": op.type + where}

    return {
        "matches": [*map(match, heapq.nsmallest(_MOST_MATCHES, found, key=rank))],
        "count": len(found),
    }


def export(subject: Subject, selection: Selection, has_paper: bool = True) -> str:
    scene = scene_in(subject, selection)
    marked = _marks(subject, selection, scene, explored(subject, selection).colour)
    return drawing.svg_of(scene, marked, _bad(subject, selection), has_paper)


def still(subject: Subject, selection: Selection) -> Still:
    picture = export(subject, selection, has_paper=False)
    html = drawing.image_of(picture, "The graph") if len(picture) <= _LARGEST_STILL else ""
    return Still(outline_of(explored(subject, selection)), html)


def opened_on(source: Any, place: dict[str, Any]) -> tuple[Subject, Selection]:
    """For whatever `GraphExplorer` takes."""
    if isinstance(source, str | os.PathLike):
        source = recording_at(source) or load(source)
    if isinstance(source, Recording):
        return opened(source, place)
    graph, ops = graph_and_ops(get_default_graph() if source is None else source)
    served = served_by(source) if isinstance(source, Model) else {}
    subject = Subject(graph=graph, signatures={name: set(ops) for name, ops in served.items()})
    if len(ops) > 1:
        explored(subject, Selection()).show_ops(ops)
    selection = Selection(tensor=selectable(ops[0]) if len(ops) == 1 else None)
    return subject, subject.changed(selection, **place)


def explored(subject: Subject, selection: Selection) -> Exploration:
    """The subject's exploration, brought up to date with its graph and the selection."""
    graph, measured = subject.graph_of(selection), _measured(subject, selection)
    exploration = subject.memo("exploration", graph, lambda: Exploration(graph))
    exploration.catch_up()
    if measured is not None:
        exploration.matters = lambda op: selectable(op) in measured or _is_update(op)
    if selection.tensor is not None:
        exploration.follow(subject.op_of(selection))
    return exploration


def scene_in(subject: Subject, selection: Selection) -> Scene:
    """Another step keeps the layout, unless a shape in it differs."""
    exploration, measured = explored(subject, selection), _measured(subject, selection)
    shape_of = None if measured is None else marks.shapes_in(measured)
    shapes = tuple(each.shape for each in (measured or {}).values())
    key = _state(exploration), shapes
    return subject.memo("graph scene", key, lambda: scene_of(exploration, shape_of))


def _state(exploration: Exploration) -> tuple[Exploration, int]:
    return exploration, exploration.changes


def _is_update(op: Operation) -> bool:
    """An optimizer's op has no outputs to tell that it ran. An initializer is of less interest."""
    return "Apply" in op.type


def _measured(subject: Subject, selection: Selection) -> dict[str, Measured] | None:
    """In a loop, all of its tensors are of the one pass that the selected tensor shows."""
    if subject.recording is None:
        return None
    if not (iteration := _iteration(subject, selection)):
        return subject.measured(selection)
    run, within = subject.run_of(selection), Pass(subject.op_of(selection), iteration)
    return subject.memo("measured pass", (run, within), lambda: measure(run, within=within))


def _iteration(subject: Subject, selection: Selection) -> Iteration:
    known = subject.recording and subject.measured(selection).get(selection.tensor or "")
    if not known or not known.iteration:
        return ()
    is_chosen = len(selection.iteration or ()) == len(known.iteration)
    return selection.iteration if selection.iteration and is_chosen else known.iteration


def _bad(subject: Subject, selection: Selection) -> set[str]:
    return marks.bad_tensors(_measured(subject, selection) or {})


def _show_cause(subject: Subject, selection: Selection, number: int | None) -> None:
    """Of the finding with that number, or else of this run's that the selected op is nearest."""
    findings = subject.findings_in(selection)
    if not findings:
        return
    if number not in findings:
        name = (selection.tensor or "").partition(":")[0]
        ranks = {n: (x.op == name, name in (y.op for y in x.chain)) for n, x in findings.items()}
        number = max(ranks, key=ranks.__getitem__)
    exploration = explored(subject, selection)
    exploration.show_ops(causal_ops(findings[number]), "cause")
    exploration.cause = number


def _marks(
    subject: Subject, selection: Selection, scene: Scene, colour: str
) -> list[marks.Mark] | None:
    if subject.recording is None:
        return None
    if colour != "health":
        return marks.cost_marks(scene.boxes, subject.profile(selection), colour == "time")
    findings = list(subject.findings_in(selection).values())
    return marks.health_marks(scene.boxes, _measured(subject, selection) or {}, findings)


def _facts(subject: Subject, selection: Selection, exploration: Exploration) -> dict[str, Any]:
    op, tensor = subject.op_of(selection), subject.tensor_of(selection)
    shape_of = marks.shapes_in(_measured(subject, selection) or {})
    users = exploration.neighbours(op, is_upstream=False)
    producers = exploration.neighbours(op, is_upstream=True)
    return {
        "name": op.name,
        "type": op.type,
        "result": "" if tensor is None else tensor.dtype.name + describe(shape_of(tensor)),
        "source": str(op.source) if op.source else None,
        "attributes": [
            f"{name}={fitted(str(getattr(value, 'name', value)), 40)}"
            for name, value in op.attrs.items()
            if not name.startswith("_") and isinstance(value, str | int | float | list) and value
        ],
        "inputs": [
            {"tensor": t.name, "constant": constant_text(t) if is_constant(t.op) else None}
            for t in op.inputs[:_MOST_INPUTS]
        ],
        "moreInputs": len(op.inputs[_MOST_INPUTS:]),
        "producer": selectable(producers[0]) if producers else None,
        "user": selectable(users[0]) if users else None,
    }


PANEL = Panel("graph", "Graph", [view, change, search, export], still, first=["view"])
