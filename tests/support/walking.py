"""Walks every panel of a debugger in a browser, and checks what it reads against the Python API.

The checks run in the notebook's kernel, which is given the texts that were on the page.
"""

import json
import re

from nbtfdbg.views.widgets.debugger import TABS

# Rounded as it is, a text must be the number that the API gives.
CHECKS = """
import json, math, re
import numpy as np
import nbtfdbg

def reads(text, number):
    text, number = text.strip().replace(",", ""), float(number)
    if not math.isfinite(number):
        return text == ("NaN" if number != number else "+Inf" if number > 0 else "-Inf")
    digits = max(len(re.sub(r"e.*|\\D", "", text).strip("0")), 2)
    return math.isclose(float(text), number, rel_tol=0.51 * 10.0 ** (1 - digits), abs_tol=1e-37)

def check_value(recording, numbers, element, code):
    run, (_, name, index, iteration, _) = recording.widget.run, recording.widget.selection
    array, stats = run.tensor(name, iteration), run.stats(name, iteration)
    for field, text in re.findall(r"(mean|std|zeros) ([-+.,\\w]+)", numbers):
        assert reads(text, getattr(stats, field)), (field, text, stats)
    assert reads(element.rpartition("= ")[2], array[index or ()]), (element, array[index or ()])
    np.testing.assert_array_equal(eval(code), array[index or ()])

def check_range(recording, name, text):
    stats = recording.widget.run.stats(name)
    if bad := re.search(r"([\\d,]+) (NaN or Inf|NaN|[-+]?Inf)", text):
        counts = {"NaN": stats.nan, "-Inf": stats.neg_inf, "+Inf": stats.pos_inf}
        counts |= dict.fromkeys(["Inf", "NaN or Inf"], sum(counts.values()))
        assert reads(bad[1], counts[bad[2]]), (name, text, stats)
    else:
        ends = re.split("…| to ", text)
        assert reads(ends[0], stats.min) and reads(ends[-1], stats.max), (name, text, stats)

def check_heatmap(recording, title):
    name, step, text = re.fullmatch(r"(.*) at step (\\d+): (.*)", title).groups()
    assert recording.widget.selection[:2] == (int(step), name)
    stats = recording.widget.run.stats(name)
    is_bad = stats.nan + stats.pos_inf + stats.neg_inf
    assert text == "NaN or Inf" if is_bad else reads(text, max(-stats.min, stats.max)), stats

def check_comparison(recording, step, rows):
    a = recording.widget.run
    recording.widget.select(step=step)
    b = recording.widget.run
    recording.widget.select(run=a)
    found = {x.tensor + " (updated)" * x.is_update: x for x in nbtfdbg.compare(a, b).tensors}
    for name, absolute, relative in rows:
        assert reads(absolute, found[name].absolute), name
        assert reads(relative, found[name].relative), name

def check_layer(recording, name, step, text):
    history = recording.layers[name]
    stats = history.output[history.steps.index(step)]
    is_bad = stats.nan + stats.pos_inf + stats.neg_inf
    assert text == "NaN/Inf" if is_bad else reads(text, math.hypot(stats.mean, stats.std)), stats
"""
_TEXTS = "all => all.map(each => [...each.children].map(part => part.textContent))"
_RANGES = """all => all.map(row => [row.dataset.name,
    row.querySelector(".nb-tensor-moments + span").textContent])"""
_MARKS = """all => all.map(box => [box.dataset.target,
    box.querySelector("text[text-anchor=end]")?.textContent ?? ""])"""
_CUT_OFF = """root => {
    const edge = root.getBoundingClientRect().right + 0.5
    const parts = root.querySelectorAll("button, select, input, .nb-value-title > *, .nb-card *")
    const shown = [...parts].filter(each => each.offsetParent)
    const beyond = shown.filter(each => each.getBoundingClientRect().right > edge)
    const titles = [...root.querySelectorAll(".nb-value-title .nb-name")]
    const cut = titles.filter(each => each.scrollWidth > each.clientWidth && each.clientWidth < 300)
    return [...beyond, ...cut].map(each => each.outerHTML.slice(0, 150))
}"""


def cut_off(widget):
    """The controls and names that have no room."""
    return widget.evaluate(_CUT_OFF)


class Walk:
    """`name` is the recording's variable, and `widget` its debugger on the page."""

    def __init__(self, tab, widget, name):
        self._tab, self._widget, self._name = tab, widget, name

    def everything(self):
        self._tab.settle()
        self._card()
        for title in sorted((tab.title for tab in TABS), key=lambda title: title == "Trace"):
            self._click(self._widget.get_by_role("tab", name=title))
            getattr(self, f"_{title.lower()}")()
            assert self._all(".nb-problem:visible") == [] == cut_off(self._widget), title

    def _click(self, target, **options):
        target.click(**options)
        self._tab.settle()

    def _all(self, selector):
        return self._widget.locator(selector).all_inner_texts()

    def _python(self, expression):
        return json.loads(self._tab.python(f"print(json.dumps({expression}))"))

    def _check(self, function, *given):
        call = f"check_{function}({self._name}, *{given!r})"
        assert self._tab.python(f"{call}; print('agreed')") == "agreed", call

    def _card(self):
        status, message, step = self._python(
            f"[{self._name}.status, (f := {self._name}.findings[0]).message, f.step]"
        )
        ((heading,), (told,)) = self._all(".nb-card-heading"), self._all(".nb-card-message")
        assert status in heading and f"step {step} of" in heading
        assert told == message.replace("`", "")
        self._click(self._widget.locator(".nb-card-origin"))

    def _value(self):
        (numbers,), (element,) = self._all(".nb-value-numbers"), self._all(".nb-value-element")
        self._click(self._widget.get_by_role("button", name="Copy", exact=True))
        self._check("value", numbers, element, *self._all(".nb-value-inspector code"))
        self._ranges(self._widget.locator(".nb-tensor").evaluate_all(_RANGES))

    def _ranges(self, found):
        shown = [(name, text) for name, text in found if re.search(r"\d", text)]
        assert len(shown) > 1
        for name, text in shown:
            self._check("range", name, text)

    def _graph(self):
        self._click(self._widget.get_by_role("button", name="Cause", exact=True))
        marks = self._widget.locator("[data-action=select]").evaluate_all(_MARKS)
        assert "no value" not in [text for _, text in marks]
        self._ranges([pair for pair in marks if ":" in pair[0]])

    def _source(self):
        line = self._python(f"{self._name}.findings[0].source.text")
        assert line in self._all(".nb-source-here")[0]

    def _compare(self):
        for menu in self._widget.get_by_label("List", exact=True).all():
            menu.select_option("Tensors")
        step = int(self._widget.get_by_label("Step to compare with").input_value())
        rows = self._widget.locator(".nb-compare-row[role]").evaluate_all(_TEXTS)
        assert rows
        self._check("comparison", step, rows)

    def _layers(self):
        rows = self._widget.locator(".nb-layers-row:not([aria-expanded])")
        if not (names := self._python(f"list({self._name}.layers)")):
            assert "A dump lacks" in self._all(".nb-layers .nb-empty")[0] and not rows.count()
            return
        now = self._widget.locator(".nb-layers-now").text_content()
        shown = rows.evaluate_all(_TEXTS)
        labels = rows.locator(".nb-mono").all_inner_texts()
        assert labels and set(labels) <= set(names)
        for label, (_, output, *_) in zip(labels, shown):
            self._check("layer", label, int(now.split()[-1]), output.rstrip("✕▲▼"))

    def _trace(self):
        canvas = self._widget.locator(".nb-trace-row[aria-current=true] canvas")
        for share in 0.999, 0.001:
            width = canvas.bounding_box()["width"]
            canvas.hover(position={"x": 1 + share * (width - 2), "y": 8})
            title = canvas.get_attribute("title")
            self._click(canvas, position={"x": 1 + share * (width - 2), "y": 8})
            self._check("heatmap", title)
