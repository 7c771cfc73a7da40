"""Times the debugger in a real JupyterLab, from an action to the frame that shows its result.

    python benchmarks/widgets.py

It needs the `dev` extra, and Chromium on PATH. Kernels are compiled before anything is timed.
"""

import shutil
import statistics
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from support.jupyterlab import jupyterlab, notebook_of  # noqa: E402

SETUP = f"""%load_ext nbtfdbg
import sys, time
import numpy as np
from nbtfdbg import tf
sys.path.append({str(HERE)!r})
from workloads import transformer
large = np.random.default_rng(0).standard_normal((4096, 4096), np.float32)
large[3000, 1000] = np.nan
"""
TRAIN = """%%tfrun -o rec --fresh
fetches, feed = transformer(tf)
sess = tf.Session()
sess.run(tf.global_variables_initializer())
for _ in range(60):
    sess.run(fetches, feed)
began = time.time()
"""
VIEW = "began = time.time()\n%tftensor large"
LARGE_GRAPH = """layers = [tf.placeholder(tf.float32, [None, 16])]
while tf.get_default_graph().version < 50_000:
    with tf.name_scope("layer"):
        weights = tf.Variable(np.eye(16, dtype="f"))
        layers.append(layers[-1] + tf.tanh(tf.matmul(layers[-1], weights)))
began = time.time()
%tfgraph layers[len(layers) // 2]
"""
# Notes when each widget has painted a tensor. The kernel and the page share the machine's clock.
WATCH = """() => {
    const look = () => {
        for (const canvas of document.querySelectorAll("canvas[data-mode]")) {
            if (!canvas.shownAt) canvas.shownAt = Date.now() / 1000
        }
    }
    const options = {subtree: true, attributeFilter: ["data-mode"]}
    new MutationObserver(look).observe(document.body, options)
}"""
ACT = """async (root, [selector, number]) => {
    const frame = () => new Promise(requestAnimationFrame)
    const began = performance.now()
    root.querySelectorAll(selector)[number].dispatchEvent(new MouseEvent("click", {bubbles: true}))
    do await frame(); while (root.querySelector("[aria-busy=true]"))
    await frame()
    return (performance.now() - began) / 1000
}"""
STEP_BACK = ["[aria-label='Previous step']", 0]


def first_screen(lab, cell):
    """Seconds from `began` to the first paint, on a kernel that has imported no widget library."""
    tab = lab.open(notebook_of(SETUP, cell))
    tab.page.evaluate(WATCH)
    tab.run_all()
    shown = tab.page.locator("canvas[data-mode]").evaluate("canvas => canvas.shownAt")
    tab.settle()
    return tab, shown - float(tab.python("print(began)"))


def large_graph(lab):
    """Seconds to open a neighbourhood, to grow it, and to show the whole graph."""
    tab = lab.open(notebook_of(SETUP, LARGE_GRAPH))
    tab.run_all()
    script = "document.querySelector('.nb-graph-ring') && Date.now() / 1000"
    opening = tab.page.wait_for_function(script).json_value() - float(tab.python("print(began)"))
    explorer = tab.page.locator(".nbtfdbg")
    growing = [explorer.evaluate(ACT, ["[data-action=grow_up]", 0]) for _ in range(6)]
    return opening, growing, explorer.evaluate(ACT, [".nb-graph-modes > :last-child", 0])


def main():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        sys.exit("Chromium is not on PATH.")
    with jupyterlab(chromium) as lab:
        first_screen(lab, TRAIN)
        openings = []
        for _ in range(3):
            lab.close_tabs()
            tab, opening = first_screen(lab, TRAIN)
            openings.append(opening)
        debugger = tab.page.locator(".nbtfdbg")
        tensors = [debugger.evaluate(ACT, [".nb-tensor", row]) for row in range(12)]
        steps = [debugger.evaluate(ACT, STEP_BACK) for _ in range(12)]
        lab.close_tabs()
        _, large = first_screen(lab, VIEW)
        lab.close_tabs()
        nearby, growing, whole = large_graph(lab)
    rows = [
        ("first screen, from the cell's last line", openings, 1.0),
        ("another tensor of the transformer", tensors, 0.3),
        ("the step before", steps, 0.3),
        ("a 4096 x 4096 tensor, from its cell's start", [large], 1.0),
        ("a neighbourhood among 50,000 ops", [nearby], 1.0),
        ("growing that neighbourhood", growing, 1.0),
        ("all 50,000 ops, folded", [whole], 2.0),
    ]
    print(f"{'seconds':<46}{'median':>8}{'worst':>8}{'limit':>8}")
    for name, times, limit in rows:
        print(f"{name:<46}{statistics.median(times):8.2f}{max(times):8.2f}{limit:8.2f}")
    misses = [name for name, times, limit in rows if statistics.median(times) > limit]
    sys.exit("\n".join(f"too slow: {name}" for name in misses) or 0)


if __name__ == "__main__":
    main()
