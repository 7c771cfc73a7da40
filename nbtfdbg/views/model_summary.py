"""What `%tfload` tells of a model: its signatures, its variables, and what cannot run here."""

from __future__ import annotations

from html import escape
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.shapes import describe
from nbtfdbg.graph.wording import counted, nonfinite_counts, some_of
from nbtfdbg.kernels.statistics import tensor_stats
from nbtfdbg.runtime.model import Model
from nbtfdbg.views.card import printable, short_name
from nbtfdbg.views.plots import FAULT

_MOST_ROWS = 200
_MOST_UNFOLDED_ROWS = 12  # a longer table starts folded, unless it has a problem to show
_MOST_TEXT_ROWS = 40
_SIGNATURE_HEADS = ["signature", "", "key", "tensor", "type"]
_STATISTICS_HEADS = ["health", "type", "min", "max", "mean", "std"]
_NUMERIC_HEADS = {"min", "max", "mean", "std"}
_PROBLEM = "✕ "


class Table(NamedTuple):
    title: str
    heads: list[str]
    rows: list[list[str]]
    has_problem: bool = False


class Summary(NamedTuple):
    title: str
    tables: list[Table]


def summary_of(model: Model, path: str) -> Summary:
    tables = [_signatures(model), _variables(model), _unsupported(model)]
    return Summary(f"{printable(path)}: {counted(model.graph.version, 'op')}", tables)


def _signatures(model: Model) -> Table:
    rows = [
        [short_name(name), side, short_name(key), *_described(value)]
        for name, signature in model.signatures.items()
        for side, values in (("input", signature.inputs), ("output", signature.outputs))
        for key, value in values.items()
    ]
    if model.signatures:
        return Table(counted(len(model.signatures), "signature"), _SIGNATURE_HEADS, rows)
    ops = [op for op in model.graph.get_operations() if op.type.startswith("Placeholder")]
    rows = [_described(tensor) for op in ops for tensor in op.outputs]
    return Table(f"No signatures; {counted(len(rows), 'placeholder')}", ["tensor", "type"], rows)


def _described(value: Any) -> list[str]:
    if isinstance(value, Tensor):
        return [short_name(value.name), short_name(value.dtype.name + describe(value.dims))]
    return ["several", "composite" if isinstance(value, tuple) else "sparse"]


def _variables(model: Model) -> Table:
    """A frozen graph has none, so then it is the weights that became constants."""
    noun, arrays = "variable", model.variables
    if not arrays:
        constants = (op.outputs[0] for op in model.graph.get_operations() if op.type == "Const")
        weights = {t.op.name: t.known_value for t in constants if t.dtype.is_floating and t.dims}
        if not weights:
            return Table("No variables", [], [])
        noun, arrays = "frozen weight", weights
    rows = [[short_name(name), *_statistics(array)] for name, array in arrays.items()]
    rows.sort(key=lambda row: not row[1].startswith(_PROBLEM))
    absent = sum(array is None for array in arrays.values())
    bad = sum(row[1].startswith(_PROBLEM) for row in rows) - absent
    size = sum(array.size for array in arrays.values() if array is not None)
    counts = {"NaN or Inf": bad, "no value": absent}
    problems = [f"{count:,} with {problem}" for problem, count in counts.items() if count]
    verdict = ", ".join(problems) or "no NaN or Inf"
    title = f"{counted(len(rows), noun)} of {counted(size, 'element')}: {verdict}"
    return Table(title, [noun, *_STATISTICS_HEADS], rows, bool(problems))


def _statistics(array: np.ndarray | None) -> list[str]:
    if array is None:
        return [f"{_PROBLEM}no value", *["-"] * 5]
    if array.dtype == object:
        return ["ok", f"string{describe(array.shape)}", *["-"] * 4]
    stats = tensor_stats(array)
    moments = [
        format_number(x) if x == x else "-" for x in (stats.min, stats.max, stats.mean, stats.std)
    ]
    health = "all zero" if stats.zeros == stats.size > 1 else "ok"
    if counts := nonfinite_counts(stats):
        health = _PROBLEM + counts
    return [health, array.dtype.name + describe(array.shape), *moments]


def _unsupported(model: Model) -> Table:
    rows = [
        [short_name(type), some_of([*map(short_name, names)], 3)]
        for type, names in model.unsupported_ops.items()
    ]
    if not rows:
        return Table("No unsupported ops", [], [])
    title = f"{counted(len(rows), 'unsupported op type')}: only a run that needs one fails"
    return Table(title, ["type", "nodes"], rows, has_problem=True)


def _cut(table: Table, most: int) -> list[list[str]]:
    rest = len(table.rows[most:])
    more = [[f"and {rest:,} more", *[""] * (len(table.heads) - 1)]] if rest else []
    return [table.heads, *table.rows[:most], *more] if table.rows else []


def as_text(summary: Summary) -> str:
    lines = [summary.title]
    for table in summary.tables:
        rows = _cut(table, _MOST_TEXT_ROWS)
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines += ["", table.title]
        lines += [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]
    return "\n".join(lines)


def as_html(summary: Summary) -> str:
    """Inline styles only, as in the verdict card, so that an untrusted notebook keeps them."""
    frame = "margin:6px 0;border:1px solid rgba(128,128,128,0.3);border-radius:8px;font-size:13px"
    head = "padding:7px 14px;font-weight:600;background-color:rgba(128,128,128,0.09)"
    return (
        f'<div class="nbtfdbg-model tex2jax_ignore mathjax_ignore" style="{frame};'
        f'word-wrap:break-word"><div style="{head}">{escape(summary.title)}</div>'
        f"{''.join(map(_table_html, summary.tables))}</div>"
    )


def _table_html(table: Table) -> str:
    style = "padding:5px 14px;border-top:1px solid rgba(128,128,128,0.3)"
    title = escape(table.title)
    if table.has_problem:
        title = f'<b style="color:{FAULT}">{_PROBLEM}{title}</b>'
    if not table.rows:
        return f'<div style="{style}">{title}</div>'
    heads, *rows = _cut(table, _MOST_ROWS)
    body = "".join(_row_html(heads, row, "td") for row in rows)
    state = "open" if table.has_problem or len(rows) <= _MOST_UNFOLDED_ROWS else ""
    return (
        f'<details {state} style="{style}">'
        f'<summary style="display:list-item;cursor:pointer">{title}'
        '</summary><div style="max-height:340px;overflow:auto">'
        '<table style="margin:4px 0;font-size:12px">'
        f"<thead>{_row_html(heads, heads, 'th')}</thead><tbody>{body}</tbody></table>"
        "</div></details>"
    )


def _row_html(heads: list[str], row: list[str], tag: str) -> str:
    cells = []
    for head, text in zip(heads, row):
        style = f"padding:2px 8px;text-align:{'right' if head in _NUMERIC_HEADS else 'left'}"
        if head in _STATISTICS_HEADS:
            style += ";white-space:nowrap"
        if head == "health" and _PROBLEM in text:
            style += f";color:{FAULT};font-weight:600"
        cells.append(f'<{tag} style="{style}">{escape(text)}</{tag}>')
    return f"<tr>{''.join(cells)}</tr>"
