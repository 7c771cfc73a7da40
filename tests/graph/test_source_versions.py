"""A line's text is that of the code which ran."""

import importlib
import sys

import pytest

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.graph.source import SourceLine, users_files, users_frames


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes a module whose loss is an expression."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    text = "from nbtfdbg import tf\ndef loss(x):\n    return {}\ndef other(x):\n    return -x\n"
    yield lambda expression: (tmp_path / "edited.py").write_text(text.format(expression))
    del sys.modules["edited"]


def loaded():
    return importlib.reload(importlib.import_module("edited"))


def test_each_recording_keeps_its_text_through_reloads_and_saving(edit, tmp_path):
    expressions, x = ["tf.log(x)", "tf.rsqrt(x) + 1"], tf.placeholder(tf.float32)
    recordings, losses = [], []
    for expression in expressions:
        edit(expression)
        losses.append(loaded().loss(x))
        with nbtfdbg.record() as recording:
            tf.Session().run(losses[-1], {x: -1.0})
        recordings.append(recording)
    edit("x")
    loaded()
    expected = [f"return {expression}" for expression in expressions]
    assert [each.findings[0].source.text for each in recordings] == expected
    recordings[0].save(tmp_path / "both")
    graph = nbtfdbg.open(tmp_path / "both").runs[0].graph
    assert [graph.get_operation_by_name(t.op.name).source.text for t in losses] == expected


def test_an_edit_that_was_not_loaded_does_not_show(edit):
    edit("tf.log(x)")
    module, x = loaded(), tf.constant(1.0)
    module.other(x)
    edit("tf.exp(x) + 1")
    assert module.loss(x).op.source.text == "return tf.log(x)"


def test_frames_without_code_can_be_tied_to_an_earlier_text(edit):
    edit("tf.log(x)")
    name, files = loaded().__file__, users_files()
    edit("tf.exp(x) + 1")
    loaded()
    early, late = (users_frames([SourceLine(file, 3, "loss")])[0] for file in (files[name], name))
    assert (early.text, late.text) == ("return tf.log(x)", "return tf.exp(x) + 1")
