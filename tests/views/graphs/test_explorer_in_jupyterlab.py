from pathlib import Path

from support.jupyterlab import notebook_of

MARKUP = "</svg><script>\"'"
FAULTY = f"""%%tfrun -o rec
from nbtfdbg import tf
x = deep = tf.placeholder(tf.float32, [2], name="x")
for number in range(16):
    deep = tf.abs(deep, name=f"block/n{{number}}")
odd = x.graph.add_op({MARKUP!r}, "Abs", [deep], [], {{"T": tf.float32}}, [tf.float32])
logs = tf.log(odd.outputs[0])
loss = tf.reduce_sum(logs, name="loss")
for value in (3, 0):
    tf.Session().run(loss, {{x: [1, value]}})
"""


def test_from_the_verdict_through_the_graph_to_the_source_and_to_python(lab):
    tab = lab.open(notebook_of("%load_ext nbtfdbg", FAULTY, "%tfgraph -o alone"), height=1900)
    tab.run_all()
    debugger, alone = (tab.page.locator(".nbtfdbg").nth(n) for n in range(2))

    def part(widget, action, target):
        return widget.locator(f"[data-action={action}][data-target='{target}']")

    def click(element):
        element.click()
        tab.settle()

    def names(widget):
        return tab.python(f"print(*(op.name for op in {widget}.ops))").split()

    alone.wait_for()
    click(debugger.get_by_role("tab", name="Graph"))
    origin = part(debugger, "select", "Log:0")
    assert origin.get_attribute("aria-current") == "true" and "1 -Inf" in origin.text_content()
    assert MARKUP in debugger.locator(".nb-graph text").all_text_contents()

    click(part(debugger, "select", "block/n15:0"))
    assert tab.python("print(rec.widget.selection.tensor)") == "block/n15:0"
    click(part(debugger, "grow_up", "block/n15"))
    assert names("rec.widget")[:3] == ["block/n14", "block/n15", MARKUP]
    click(origin)
    click(debugger.get_by_role("button", name="Previous step"))
    assert "Inf" not in origin.text_content()
    click(debugger.get_by_role("tab", name="Source"))
    assert "logs = tf.log" in debugger.locator(".nb-source-here").inner_text()

    click(part(alone, "toggle", "block/:"))
    assert part(alone, "select", "block/n3:0").count() == 0
    alone.get_by_label("Find an op").fill("n3")
    tab.page.keyboard.press("Enter")
    alone.locator("[data-target='block/n3:0'][aria-current=true]").wait_for()
    tab.settle()
    click(alone.get_by_role("button", name="Path to…"))
    click(part(alone, "select", "block/n5:0"))
    assert names("alone") == ["block/n3", "block/n4", "block/n5"]

    # A box stays where it is on the screen when the layout changes around it.
    held = part(alone, "select", "block/n3:0")
    before = held.bounding_box()
    click(part(alone, "grow_up", "block/n3"))
    assert abs(held.bounding_box()["y"] - before["y"]) < 1 and len(names("alone")) == 4

    tab.python("alone.ops = [odd, logs]")
    part(alone, "select", "Log:0").wait_for()
    with tab.page.expect_download() as download:
        alone.get_by_role("button", name="SVG").click()
    assert "&lt;/svg&gt;&lt;script&gt;" in Path(download.value.path()).read_text("utf-8")
    assert tab.page.locator(f"{tab.outputs} script").count() == 0 and tab.errors == []
