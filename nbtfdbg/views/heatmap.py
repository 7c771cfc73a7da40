"""A heatmap of tensors by steps."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nbtfdbg.views.card import short_name
from nbtfdbg.views.plots import FAULT, INK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nbtfdbg.views.queries.timelines import Grid

_ROW_HEIGHT, _MARGINS = 13, 70
_LONGEST_LABEL = 38


def heatmap_height(names: list[str]) -> int:
    return _MARGINS + _ROW_HEIGHT * max(len(names), 5)


def draw_grid(figure: Figure, grid: Grid) -> None:
    sizes = np.where(np.isfinite(grid.numbers), grid.sizes, np.nan)
    label = {"time": "seconds", "max": "|max|", "min": "|min|", "mean": "|mean|"}
    _draw(figure, grid.names, sizes, grid.is_bad, label.get(grid.metric, grid.metric))
    steps: dict[float, str] = dict(enumerate(map(str, grid.steps)))
    figure.axes[0].xaxis.set_major_formatter(lambda column, _: steps.get(column, ""))


def _draw(
    figure: Figure, names: list[str], sizes: np.ndarray, is_bad: np.ndarray, label: str
) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap, LogNorm
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator

    rows, columns = (np.arange(count + 1) - 0.5 for count in sizes.shape)

    figure.set_layout_engine("constrained")
    axes = figure.add_subplot()
    positive = sizes[sizes > 0]
    low, high = (positive.min(), positive.max()) if positive.size else (1.0, 1.0)
    scale = LogNorm(low, max(high, 10 * low))
    colours = colormaps["viridis"].with_extremes(under=INK)
    cells = axes.pcolormesh(columns, rows, np.maximum(sizes, low / 2), norm=scale, cmap=colours)
    faults = np.where(is_bad, 1.0, np.nan)
    axes.pcolormesh(columns, rows, faults, cmap=ListedColormap([FAULT]))
    if positive.size:
        # The usual labels are typeset as mathematics, which takes longer than all the rest.
        bar = figure.colorbar(cells, fraction=0.04, pad=0.02, format="{x:g}")
        bar.minorticks_off()
        bar.set_label(label, color=INK, fontsize=8)
        bar.ax.tick_params(which="both", colors=INK, labelsize=7)
        bar.ax.spines[:].set_visible(False)
    keys = [Patch(color=FAULT, label="NaN or Inf"), Patch(color=INK, label="0")]
    figure.legend(
        handles=keys, loc="outside upper right", ncols=2, frameon=False, fontsize=8, labelcolor=INK
    )
    axes.set_yticks(range(len(names)), map(_shortened, names), parse_math=False)
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.set_xlabel("step", color=INK, fontsize=8)
    axes.tick_params(colors=INK, labelsize=7.5, length=0)
    axes.spines[:].set_visible(False)


def _shortened(name: str) -> str:
    name = short_name(name, len(name))  # which spells out control characters
    return name if len(name) <= _LONGEST_LABEL else "…" + name[1 - _LONGEST_LABEL :]
