"""What `%%tfrun --trace` shows: a table of the traced tensors, and a heatmap of them by steps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from html import escape

import numpy as np

from nbtfdbg.graph.wording import counted
from nbtfdbg.kernels.signatures import NOT_COMPUTED
from nbtfdbg.ops.data.printing import tensor_text
from nbtfdbg.tensor_tracer.reading import TensorTrace, has_nonfinite
from nbtfdbg.views import plots
from nbtfdbg.views.heatmap import draw_grid, heatmap_height
from nbtfdbg.views.queries.timelines import Grid, column_of, grid_from, most_columns, most_telling
from nbtfdbg.views.stills import html_table, text_table

_MOST_TENSORS = 30
_MOST_ELEMENTS = 200  # of one value; a larger one shows its corners
_MOST_CHARACTERS = 2000
_SIGNED = ("max", "min", "mean")
NOTHING_TRACED = (
    "No tensor was traced. The tracer passes over scalars, strings and ops that only move data; "
    "--trace_scalar=1 and --trace_level=7 in TENSOR_TRACER_FLAGS take in more."
)


def view_of(traces: Sequence[TensorTrace], mode: str) -> TraceView | None:
    """Of the series of runs that has the most steps, which is the training loop's."""
    if not traces:
        return None
    trace = max(reversed(traces), key=lambda each: each.steps[-1])
    view = TraceView(trace, mode)
    if len(traces) > 1:
        view.title += f" Left out: {counted(len(traces) - 1, 'other set')} of fetches."
    view.title = " ".join([view.title, *trace.cuts])
    return view


class TraceView:
    def __init__(self, trace: TensorTrace, mode: str) -> None:
        self._trace, numbers = trace, trace.numbers
        # A mean can be -1, so it takes a signature that is never negative to tell what was run.
        unsigned = [i for i, name in enumerate(trace.signatures) if name not in _SIGNED]
        self._is_missing = (numbers[..., unsigned] == NOT_COMPUTED).any(2)
        self._is_bad = has_nonfinite(numbers, trace.signatures)
        self._shown = most_telling(self._sizes(), self._is_bad, _MOST_TENSORS)
        steps, tensors = int(trace.steps[-1]) + 1, len(trace.names)
        self.title = f"Trace ({mode}) of {counted(tensors, 'tensor')} in {counted(steps, 'step')}."
        if len(self._shown) < tensors:
            self.title += (
                f" Shown: the {len(self._shown)} that went bad first or changed most, "
                "in the graph's order."
            )
        is_origin = mode == "trace-back-if-nan"
        self._values_title = "Where NaN or Inf first arose" if is_origin else "In the last step"
        names = trace.values if is_origin else (trace.names[i] for i in self._shown)
        self._values = [
            (name, _value_text(trace.values[name][-1], mode))
            for name in list(names)[:_MOST_TENSORS]
            if name in trace.values
        ]

    def _sizes(self) -> np.ndarray:
        numbers = self._trace.numbers[..., 0]
        return np.where(self._is_missing | ~np.isfinite(numbers), np.nan, abs(numbers))

    def _table(self) -> list[list[str]]:
        trace, last = self._trace, len(self._trace.steps) - 1
        ends = sorted({0, last})
        heads = [f"{name}, step {trace.steps[end]}" for name in trace.signatures for end in ends]
        rows = [["tensor", *heads, "NaN or Inf from"]]
        for index in self._shown:
            cells = [
                "-" if self._is_missing[end, index] else f"{numbers[end]:.4g}"
                for numbers in trace.numbers[:, index].T
                for end in ends
            ]
            bad = trace.steps[self._is_bad[:, index]]
            rows.append([trace.names[index], *cells, f"step {bad[0]}" if bad.size else ""])
        return rows

    def text(self) -> str:
        lines = [text_table(self._table())]
        if self._values:
            lines += ["", f"{self._values_title}:", self._listing()]
        return "\n".join([self.title, *lines])

    def html(self, mark: str) -> str:
        """The picture has the class `mark`, since the widget has it too, and there it is live."""
        grid = self.grid.most_telling(_MOST_TENSORS)
        png = plots.draw_png(lambda figure: draw_grid(figure, grid), heatmap_height(grid.names))
        parts = [
            f"<div>{escape(self.title)}</div>",
            f'<div class="{mark}">{plots.image_html(png, "Traced tensors by steps")}</div>',
            html_table(self._table()),
        ]
        if self._values:
            parts.append(
                f'<details open><summary style="display:list-item">{self._values_title}</summary>'
                f"<pre>{escape(self._listing())}</pre></details>"
            )
        return f'<div class="nbtfdbg-trace tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    @functools.cached_property
    def grid(self) -> Grid:
        """Where steps are left out, a column covers the widest gap, so that the axis is even."""
        trace, count = self._trace, int(self._trace.steps[-1]) + 1
        gap = int(np.diff(trace.steps).max(initial=1))
        span = max(gap, -(-count // most_columns(len(trace.names))))
        steps = list(range(0, count, span))
        numbers = np.where(np.isnan(self._sizes()), np.nan, trace.numbers[..., 0])
        edges = itertools.pairwise(np.searchsorted(trace.steps, [*steps, count]))
        columns = [
            column_of(trace.names, *(x[start:end] for x in (trace.steps, numbers, self._is_bad)))
            for start, end in edges
        ]
        return grid_from(trace.signatures[0], steps, span, columns)

    def _listing(self) -> str:
        return "\n".join(f"{name} {text}" for name, text in self._values)


def _value_text(value: np.ndarray, mode: str) -> str:
    is_whole = mode != "part-tensor" and value.size <= _MOST_ELEMENTS
    text = tensor_text(value, -1 if is_whole else 3)
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[:_MOST_CHARACTERS]}…"
    return f"{list(value.shape)}\n{text}"
