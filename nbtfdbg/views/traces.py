"""What `%%tfrun --trace` shows: a table of the traced tensors, and a heatmap of them by steps."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

import numpy as np

from nbtfdbg.kernels.signatures import NOT_COMPUTED
from nbtfdbg.ops.data.printing import tensor_text
from nbtfdbg.tensor_tracer.reading import TensorTrace, has_nonfinite
from nbtfdbg.views import plots
from nbtfdbg.views.card import counted
from nbtfdbg.views.heatmap import draw_grid, heatmap_height
from nbtfdbg.views.queries.timelines import Grid, most_telling

_MOST_TENSORS = 30
_MOST_ELEMENTS = 200  # of one value; a larger one shows its corners
_MOST_CHARACTERS = 2000
_SIGNED = ("max", "min", "mean")
_NOTHING = (
    "No tensor was traced. The tracer passes over scalars, strings and ops that only move data; "
    "--trace_scalar=1 and --trace_level=7 in TENSOR_TRACER_FLAGS take in more."
)


def trace_bundle(traces: Sequence[TensorTrace], mode: str, with_html: bool) -> dict[str, str]:
    """Shows the series of runs that has the most steps, which is the training loop's."""
    if not traces:
        return {"text/plain": _NOTHING}
    trace = max(reversed(traces), key=lambda each: each.steps[-1])
    view = _View(trace, mode)
    if len(traces) > 1:
        view.title += f" Left out: {counted(len(traces) - 1, 'other set')} of fetches."
    view.title = " ".join([view.title, *trace.cuts])
    return {"text/plain": view.text(), **({"text/html": view.html()} if with_html else {})}


class _View:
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
        table = self._table()
        first, *widths = (max(map(len, column)) for column in zip(*table))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            for name, *cells in table
        ]
        if self._values:
            lines += ["", f"{self._values_title}:", self._listing()]
        return "\n".join([self.title, *lines])

    def html(self) -> str:
        grid = self._grid()
        png = plots.draw_png(lambda figure: draw_grid(figure, grid), heatmap_height(grid.names))
        parts = [
            f"<div>{escape(self.title)}</div>",
            plots.image_html(png, "Heatmap of the traced tensors by steps"),
            html_table(self._table()),
        ]
        if self._values:
            parts.append(
                f'<details open><summary style="display:list-item">{self._values_title}</summary>'
                f"<pre>{escape(self._listing())}</pre></details>"
            )
        return f'<div class="nbtfdbg-trace tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _grid(self) -> Grid:
        """Where steps are left out, a column is the worst of a span, so that the axis is even."""
        trace, shown = self._trace, self._shown
        span = int(np.diff(trace.steps).max(initial=1))
        steps = np.arange(0, trace.steps[-1] + 1, span)
        starts = np.searchsorted(trace.steps, steps)
        sizes = np.fmax.reduceat(self._sizes()[:, shown], starts).T
        is_bad = np.logical_or.reduceat(self._is_bad[:, shown], starts).T
        names = [trace.names[index] for index in shown]
        return Grid(trace.signatures[0], names, steps.tolist(), sizes, ~np.isnan(sizes), is_bad)

    def _listing(self) -> str:
        return "\n".join(f"{name} {text}" for name, text in self._values)


def _value_text(value: np.ndarray, mode: str) -> str:
    is_whole = mode != "part-tensor" and value.size <= _MOST_ELEMENTS
    text = tensor_text(value, -1 if is_whole else 3)
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[:_MOST_CHARACTERS]}…"
    return f"{list(value.shape)}\n{text}"


def html_table(table: list[list[str]]) -> str:
    """The first row has the headings, the first column names, and the last column faults."""
    head, *rows = table
    return (
        f'<table style="margin:4px 0;font-size:12px"><thead>{_html_row(head, "th")}</thead>'
        f"<tbody>{''.join(_html_row(row, 'td') for row in rows)}</tbody></table>"
    )


def _html_row(cells: list[str], tag: str) -> str:
    name, *numbers, fault = map(escape, cells)
    colour = f"color:{plots.FAULT};font-weight:600;white-space:nowrap" if tag == "td" else ""
    styled = [
        ("text-align:left", name),
        *(("white-space:nowrap", number) for number in numbers),
        (colour, fault),
    ]
    row = "".join(f'<{tag} style="padding:2px 8px;{look}">{text}</{tag}>' for look, text in styled)
    return f"<tr>{row}</tr>"
