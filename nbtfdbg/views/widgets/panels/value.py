"""The tensor viewer. A `layout` is `{"slice": text, "roles": one for each axis, or None}`.

It may also have `at`, an index whose parts say where the sliders stand.
"""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.wording import nonfinite_counts
from nbtfdbg.kernels.statistics import TensorStats, tensor_stats
from nbtfdbg.replay.causes import TracedElement
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Value
from nbtfdbg.views.card import printable
from nbtfdbg.views.queries import planes
from nbtfdbg.views.queries.listing import Found, find_value, name_of, selectable
from nbtfdbg.views.queries.planes import Plane
from nbtfdbg.views.queries.terms import making_of
from nbtfdbg.views.stills import Still
from nbtfdbg.views.widgets.naming import variable_equal_to, variable_for
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject

Layout = dict[str, Any] | None

_TILE_SIDE = 256  # A larger reply takes noticeably longer to arrive.
_MOST_TEXTS = 4096
_LONGEST_TEXT, _LONGEST_CELL = 2000, 40
_MOST_NEIGHBOURS = 3
_MOST_CHANNELS = 4
_BINS = 64
_LARGEST_EXPORT = 64 << 20


class _Opened(NamedTuple):
    array: np.ndarray
    real: np.ndarray
    stats: TensorStats
    first_bad: tuple[int, ...] | None
    found: Found | None


_EXTENSION_TYPE = 2  # what `isbuiltin` is for the types of ml_dtypes


def view(subject: Subject, selection: Selection, layout: Layout = None) -> dict[str, Any]:
    """The tensor's description, and a tile of its whole plane."""
    array, real, stats, _, found = _opened(subject, selection)
    plane = _plane(subject, selection, layout)
    height, width, _channels = plane.cells.shape
    whole = tile(subject, selection, [0, height, 0, width], layout)
    return {
        "shape": array.shape,
        "dtype": "string" if planes.is_text(array) else array.dtype.name,
        "stats": stats,
        "bins": planes.histogram(real, stats.min, stats.max, _BINS),
        "axes": plane.axes,
        "size": (height, width),
        "facet": plane.facet,
        "across": plane.across,
        "hasTexts": _needs_texts(subject, selection),
        "digits": planes.telling_digits(real, array.dtype.kind in "iu"),
        "tile": whole,
        "limit": planes.colour_limit(whole["values"] if max(whole["block"]) > 1 else real),
        "iteration": found.iteration if found else (),
        "passes": found.passes if found and found.iteration else [],
        "variable": found.value.name if found and found.value.name != selection.tensor else None,
    }


def tile(
    subject: Subject, selection: Selection, window: Sequence[int], layout: Layout = None
) -> dict[str, Any]:
    """`window` is top, bottom, left and right. Each value is the most extreme of a `block`."""
    top, bottom, left, right = (max(edge, 0) for edge in window)
    cells = _plane(subject, selection, layout).cells[top:bottom, left:right]
    block = [max(-(-length // _TILE_SIDE), 1) for length in cells.shape[:2]]
    values = planes.pooled(cells, block)
    texts = None
    if _needs_texts(subject, selection) and block == [1, 1] and cells.size <= _MOST_TEXTS:
        own = _plane(subject, selection, layout, "array").cells[top:bottom, left:right]
        texts = [_text(item, _LONGEST_CELL) for item in own.flat]
    return {
        "at": (top, left),
        "shape": values.shape,
        "block": block,
        "values": values,
        "texts": texts,
    }


def about(subject: Subject, selection: Selection) -> dict[str, Any] | None:
    """The selected op and its neighbours, which are known even if its value is not."""
    if subject.array is not None or selection.tensor is None:
        return None
    op, tensor = subject.op_of(selection), subject.tensor_of(selection)
    ran = subject.measured(selection)
    users = [] if tensor is None else [selectable(user) for user in tensor.consumers()]
    users = sorted(dict.fromkeys(users), key=lambda name: name not in ran or ran[name].is_constant)
    return {
        "type": op.type,
        "isRecomputed": subject.run_of(selection).is_recomputed,
        "inputs": _some([each.name for each in op.inputs]),
        "users": _some(users),
    }


def cell(
    subject: Subject, selection: Selection, colour: int | None = None
) -> dict[str, Any] | None:
    """The selected element, and the input elements that made it. If the axis `colour` has the
    channels of a picture, also the rest of its pixel."""
    array, *_, found = _opened(subject, selection)
    index = _index(array, selection)
    if index is None:
        return None
    result: dict[str, Any] = {"index": index, "text": _text(array[index], _LONGEST_TEXT)}
    if colour is not None and colour < array.ndim and array.shape[colour] <= _MOST_CHANNELS:
        pixel = [(*index[:colour], n, *index[colour + 1 :]) for n in range(array.shape[colour])]
        result["pixel"] = [{"index": at, "text": _text(array[at], _LONGEST_TEXT)} for at in pixel]
    if found is None:
        return result
    value = found.value
    if value.event is None or (value.event.op.outputs and value.name != selection.tensor):
        # An op that passes a variable on has that variable's own value.
        return {**result, "kind": "given", "from": _given_by(value, subject, selection)}
    making = making_of(TracedElement(value, index))
    return {
        **result,
        "kind": making.kind,
        "from": "a constant" if value.event.op.type == "Const" else f"a {value.event.op.type} op",
        "op": value.event.op.type,
        "total": making.total,
        "terms": [[_spot(each) for each in term] for term in making.terms],
        "regions": [{"name": v.name, "slice": text, "to": _to(v)} for v, text in making.regions],
    }


def next_bad(subject: Subject, selection: Selection) -> tuple[int, ...] | None:
    array, real, *_ = _opened(subject, selection)
    return planes.next_bad(real, _index(array, selection))


def locate(
    subject: Subject, selection: Selection, window: Sequence[int], layout: Layout = None
) -> tuple[int, ...] | None:
    """The index of the element that a block of a tile stands for."""
    top, bottom, left, right = window
    plane = _plane(subject, selection, layout)
    sizes = abs(plane.cells[top:bottom, left:right])
    row, column, channel = np.unravel_index(sizes.argmax(), sizes.shape)  # NaN is the greatest.
    return plane.index_at(top + int(row), left + int(column), int(channel))


def export(subject: Subject, selection: Selection) -> np.ndarray:
    """The bytes of an .npy file."""
    array = _opened(subject, selection).array
    if array.nbytes > _LARGEST_EXPORT:
        raise ValueError("This tensor is too large to send to the browser. Use np.save on it.")
    if array.dtype == object:
        # NumPy's own strings drop trailing NULs, so those that have some stay objects.
        plain = np.array(array.tolist()).reshape(array.shape)
        array = plain if plain.tolist() == array.tolist() else array
    elif array.dtype.isbuiltin == _EXTENSION_TYPE:  # .npy has no name for bfloat16
        array = array.astype(np.float32)
    file = io.BytesIO()
    np.save(file, array, allow_pickle=array.dtype == object)
    return np.frombuffer(file.getvalue(), np.uint8)


def code(subject: Subject, selection: Selection, slice: str = "") -> dict[str, Any]:
    """Python that gives the selected element, or else the `slice` that is shown. `stored` names
    the variable that had to be made for that."""
    array, *_, found = _opened(subject, selection)
    index = _index(array, selection)
    subscript = slice if index is None else ", ".join(map(str, index))
    subscript = f"[{subscript}]" if subscript.strip(":, ") else ""
    if subject.recording and found and _is_reached(subject.run_of(selection), selection, found):
        variable = variable_for(subject.recording)
        passes = f", iteration={found.iteration}" if found.iteration else ""
        run = f"{variable.name}.runs[{subject.run_of(selection).index}]"
        source = f"{run}.tensor({json.dumps(selection.tensor, ensure_ascii=False)}{passes})"
    else:
        variable = variable_equal_to(array)
        source = variable.name
    return {"code": source + subscript, "stored": variable.is_new and variable.name}


def _is_reached(run: StoredRun, selection: Selection, found: Found) -> bool:
    """`Run.tensor` does not give what an update left, or what a dump lacks and was recomputed."""
    if run.index < 0 or ":" not in (name := selection.tensor or ""):
        return False
    try:
        run.tensor(name, found.iteration or None)
    except LookupError:
        return False
    return True


def still(subject: Subject, selection: Selection) -> Still:
    array, _, stats, *_ = _opened(subject, selection)
    where = f"{selection.tensor} at step {selection.step}: " if subject.recording else ""
    faults = f" with {bad}" if (bad := nonfinite_counts(stats)) else ""
    elements = np.array2string(array, threshold=200, edgeitems=3)[:4000]
    return Still(f"{printable(where)}{array.dtype.name}{list(array.shape)}{faults}\n{elements}")


def _opened(subject: Subject, selection: Selection) -> _Opened:
    def open_it() -> _Opened:
        array, found = subject.array, None
        if array is None:
            if selection.tensor is None:
                raise LookupError("Choose a tensor in the list.")
            found = find_value(subject.run_of(selection), selection.tensor, selection.iteration)
            array = found.value.array
        real = planes.as_real(array)
        stats = tensor_stats(real)
        has_bad = stats.nan + stats.pos_inf + stats.neg_inf
        return _Opened(array, real, stats, planes.next_bad(real) if has_bad else None, found)

    return subject.memo("value", selection._replace(index=None), open_it)


def _plane(subject: Subject, selection: Selection, layout: Layout, of: str = "real") -> Plane:
    opened, layout = _opened(subject, selection), layout or {}
    focus = layout.get("at") or _index(opened.array, selection) or opened.first_bad
    text, roles = layout.get("slice", ""), layout.get("roles")
    axes = planes.choose_axes(opened.array.shape, text, roles, focus)
    key = selection._replace(index=None), tuple(axes)
    return subject.memo(f"{of} plane", key, lambda: planes.plane_of(getattr(opened, of), axes))


def _index(array: np.ndarray, selection: Selection) -> tuple[int, ...] | None:
    """The selected element if the tensor has it, which a smaller batch may not. Or its only one."""
    index = (0,) * array.ndim if array.size == 1 else selection.index
    if index is None or len(index) != array.ndim:
        return None
    return index if all(0 <= i < size for i, size in zip(index, array.shape)) else None


def _needs_texts(subject: Subject, selection: Selection) -> bool:
    """Whether a float cannot spell the elements."""
    array, _, stats, *_ = _opened(subject, selection)
    is_huge = array.dtype.kind in "iu" and max(-stats.min, stats.max) >= 2**53
    return planes.is_text(array) or array.dtype.kind in "cb" or is_huge


def _text(item: Any, longest: int) -> str:
    if isinstance(item, bytes):
        item = item[: 4 * longest].decode(errors="backslashreplace")
    if isinstance(item, str):
        return repr(str(item[:longest])) + ("…" if len(item) > longest else "")
    if item.dtype.isbuiltin == _EXTENSION_TYPE:  # bfloat16 and its like
        item = np.float32(item)
    if isinstance(item, np.floating) and not np.isfinite(item):
        return format_number(item)
    is_brief = longest == _LONGEST_CELL and isinstance(item, np.inexact)
    return (f"{item:.4g}" if is_brief else str(item))[:longest]


def _given_by(value: Value, subject: Subject, selection: Selection) -> str:
    if value.variable is not None:
        when = f"{value.event.op.name} left it" if value.event else "the step began"
        return f"the variable {value.variable.name}, as {when}"
    is_fed = value.tensor in subject.run_of(selection).trace().feeds
    return "the feed" if is_fed else "an op whose inputs were not recorded"


def _spot(spot: TracedElement) -> dict[str, Any]:
    text, to = _text(spot.number, _LONGEST_CELL), {**_to(spot.value), "index": spot.position}
    return {"name": spot.value.name, "text": text, "isBad": bool(spot.badness), "to": to}


def _to(value: Value) -> dict[str, Any]:
    iteration = value.event.iteration if value.event else None
    return {"tensor": name_of(value), "iteration": iteration or None, "index": None}


def _some(names: list[str]) -> dict[str, Any]:
    return {"names": names[:_MOST_NEIGHBOURS], "more": len(names[_MOST_NEIGHBOURS:])}


PANEL = Panel(
    "value",
    "Value",
    [view, tile, about, cell, next_bad, locate, export, code],
    still,
    ["view", "about", "cell"],
)
