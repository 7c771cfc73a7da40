"""The card's plots. They use no pyplot, and neither follow nor change Matplotlib's settings."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.views.card import Plot
from nbtfdbg.views.tried import Curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH, HEIGHT = 680, 130  # in CSS pixels; the image has twice as many
# The background is transparent, so these must show on both white and black.
INK, _LINE, FAULT = "#7d838c", "#2f86e0", "#e5484d"
_BETTER = "#2a9d5c"
_LOGARITHMIC_FROM = 1000  # ratio of the largest value to the smallest
_MOST_DOTS = 40
LARGEST = 1e300  # Matplotlib overflows in laying out an axis that is wider


def png_of(plot: Plot) -> bytes:
    return draw_png(lambda figure: draw_plot(figure.add_axes((0.1, 0.17, 0.85, 0.7)), plot), HEIGHT)


def png_of_curves(curves: Curves) -> bytes:
    return draw_png(
        lambda figure: _draw_curves(figure.add_axes((0.09, 0.2, 0.4, 0.74)), curves), 100
    )


def _draw_curves(axes: Axes, curves: Curves) -> None:
    plain = {"fontsize": 8, "parse_math": False}
    for curve, colour, dashes in (curves.before, INK, "--"), (curves.after, _BETTER, "-"):
        across, up = zip(*(curve.points or [(0, 1)]))
        axes.plot(across, up, dashes, color=colour, linewidth=1.4)
        if curve.has_diverged:
            axes.plot(across[-1], up[-1], "x", color=colour, markersize=6, clip_on=False)
        look = plain | {"color": colour, "fontweight": "bold", "va": "center"}
        axes.text(1.03, curve.label_height, curve.label, look)
    for height, label in curves.levels:
        axes.plot((0, 1), (height, height), color=INK, alpha=0.3, linewidth=0.6, zorder=0)
        axes.text(-0.02, height, label, plain, color=INK, ha="right", va="center")
    first, last = curves.steps
    for (share, label), side in (first, "left"), ((0.5, curves.measure), "center"), (last, "right"):
        axes.text(share, -0.1, label, plain, color=INK, ha=side, va="top")
    axes.set(xlim=(0, 1), ylim=(-0.04, 1.04))
    axes.set_axis_off()


def image_html(png: bytes, description: str) -> str:
    return (
        f'<img alt="{escape(description)}" width="{WIDTH}" '
        'style="display:block;max-width:100%;margin:2px 0 0" '
        f'src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    )


@pausing_collection()
def draw_png(draw: Callable[[Figure], None], height: int) -> bytes:
    # Importing Matplotlib takes longer than most verdicts, and a terminal never needs it.
    import matplotlib
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from PIL import Image

    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams["axes.facecolor"] = "none"
        figure = Figure(figsize=(WIDTH / 100, height / 100), dpi=200, facecolor="none")
        draw(figure)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    # With a palette, the file is a quarter of the size.
    png = io.BytesIO()
    Image.fromarray(np.asarray(canvas.buffer_rgba())).quantize().save(png, "png")
    return png.getvalue()


def draw_plot(axes: Axes, plot: Plot) -> None:
    from matplotlib.ticker import MaxNLocator

    positions, is_finite = plot.positions, np.isfinite(plot.values)
    heights = np.where(is_finite, plot.values, np.nan).clip(-LARGEST, LARGEST)
    low, high = np.nanmin(heights), np.nanmax(heights)
    is_logarithmic = bool(0 < low < high / _LOGARITHMIC_FROM)
    if is_logarithmic:
        heights = np.log10(heights)
    label = _power_of_ten if is_logarithmic else "{:.6g}".format
    axes.yaxis.set_major_formatter(lambda height, _: label(height))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=is_logarithmic))

    # A long tail of NaN would squeeze the steps that led to it into a corner.
    first, last = positions[0], max(positions[-1], plot.mark or 0)
    eventful = max(positions[is_finite][-1], plot.mark or 0)
    last = min(last, eventful + max(3, (eventful - first) // 4))
    axes.set_xlim(first - 0.02 * (last - first), last + 0.02 * (last - first))
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:.0f}")

    # A finite value between two gaps has no line to it.
    is_alone = is_finite & ~np.r_[False, is_finite[:-1]] & ~np.r_[is_finite[1:], False]
    dotted = is_finite if is_finite.sum() <= _MOST_DOTS else is_alone
    axes.plot(positions, heights, color=_LINE, linewidth=1.3)
    axes.plot(positions[dotted], heights[dotted], "o", color=_LINE, markersize=2.6)
    axes.margins(y=0.1)
    _shade(axes, positions, ~is_finite & (positions <= last))
    if plot.mark is not None:
        _mark(axes, plot.mark, f"{plot.over} {plot.mark}")

    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.spines["bottom"].set_color(INK)
    axes.grid(axis="y", color=INK, alpha=0.25, linewidth=0.6)
    axes.tick_params(colors=INK, labelsize=8, length=0, pad=4)
    axes.annotate(
        plot.over,
        (0, 0),
        (-6, -4),
        xycoords="axes fraction",
        textcoords="offset points",
        color=INK,
        fontsize=8,
        ha="right",
        va="top",
    )


def _shade(axes: Axes, positions: np.ndarray, is_bad: np.ndarray) -> None:
    """Tints the stretches that are NaN or Inf, and says so in the last if it has room."""
    edges = np.flatnonzero(np.diff(np.r_[False, is_bad, False]))
    if not edges.size:
        return
    left, right = axes.get_xlim()
    starts = positions[edges[::2]].astype(float)
    widths = (
        positions[edges[1::2] - 1] - starts + (0.02 * (right - left) if len(starts) == 1 else 0)
    )
    full_height = axes.get_xaxis_transform()
    bars = list(zip(starts, np.maximum(widths, 0.5)))
    axes.broken_barh(bars, (0, 1), transform=full_height, color=FAULT, alpha=0.13, linewidth=0)
    if widths[-1] > 0.12 * (right - left):
        centre, look = starts[-1] + widths[-1] / 2, {"color": FAULT, "fontsize": 8}
        axes.text(centre, 0.5, "NaN or Inf", look, transform=full_height, ha="center", va="center")


def _mark(axes: Axes, position: int, label: str) -> None:
    look = {"color": FAULT, "fontsize": 8, "fontweight": "bold"}
    axes.axvline(position, color=FAULT, linewidth=1.2)
    axes.text(position, 1.05, label, look, transform=axes.get_xaxis_transform(), ha="center")


def _power_of_ten(exponent: float) -> str:
    return f"{10**exponent:g}" if abs(exponent) < 4 else f"1e{exponent:.0f}"
