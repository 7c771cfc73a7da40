import json
import re
from pathlib import Path

from support.front_ends import installed
from support.jupyterlab import notebook_of

MARKUP = """<script>alert(1)</script>"'</svg><img src=x onerror="alert(2)"> $a$"""
FAULTY = f"""%%tfrun -o rec --fresh
import numpy as np
from nbtfdbg import tf
x = tf.placeholder(tf.float32, [4, 3], name="x")
shifted = tf.subtract(x, 1.0, name="shifted")
loss = tf.reduce_sum(tf.log(shifted), name="loss")  # {MARKUP}
words = tf.identity(tf.constant([{MARKUP!r}, "b"]), name="words")
sess = tf.Session()
for value in (4, 3, 2, 1):
    batch = np.full((4, 3), 5.0)
    batch[2, 1] = value
    sess.run([loss, words], {{x: batch}})
"""
HEALTHY = "%%tfrun -o fine\nsess.run(loss, {x: np.full((4, 3), 2.0)});"
SILENT = """%%tfrun -o rec --fresh
import numpy as np
from nbtfdbg import tf
rng = np.random.default_rng(0)
x, y = tf.placeholder(tf.float32, [32, 8], name="x"), tf.placeholder(tf.float32, [32, 1])
w, v = (tf.Variable(rng.normal(0, 0.3, shape).astype("f")) for shape in [(8, 16), (16, 1)])
mean = tf.reduce_mean(x, 0)
hidden = tf.nn.relu(tf.subtract((x - mean) @ w, 9.0, name="lowered"), name="hidden")
loss = tf.reduce_mean(tf.square(hidden @ v - y), name="loss")
train = tf.train.AdamOptimizer(0.03).minimize(loss)
moving = tf.Variable(tf.zeros(8), trainable=False, name="moving")
tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, tf.assign(moving, mean, name="keep_up"))
sess = tf.Session()
sess.run(tf.global_variables_initializer())
for batch in rng.normal(size=(24, 32, 8)):
    sess.run([loss, train], {x: batch, y: batch[:, :1]})
"""
# The functions that build ops refuse such names, but a file may have them.
NAMED = f"""%%tfrun -o rec --fresh --dump dump
from nbtfdbg import tf
m = {MARKUP!r}
with tf.Graph().as_default() as plain:
    logs = tf.log(tf.abs(tf.placeholder(tf.float32, [2], name="x")))
    tf.reduce_sum(logs, name="loss"), tf.identity(tf.constant([m, "b"]), name="words")
graph_def = plain.as_graph_def()
for node in graph_def.node:
    node.name, node.input[:] = m + node.name, [m + name for name in node.input]
tf.import_graph_def(graph_def, name="")
sess = tf.Session()
for value in (2, 1, 0):
    sess.run([m + "loss:0", m + "words:0"], {{m + "x:0": [1, value]}})
"""
PARSED = """([text, type]) => {
    const page = new DOMParser().parseFromString(text, type)
    const active = page.querySelectorAll("script, [onerror], parsererror")
    return [page.documentElement.textContent, active.length]
}"""
STYLES = "card => [card, ...card.querySelectorAll('*')].map(each => each.style.cssText)"
BRIGHTNESS = "card => Number(getComputedStyle(card).color.match(/\\d+/)[0])"
RED_OF_A_PIXEL = "c => c.getContext('2d').getImageData(c.width / 4, c.height / 4, 1, 1).data[0]"


def opened(lab, *cells, **options):
    tab = lab.open(notebook_of("%load_ext nbtfdbg", *cells), **options)
    tab.run_all()
    return tab, tab.page.locator(".nbtfdbg")


def shows(widget, selector, text):
    widget.locator(selector, has_text=text).first.wait_for()


def selected(tab, widget, **fields):
    tab.settle()  # The selection went to the kernel before the requests that are now answered.
    place = json.loads(tab.python(f"print(__import__('json').dumps({widget}.selection._asdict()))"))
    assert {name: place[name] for name in fields} == fields


def click_cell(widget, row, column):
    canvas = widget.locator(".nb-value > .nb-stage canvas[data-box]")
    box = json.loads(canvas.get_attribute("data-box"))
    top, bottom, left, right = map(int, canvas.get_attribute("data-window").split(","))
    x = box["left"] + box["width"] * (column + 0.5 - left) / (right - left)
    canvas.click(position={"x": x, "y": box["top"] + box["height"] * (row + 0.5 - top) / bottom})


def test_from_the_verdict_to_the_cell_its_input_the_step_before_and_the_source(lab, front_end):
    tab, widgets = opened(lab, FAULTY, HEALTHY, front_end=front_end)
    debugger, other, press = widgets.nth(0), widgets.nth(1), tab.page.keyboard.press
    shows(debugger, ".nb-card", "FAILED")
    shows(other, ".nb-card", "HEALTHY")
    statics = tab.page.locator(".nbtfdbg-static")
    tab.page.wait_for_selector(".nbtfdbg-evidence", state="attached")
    assert [each.is_visible() for each in statics.all()] == [False, False]
    assert "object at 0x" not in json.dumps(tab.contents().cells)

    debugger.locator(".nb-tensor[data-name='x:0']").click()
    shows(debugger, ".nb-value-title", "x:0")
    debugger.locator(".nb-card-origin").click()
    shows(debugger, ".nb-value-element", "[2,1] = -Inf")
    debugger.locator(".nb-value-inspector button", has_text="shifted:0[2,1]").click()
    shows(debugger, ".nb-value-element", "[2,1] = 0.0")
    press("[")
    shows(debugger, ".nb-value-element", "[2,1] = 1.0")
    selected(tab, "rec.widget", step=2, tensor="shifted:0", index=[2, 1])
    press("b")
    shows(debugger, ".nb-value-element", "[2,1] = 0.0")
    press("f")
    click_cell(debugger, 3, 0)
    shows(debugger, ".nb-value-element", "[3,0] = 4.0")

    debugger.get_by_role("tab", name="Graph").click()
    debugger.locator(".nb-graph [data-target='shifted:0'][aria-current=true]").wait_for()
    debugger.get_by_role("tab", name="Source").click()
    shows(debugger, ".nb-source-here", "shifted = tf.subtract")
    debugger.locator(".nb-source-line", has_text=MARKUP).click()
    debugger.locator(".nb-source-ops button", has_text="loss:0").click()
    shows(debugger, ".nb-source-here", "loss = tf.reduce_sum")

    debugger.get_by_role("tab", name="Trace").click()
    shows(debugger, ".nb-trace-heading", "Ops of step 2")
    debugger.locator(".nb-trace-row[data-name='Log:0'] canvas").click(position={"x": 2, "y": 5})
    selected(tab, "rec.widget", step=0, tensor="Log:0")
    debugger.get_by_label("Metric").select_option("time")
    shows(debugger, ".nb-trace .nb-toolbar [title^=By]", re.compile("[nµm]s"))

    tab.python("rec.widget.select(step=-1, tensor=words, index=[0])")
    debugger.focus()
    press("1")
    shows(debugger, ".nb-value-element", "<script>alert(1)</script>")
    shows(debugger, ".nb-card-line", MARKUP)
    assert debugger.locator("script, img").count() == 0
    press("/")
    tab.page.keyboard.type("bad")
    shows(debugger, ".nb-tensors-status", "2 of")
    debugger.get_by_label("Slice").fill("1, 2")
    press("Enter")
    shows(debugger, ".nb-problem", "rank is 1")
    press("Escape")
    tab.page.keyboard.type("dd")  # which in the notebook deletes a cell
    assert len(tab.contents().cells) == 3
    selected(tab, "fine.widget", step=0, tensor="Log:0", index=None)

    canvas = debugger.locator(".nb-steps canvas")
    assert canvas.evaluate(RED_OF_A_PIXEL) > 200
    tab.set_theme("dark")
    tab.page.wait_for_function(f"c => ({RED_OF_A_PIXEL})(c) < 100", arg=canvas.element_handle())
    tab.set_theme("light")

    tab.python("import gc, weakref; old = weakref.ref(rec)")
    tab.run_all()
    shows(debugger, ".nb-value-element", "[2,1] = -Inf")
    shows(other, ".nb-card", "HEALTHY")
    assert widgets.count() == 2 and tab.python("gc.collect(); print(old())") == "None"
    assert tab.errors == []

    tab.python("rec.widget.close()")
    statics.first.wait_for()
    assert widgets.count() == 1 and not statics.nth(1).is_visible()
    # ipywidgets 7 throws as it removes the view of any widget that is closed.
    assert [error for error in tab.errors if "jupyter-js-widgets" not in error] == []


def test_silent_faults_lead_to_their_evidence(lab):
    tab, debugger = opened(lab, SILENT)
    shows(debugger, ".nb-card", "SILENT FAULT")
    shows(debugger, ".nb-value .nb-empty", "keep_up did not run in this step")
    debugger.get_by_role("button", name="Finding 1 of 2").click()
    shows(debugger, ".nb-card-message", "16 of the 16 units of hidden are dead")
    shows(debugger, ".nb-value-uniform", "Every element is 0")
    click_cell(debugger, 3, 2)
    shows(debugger, ".nb-value-term", re.compile(r"lowered:0\[3,2\]= -\d"))

    debugger.get_by_role("tab", name="Graph").click()
    cause = debugger.locator("[data-target='hidden:0']", has_text="cause")
    assert "✕" not in cause.text_content()  # which stands for NaN, Inf or an error
    debugger.locator(".nb-card-line").click()
    shows(debugger, ".nb-source-here", "tf.nn.relu")
    assert tab.errors == []


def test_names_from_a_file_stay_text_in_every_panel_export_and_fallback(lab):
    tab, widgets = opened(lab, NAMED, "%tfdump dump", "%tfgraph graph_def")
    tab.page.on("dialog", lambda dialog: (tab.errors.append(dialog.message), dialog.dismiss()))
    name, tail = f"{MARKUP}Log:0", MARKUP.rpartition("/")[2]  # Trace splits a name into scopes.

    def stays_text(document, kind):
        text, active = tab.page.evaluate(PARSED, [document, kind])
        assert MARKUP in text and active == 0

    for debugger in widgets.nth(0), widgets.nth(1):
        for part in ".nb-card-origin", ".nb-steps-legend", ".nb-tensor", ".nb-value-title":
            shows(debugger, part, name)
        shows(debugger, ".nb-value-term", f"{MARKUP}Abs:0[1]")
        tabs = {"Trace": ".nb-trace-row", "Source": ".nb-source", "Compare": ".nb-compare-row"}
        for title, part in {**tabs, "Graph": ".nb-graph-facts"}.items():
            debugger.get_by_role("tab", name=title).click()
            shows(debugger, part, f"{tail}Log")
    for widget in widgets.nth(0), widgets.nth(2):
        widget.get_by_label("Find an op").fill("</script> words")
        widget.locator(".nb-graph-matches [role=option]", has_text=MARKUP).click()
        shows(widget, ".nb-graph-facts", f"{MARKUP}words")
        with tab.page.expect_download() as download:
            widget.get_by_role("button", name="SVG", exact=True).click()
        stays_text(Path(download.value.path()).read_text("utf-8"), "image/svg+xml")

    statics = tab.page.locator(".nbtfdbg-static")
    assert [name in text for text in statics.all_text_contents()[:2]] == [True, True]
    widths = statics.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)")
    assert len(widths) >= 3 and all(widths)
    tab.python("from nbtfdbg.__main__ import main; rec.save('a.nbtfdbg')")
    report = tab.python("main(['report', 'a.nbtfdbg'])")
    stays_text(tab.python(f"print(open({report!r}).read())"), "text/html")
    assert tab.page.locator(f"{tab.outputs} :is(script, [onerror])").count() == 0
    assert tab.errors == []


def test_a_saved_notebook_keeps_its_evidence_on_a_new_kernel(lab, front_end):
    tab, widgets = opened(lab, FAULTY, front_end=front_end)
    shows(widgets, ".nb-card", "FAILED")
    tab.page.wait_for_selector(".nbtfdbg-evidence", state="attached")
    styles = tab.page.locator(".nbtfdbg-card").evaluate(STYLES)

    saved = tab.contents()
    for cell in saved.cells:
        cell.metadata.pop("trusted", None)
    untrusted = lab.open(saved, front_end=front_end)
    untrusted.set_theme("dark")
    static = untrusted.page.locator(".nbtfdbg-static")
    card, text = static.locator(".nbtfdbg-card"), static.inner_text()
    assert static.is_visible() and static.locator("style").count() == 0  # It has been sanitized.
    assert "FAILED at step 3 of 4" in text and MARKUP in text and "The worst tensors" in text
    assert card.evaluate(STYLES) == styles and card.evaluate(BRIGHTNESS) > 200
    assert all(static.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)"))
    untrusted.set_theme("light")
    assert tab.errors == untrusted.errors == []

    tab.reopen_on_a_new_kernel()
    tab.page.wait_for_selector(".nbtfdbg-static:has(style) .nbtfdbg-evidence")  # which is trusted
    assert not re.search("not (be )?found", tab.page.locator("body").inner_text())
    tab.run_all()
    shows(widgets, ".nb-value-element", "[2,1] = -Inf")
    # JupyterLab logs this of every widget in a saved notebook.
    assert [error for error in tab.errors if "widget model not found" not in error] == []


def test_panels_of_their_own(lab):
    linked = (
        "import ipywidgets, nbtfdbg\n"
        "names = 'VerdictCard StepTimeline TensorList TensorViewer TraceHeatmap SourceView'\n"
        "first, *rest = panels = [getattr(nbtfdbg.widgets, name)(rec) for name in names.split()]\n"
        "links = [ipywidgets.link((first, 'selection'), (each, 'selection')) for each in rest]\n"
        "ipywidgets.VBox(panels)"
    )
    large = "big = np.ones((2000, 2000), 'f'); big[1234, 567] = np.nan\n%tftensor -o viewer big"
    tab, widgets = opened(lab, FAULTY, linked, large, front_end=installed()[-1])
    shows(widgets.first, ".nb-value-element", "[2,1] = -Inf")
    box, viewer = tab.page.locator(".widget-vbox"), widgets.nth(7)
    box.locator(".nb-tensor[data-name='shifted:0']").click()
    shows(box, ".nb-value-title", "shifted:0")
    shows(box, ".nb-source-here", "tf.subtract")
    shows(box, ".nb-trace-row[aria-current=true]", "shifted:0")

    viewer.locator("canvas[data-markers='1']").wait_for()
    click_cell(viewer, 1234, 567)
    shows(viewer, ".nb-value-element", "[1234,567] = NaN")
    viewer.get_by_role("button", name="Digits").click()
    viewer.locator("canvas[data-mode=digits]").wait_for()
    assert tab.errors == []
