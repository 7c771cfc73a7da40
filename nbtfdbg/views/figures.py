"""The panels' pictures as Matplotlib figures. They use no pyplot, so nothing needs closing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from nbtfdbg.api.handles import Run
from nbtfdbg.api.recording import Recording
from nbtfdbg.graph.faults import format_number
from nbtfdbg.runs.handles import held
from nbtfdbg.views import plots
from nbtfdbg.views.card import loss_plot, short_name
from nbtfdbg.views.heatmap import draw_grid, heatmap_height
from nbtfdbg.views.queries import planes
from nbtfdbg.views.queries.places import first_place
from nbtfdbg.views.queries.timelines import grid_of

_WIDTH = plots.WIDTH / 100
_MOST_CELLS = 256  # along a side
_MOST_DIGITS = (16, 10)
_MARKS: list[tuple[str, str, Any]] = [
    ("NaN", "X", np.isnan),
    ("-Inf", "v", np.isneginf),
    ("+Inf", "^", np.isposinf),
]


def tensor(array: ArrayLike, slice: str = "", roles: Sequence[str] | None = None) -> Figure:
    """A heatmap in which each NaN and Inf has a mark. `slice` and `roles` are as in the viewer."""
    real = planes.as_real(planes.viewable(array))
    plane = planes.plane_of(real, planes.choose_axes(real.shape, slice, roles, None))
    height, width, _ = plane.cells.shape
    if not height:
        raise ValueError("There are no elements to draw.")
    block = [-(-length // _MOST_CELLS) for length in (height, width)]
    cells = planes.pooled(plane.cells, [*block, plane.cells.shape[2]])[..., 0].astype(float)
    if max(block) == 1:
        for column in range(width):
            if plane.index_at(height - 1, column) is None:
                cells = np.ma.masked_array(cells)
                cells[-plane.facet[0] :, column] = np.ma.masked

    figure = Figure((_WIDTH, 4), layout="constrained")
    axes = figure.add_subplot()
    limit = min(planes.colour_limit(np.ma.getdata(cells)), plots.LARGEST)
    edges = (-0.5, cells.shape[1] * block[1] - 0.5, len(cells) * block[0] - 0.5, -0.5)
    drawn = axes.imshow(cells, "PuOr_r", Normalize(-limit, limit), extent=edges, aspect="auto")
    drawn.set_interpolation("nearest")
    figure.colorbar(drawn, extend="both")
    for label, marker, test in _MARKS:
        rows, columns = np.nonzero(test(np.ma.filled(cells, 0)))
        if len(rows):
            x, y = (columns + 0.5) * block[1] - 0.5, (rows + 0.5) * block[0] - 0.5
            axes.scatter(x, y, 30, plots.FAULT, marker=marker, label=label, clip_on=False)
    if axes.collections:
        figure.legend(loc="outside upper right", ncols=3, frameon=False)
    if height <= _MOST_DIGITS[0] and width <= _MOST_DIGITS[1]:
        for (row, column), value in np.ma.ndenumerate(cells):
            if np.isfinite(value):
                ink = "white" if abs(value) > 0.6 * limit else "black"
                text = format_number(value)
                axes.text(column, row, text, color=ink, fontsize=7, ha="center", va="center")
    by_role = {axis.role: (number, axis.indices) for number, axis in enumerate(plane.axes)}
    for ruler, role in (axes.yaxis, "rows"), (axes.xaxis, "columns"):
        ruler.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if role in by_role and "facets" not in by_role:
            number, indices = by_role[role]
            ruler.set_label_text(f"axis {number}")
            ruler.set_major_formatter(functools.partial(_index_label, indices))
    return figure


def _index_label(indices: range, place: float, _: object) -> str:
    return f"{indices.start + indices.step * place:.0f}"


def loss(recording: Recording) -> Figure:
    """The loss by step, with the first finding marked."""
    findings = held(recording).findings
    plot = loss_plot(held(recording), findings[0].run if findings else None)
    if plot is None:
        raise ValueError("No finite scalar was fetched on two steps or more, so there is no loss.")
    figure = Figure((_WIDTH, 2.4), layout="constrained")
    plots.draw_plot(figure.add_subplot(), plot)
    return figure


def heatmap(recording: Recording, metric: str = "max-abs", rows: int = 30) -> Figure:
    """The `rows` most telling ops by steps, of the series that the debugger opens on."""
    series = first_place(held(recording)).run.series
    grid = grid_of(series.runs[:], metric, held(recording).marked_steps(series)).most_telling(rows)
    if not grid.names:
        raise ValueError("The runs have no statistics to draw.")
    figure = Figure((_WIDTH, heatmap_height(grid.names) / 100))
    draw_grid(figure, grid)
    return figure


def op_timeline(run: Run, rows: int = 15) -> Figure:
    """When each of the `rows` slowest ops ran in a replay, with the pauses between ops left out."""
    profile = held(run).profile()
    costs = profile.by_op()
    slowest = set(sorted(costs, key=lambda op: -costs[op].seconds)[:rows])
    lanes: dict[str, list[tuple[float, float]]] = {}
    others: list[tuple[float, float]] = []
    start = 0.0
    for call in profile.calls:
        lane = lanes.setdefault(call.op.name, []) if call.op in slowest else others
        lane.append((start, call.duration_ns / 1e6))
        start += call.duration_ns / 1e6
    named = list(lanes.items())
    if others:
        named.append(("all others", others))
    figure = Figure((_WIDTH, 0.8 + 0.2 * len(named)), layout="constrained")
    axes = figure.add_subplot(xlabel=f"milliseconds into step {run.step}")
    for row, (_, bars) in enumerate(named):
        axes.broken_barh(bars, (row - 0.4, 0.8), color=plots.INK if bars is others else "C0")
    labels = [short_name(name, 44) for name, _ in named]
    axes.set_yticks(range(len(named)), labels, fontsize=8, parse_math=False)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return figure
