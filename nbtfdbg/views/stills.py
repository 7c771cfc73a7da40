"""A widget's static form, which a notebook shows when the widget is not there.

The two are separate outputs, the still first, because a front end that has lost the widget does
not fall back on the rest of the same one.
"""

from __future__ import annotations

import uuid
from html import escape
from typing import Any, NamedTuple

from nbtfdbg.views.plots import FAULT

# On a new kernel, Jupyter would say where the widget was that its model is not found.
_JUPYTERS_OUTPUT = ":is(.jp-OutputArea-child, .output_area)"
_HIDE_LOST_WIDGET = (
    f"<style>{_JUPYTERS_OUTPUT}:has(.nbtfdbg-static) + "
    f"{_JUPYTERS_OUTPUT}:not(:has(.nbtfdbg)) {{display: none !important}}</style>"
)
_NO_MATHS = "tex2jax_ignore mathjax_ignore"  # or MathJax would typeset the user's dollar signs


class Still(NamedTuple):
    """A terminal gets `text`, and so does a notebook if there is no `html`."""

    text: str
    html: str = ""

    def bundle(self, mark: str) -> dict[str, str]:
        html = before_widget(self.html or f"<pre>{escape(self.text)}</pre>", mark)
        return {"text/plain": self.text, "text/html": html}


def new_mark() -> str:
    """A class by which a widget finds its own static output, however a front end nests them."""
    return f"nbtfdbg-static-{uuid.uuid4().hex}"


def marked(html: str, mark: str) -> str:
    return f'<div class="nbtfdbg-static {mark} {_NO_MATHS}">{html}</div>'


def before_widget(html: str, mark: str) -> str:
    return marked(html + _HIDE_LOST_WIDGET, mark)


def kernel_shell() -> Any:
    """None in a terminal or a script."""
    from IPython.core.getipython import get_ipython  # which a script that only records never needs

    return get_ipython() if hasattr(get_ipython(), "kernel") else None


def section(title: str, content: str) -> str:
    return f'<div style="margin:10px 0 2px;font-weight:600">{escape(title)}</div>{content}'


def tabulated(title: str, table: list[list[str]]) -> Still:
    return Still(f"{title}\n{text_table(table)}", section(title, html_table(table)))


def text_table(table: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*table))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in table
    )


def html_table(table: list[list[str]]) -> str:
    """The first row has the headings, the first column names, and the last column faults."""
    head, *rows = table
    return (
        '<div style="overflow-x:auto"><table style="margin:4px 0;font-size:12px;table-layout:auto">'
        f"<thead>{_html_row(head, 'th')}</thead>"
        f"<tbody>{''.join(_html_row(row, 'td') for row in rows)}</tbody></table></div>"
    )


def _html_row(cells: list[str], tag: str) -> str:
    name, *numbers, fault = map(escape, cells)
    colour = f"color:{FAULT};font-weight:600;white-space:nowrap" if tag == "td" else ""
    styled = [
        ("text-align:left", name),
        *(("white-space:nowrap", number) for number in numbers),
        (colour, fault),
    ]
    row = "".join(f'<{tag} style="padding:2px 8px;{look}">{text}</{tag}>' for look, text in styled)
    return f"<tr>{row}</tr>"
