"""What only a browser shows: digits, slices, the focus, a narrow page, and a lost kernel."""

import pytest
from support.jupyterlab import notebook_of
from support.walking import cut_off

TWO_FAULTS = """\
%%tfrun -o rec --fresh --trace norm --dump dump --watch Log|x
import numpy as np, nbtfdbg
from nbtfdbg import tf

x = tf.placeholder(tf.float32, [2, 3], name="x")
with tf.name_scope("a_scope/with_a_long_name"):
    spiky = tf.multiply(x, 1e-6, name="spiky")
logs, roots = tf.log(x), tf.sqrt(x - 0.5)
for _ in range(6):
    logs = logs + spiky
first, second = tf.reduce_sum(logs, name="first"), tf.reduce_sum(roots, name="second")
sess = tf.Session()
for step in range(300):
    sess.run([first, second], {x: np.full((2, 3), {151: 1000, 290: 0}.get(step, 1))})"""
ARRAYS = """\
whole, five = np.array([[123456789, 123456790]] * 2), np.zeros((4, 6, 7, 8, 9))
photos = np.random.default_rng(0).integers(0, 255, (4, 32, 32, 3)).astype("uint8")
%tftensor whole
%tftensor photos
%tftensor five + 1"""
# Gathers what is written on canvases.
SPY = """() => {
    const {prototype} = CanvasRenderingContext2D, {fillText} = prototype
    window.written = new Set()
    prototype.fillText = function (text, ...rest) {
        written.add(text)
        fillText.call(this, text, ...rest)
    }
}"""


def opened(lab, *cells, **options):
    tab = lab.open(notebook_of("%load_ext nbtfdbg", *cells), **options)
    tab.run_all()
    tab.python("pass")
    return tab, tab.page.locator(".nbtfdbg")


def shows(widget, selector, text):
    widget.locator(selector, has_text=text).first.wait_for()


def the_spike_shows_and_leads_to_its_step(tab, debugger):
    shows(debugger, ".nb-trace .nb-toolbar", "jump")
    assert debugger.get_by_label("Metric").input_value() == "norm"
    assert tab.page.locator(".nbtfdbg-trace table").is_visible()
    assert not tab.page.locator(".nbtfdbg-trace img").is_visible()
    canvas = debugger.locator(".nb-trace-row[data-name$='spiky:0'] canvas")
    canvas.click(position={"x": canvas.bounding_box()["width"] * 0.505, "y": 8})
    shows(debugger, ".nb-trace-heading", "Ops of step 151")


def cause_follows_the_card(tab, debugger):
    debugger.get_by_role("button", name="Show it").click()
    debugger.get_by_role("button", name="Finding 1 of 2").click()
    debugger.get_by_role("tab", name="Graph").click()
    debugger.get_by_role("button", name="Cause", exact=True).click()
    tab.settle()
    drawn = debugger.locator("[data-action=select]:is([data-target^=first], [data-target^=second])")
    assert [each.get_attribute("data-target") for each in drawn.all()] == ["second:0"]
    debugger.get_by_role("button", name="Finding 2 of 2").click()
    debugger.get_by_role("tab", name="Graph").click()
    tab.settle()
    assert [each.get_attribute("data-target") for each in drawn.all()] == ["first:0"]


def the_focus_stays(tab, debugger):
    debugger.get_by_role("button", name="Show it").click()
    tab.settle()
    for control, keeps_it in [
        (debugger.locator(".nb-value-inspector .nb-chip").first, False),
        (debugger.locator(".nb-value-links .nb-link").first, False),
        (debugger.get_by_title("the whole path and notes"), True),
        (debugger.get_by_role("button", name="Last step"), False),
    ]:
        control.focus()
        tab.page.keyboard.press("Enter")
        tab.settle()
        assert debugger.evaluate("root => root.contains(document.activeElement)")
        assert not keeps_it or control.evaluate("each => each === document.activeElement")
    tab.page.keyboard.press("[")
    tab.settle()
    assert debugger.get_by_label("Step", exact=True).input_value() == "298"
    tab.page.keyboard.press("Escape")
    tab.python("rec.widget.select(step=3)")  # A redraw does not take the focus back.
    shows(debugger, ".nb-steps-legend", "=")
    tab.settle()
    assert not debugger.evaluate("root => root.contains(document.activeElement)")


def digits_are_whole(tab, whole, photos):
    def written():
        tab.settle()
        return set(tab.page.evaluate("[...written]"))

    whole.locator("canvas[data-mode=digits]").click(position={"x": 60, "y": 30})
    assert {"123456789", "123456790"} <= written()
    whole.get_by_role("button", name="Copy", exact=True).click()
    shows(whole, "code", "whole[0, 0]")

    photos.get_by_role("button", name="Digits").click()
    photos.locator("canvas[data-mode=digits]").click()
    shows(photos, ".nb-value-inspector", "Pixel")
    pixel = [text.split(" = ") for text in photos.locator(".nb-chip").all_inner_texts()]
    expected = tab.python(f"print({', '.join(f'photos{index}' for index, _ in pixel)})").split()
    assert len(pixel) == 3 and [text for _, text in pixel] == expected
    assert set(expected) <= written()


def a_typed_slice_stays(tab, five):
    box = five.get_by_label("Slice")
    five.locator("canvas[data-box]").click(position={"x": 60, "y": 30})
    box.fill("0:4, 2:5, 3, 1:6, :")
    box.press("Enter")
    tab.settle()
    assert box.input_value() == "0:4, 2:5, 3, 1:6, :"
    five.get_by_label("Index along axis 1").fill("2")
    tab.settle()
    five.get_by_label("Index along axis 2").fill("6")
    tab.settle()
    assert box.input_value() == "0:4, 2:5, 6, 1:6, :"
    five.get_by_role("button", name="Copy", exact=True).click()
    shows(five, "code", "array_1[")


def all_fits_in_420_pixels(tab, debugger):
    tab.python("rec.widget.select(step=290, tensor=spiky)")
    debugger.evaluate("root => root.style.width = '420px'")
    for title in "Value", "Graph", "Trace", "Source", "Compare", "Layers":
        debugger.get_by_role("tab", name=title).click()
        tab.settle()
        assert cut_off(debugger) == [], title

    tab.python("from nbtfdbg.__main__ import main; rec.save('a.nbtfdbg')")
    report = tab.python("main(['report', 'a.nbtfdbg'])")
    phone = tab.page.context.browser.new_page(viewport={"width": 360, "height": 700})
    phone.set_content(tab.python(f"print(open({report!r}).read())"))
    assert phone.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.newest
def test_everyday_jobs(lab):
    tab, widgets = opened(lab, TWO_FAULTS, ARRAYS)
    debugger, whole, photos, five = map(widgets.nth, range(4))
    tab.page.evaluate(SPY)
    the_spike_shows_and_leads_to_its_step(tab, debugger)
    cause_follows_the_card(tab, debugger)
    the_focus_stays(tab, debugger)
    digits_are_whole(tab, whole, photos)
    a_typed_slice_stays(tab, five)
    all_fits_in_420_pixels(tab, debugger)
    assert tab.errors == []

    tab.shut_down()
    debugger.get_by_role("button", name="Previous step").click()
    debugger.get_by_role("tab", name="Value").click()
    shows(debugger, ".nb-lost", "Disconnected")


def test_widgets_outlive_their_kernel_as_stills(lab):
    program = TWO_FAULTS.replace("range(300)", "(289, 290)")
    tab, widgets = opened(lab, program, "nbtfdbg.widgets.CompareView(rec)")
    shows(widgets.nth(1), ".nb-compare-summary", "tensors differ")
    still = tab.page.locator(".nbtfdbg-static", has_text="tensors differ")
    assert not still.is_visible()
    tab.restart_kernel()
    for widget in widgets.all():
        shows(widget, ".nb-lost", "Run the cell again")
    assert still.is_visible() and tab.page.locator(".nbtfdbg-evidence").is_visible()
    opening = "import nbtfdbg; source = nbtfdbg.open('dump', dump=-1).findings[0].source"
    assert "tf.log(x)" in tab.python(f"{opening}; print(source.text)")

    tab.reopen_on_a_new_kernel()
    still.wait_for()
    assert "not found" not in tab.page.locator("body").inner_text()
