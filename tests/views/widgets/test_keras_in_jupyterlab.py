"""The debugger in a browser, on the recording of the Keras example."""

import importlib.util
import re
from pathlib import Path

import nbformat
import pytest
from support.jupyterlab import notebook_of

EXAMPLE = Path(__file__).parents[3] / "notebooks/05_keras.ipynb"


@pytest.mark.sweep
@pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed"
)
@pytest.mark.keras3  # the example uses `keras.ops`
def test_from_the_verdict_to_the_cell_its_input_the_step_before_the_graph_and_the_line(lab):
    cells = nbformat.read(EXAMPLE, as_version=4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    tab = lab.open(notebook_of(*sources[:3]), height=1900)
    tab.run_all()
    debugger = tab.page.locator(".nbtfdbg").first
    element = debugger.locator(".nb-value-element")

    def click(target):
        target.click()
        tab.settle()

    element.wait_for()
    tab.settle()
    step, row = map(int, tab.python("f = rec.findings[0]; print(f.step, f.rows[0])").split())
    heading = debugger.locator(".nb-card-heading").inner_text()
    assert f"epoch {step // 14}, batch {step % 14}, in layer log_score" in heading
    assert element.inner_text() == f"[{row},0] = NaN"

    click(debugger.locator(".nb-value-term button"))
    # Each Keras has its own names for the ops of a layer.
    score = tab.python("print(rec.widget.selection.tensor)")
    assert re.fullmatch(r"progression(_1)?/score(_1)?/(Bias)?Add:0", score)
    negative = element.inner_text()
    assert negative.replace("\N{MINUS SIGN}", "-").startswith(f"[{row},0] = -")

    click(debugger.get_by_role("button", name="Previous step"))
    assert tab.python("print(rec.widget.selection.step)") == str(step - 1)
    assert element.inner_text() != negative

    click(debugger.get_by_role("tab", name="Graph"))
    click(debugger.locator("[data-action=select][data-target*=log_score][data-target$='/Log:0']"))
    click(debugger.get_by_role("tab", name="Source"))
    assert 'name="log_score"' in debugger.locator(".nb-source-here").inner_text()
    assert tab.errors == []
