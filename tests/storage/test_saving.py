import dataclasses
import json
import linecache
import math
import random
import signal
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.saved_example import record_example

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.advice.edits.edit import diff_lines
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.handles import held
from nbtfdbg.storage import container as archive
from nbtfdbg.views import card_html
from nbtfdbg.views.card import card_of

VERSION_1 = Path(__file__).with_name("version_1.nbtfdbg")
SHARED_STEPS = Path(__file__).with_name("shared_steps.nbtfdbg")
pytestmark = pytest.mark.filterwarnings("error:The values of run")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.nbtfdbg"


def reopened(recording, path):
    recording.save(path)
    return nbtfdbg.open(path)


def rewritten(path, change, version=1):
    """A copy of the version 1 file, whose checksums are right for the changed document."""
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(path, "w") as new:
        document = json.loads(old.read("recording.json"))
        change(document)
        new.writestr("nbtfdbg.json", json.dumps({"version": version}))
        new.writestr("arrays.bin", old.read("arrays.bin"))
        new.writestr("recording.json", json.dumps(document))
    return path


def op_in(document, name):
    return next(op for op in document["graphs"][0]["ops"] if op["name"] == name)


def facts(finding):
    fields = {field.name: getattr(finding, field.name) for field in dataclasses.fields(finding)}
    numbers = {name: list(map(str, fields.pop(name))) for name in ("elements", "inputs")}
    # Of an edit, only the lines that change are saved.
    changed = finding.edit and [line for line in diff_lines(finding.edit.diff) if line.sign != " "]
    return fields | numbers | {"run": finding.run.index, "edit": changed}


def test_an_opened_recording_is_the_saved_one_and_calls_nothing(path):
    recording, results, calls = record_example()
    card = card_html.render(card_of(held(recording)))
    recording.save(path)
    del linecache.cache["example.py"]
    once = nbtfdbg.open(path)
    for opened in once, reopened(once, path):
        assert card_html.render(card_of(held(opened))) == card
        assert list(map(facts, opened.findings)) == list(map(facts, recording.findings))
        assert list(map(repr, opened.runs)) == list(map(repr, recording.runs))
        for step, (loss, noise) in enumerate(results):
            run = opened.runs[step + 1]
            assert run.tensor("loss").tobytes() == loss.tobytes()
            assert run.tensor("noise") == noise
        for old, new in zip(recording.runs, opened.runs, strict=True):
            assert [t.rows.tobytes() for t in held(old).tables] == [
                t.rows.tobytes() for t in held(new).tables
            ]
            assert repr(old.feeds) == repr(new.feeds)
            assert str(old.error) == str(new.error)
        assert opened.caveats == recording.caveats
    assert len(calls) == 4
    assert list(path.parent.iterdir()) == [path]


def test_the_file_of_version_1_still_opens():
    # Another processor may round differently. A mark would give way to the module's.
    warnings.filterwarnings("ignore", "The values of run")
    opened = nbtfdbg.open(VERSION_1)
    nan, gather, feed = opened.findings
    assert (nan.kind, nan.op, nan.step, str(nan.source)) == (
        "nonfinite",
        "logs",
        3,
        "example.py:12",
    )
    assert nan.source.text == 'logs = tf.log(x * w, name="logs")'
    assert nan.elements[0] == ("logs:0", (1, 0), -math.inf)
    assert isinstance(gather.run.error, tf.errors.InvalidArgumentError)
    assert isinstance(feed.run.error, ValueError)
    first, third = opened.runs[1], opened.runs[3]
    assert first.stats("loss").mean == pytest.approx(8 + math.log(6), rel=1e-6)
    assert first.tensor("loss") == pytest.approx(8 + math.log(6), rel=1e-6)
    assert third.tensor("scale").tolist() == [2, 4]
    assert third.tensor("loop/mul", iteration=-1) == 24
    assert third.tensor("noise") == np.float32(third.stats("noise").mean)
    assert third.feeds["words:0"].tolist() == [b"high", b"other"]
    assert any(op.forward and op.forward.name == "logs" for op in first.graph.get_operations())
    with zipfile.ZipFile(VERSION_1) as file:
        assert [each["name"] for each in json.loads(file.read("recording.json"))["sources"]] == [
            "example.py"
        ]


def test_a_file_that_states_the_first_trace_for_later_ones_opens_whole(path):
    """Commit 41a99cb wrote it from support/saved_traces.py. It is never made anew."""
    once = nbtfdbg.open(SHARED_STEPS)
    assert 'TOKEN = "not an op"\n' in once.findings[0].source.filename.lines
    for opened in once, reopened(once, path):
        runs, (finding,) = opened.runs, opened.findings
        alike, bump, unlike, session = runs[:4], runs[4:10], runs[10:13], runs[13:]
        for group in alike, bump, unlike, session:
            assert [run.step for run in group] == list(range(len(group)))
        assert [run.graph.get_tensor_by_name("x:0").dims for run in alike] == [
            (3,),
            (3,),
            (2,),
            (3,),
        ]
        assert (finding.run, finding.step, finding.op) == (alike[2], 2, "logs")
        assert finding.run.tensor("logs").tolist() == pytest.approx([math.log(14), -math.inf])
        assert [run.stats("x").size for run in alike] == [3, 3, 2, 3]
        amounts = [run.graph.get_operation_by_name("amount").attrs["value"] for run in bump]
        assert amounts == [1, 2, 4, 1, 8, 1]
        assert unlike[1].stats("sum_of_1").mean == 54 and unlike[2].tensor("total") == 162
        assert session[1].stats("spare").size == 1 and session[1].stats("twice").mean == 6


def test_what_open_would_refuse_does_not_replace_a_file(path):
    logs = tf.log(tf.constant(1.0), "logs")
    with nbtfdbg.record() as recording:
        tf.Session().run(logs)
    tf.negative(logs, "unused").op.inputs = ()
    path.write_bytes(b"earlier")
    with pytest.raises(ValueError, match=r"Cannot save.*unused lacks the inputs"):
        recording.save(path)
    assert path.read_bytes() == b"earlier" and list(path.parent.iterdir()) == [path]


def test_a_collection_may_hold_a_variable_of_another_graph(path):
    with tf.Graph().as_default():
        other = tf.Variable(1.0, name="other")
    tf.add_to_collection(tf.GraphKeys.GLOBAL_VARIABLES, other)
    own = tf.Variable(1.0, name="own")
    with nbtfdbg.record() as recording:
        tf.Session().run(own.initializer)
    graph = reopened(recording, path).runs[0].graph
    assert [op.name for op in graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)] == ["own"]


def test_source_comes_from_the_file_and_not_from_the_path_that_it_names(path, tmp_path):
    other = tmp_path / "other.py"
    other.write_text("private\n" * 30)
    source = {"name": str(other), "label": "In[4]", "lines": []}
    opened = nbtfdbg.open(rewritten(path, lambda document: document.update(sources=[source])))
    assert (str(opened.findings[0].source), opened.findings[0].source.text) == ("In[4]:12", "")


def test_widgets_show_an_opened_recording_with_its_source():
    debugger = nbtfdbg.widgets.SourceView(nbtfdbg.open(VERSION_1))
    assert debugger.selection.tensor == "logs:0"
    assert "tables_initializer" in json.dumps(debugger._first["replies"])


def test_a_replay_that_gives_other_bits_says_so(path):
    opened = nbtfdbg.open(rewritten(path, lambda doc: op_in(doc, "logs").update(type="Log1p")))
    assert not opened.caveats
    with pytest.warns(RuntimeWarning, match=r"run 1 are not the recorded ones.*logs:0"):
        opened.runs[1].tensor("loss")
    assert "run 1 are not the recorded ones" in opened.caveats[0]


@pytest.mark.parametrize("change", [{"type": "FromTheFuture"}, {"outputs": [[2, None]]}])
def test_an_op_that_is_unknown_or_does_not_fit_costs_only_values(path, change):
    opened = nbtfdbg.open(rewritten(path, lambda document: op_in(document, "logs").update(change)))
    assert len(opened.findings) == 3 and opened.runs[2].stats("logs").size == 4
    with pytest.warns(RuntimeWarning, match="replay stopped"), pytest.raises(KeyError):
        opened.runs[1].tensor("loss")
    with pytest.raises(LookupError):
        opened.runs[3].tensor("loss")


def test_a_replay_repeats_no_checkpoint_or_printing(path, tmp_path, capsys):
    w = tf.Variable([1.5], name="w")
    saver, printed = tf.train.Saver(), tf.Print(w, [w], name="printed")
    with nbtfdbg.record() as recording, tf.Session() as sess:
        sess.run(w.initializer)
        prefix = saver.save(sess, str(tmp_path / "model"))
        sess.run(w.assign([7.0]))
        saver.restore(sess, prefix)
        sess.run(printed)
    for file in tmp_path.iterdir():
        file.unlink()
    capsys.readouterr()
    opened = reopened(recording, path)
    for run in opened.runs:
        held(run).trace()
    assert opened.runs[-1].tensor("printed") == [1.5] and not opened.caveats
    assert list(tmp_path.iterdir()) == [path] and capsys.readouterr() == ("", "")


@pytest.mark.parametrize("dtype", ["bfloat16", "bool", "complex64", "float16", "uint64", "string"])
def test_feeds_and_constants_of_each_kind_keep_their_bits(path, dtype):
    numbers = np.random.default_rng(0).integers(0, 9, (3, 700))
    data = numbers.astype(bytes).astype(object) if dtype == "string" else numbers.astype(dtype)
    x = tf.placeholder(dtype, name="x")
    both = [tf.identity(x, "y"), tf.constant(data, name="c")]
    with nbtfdbg.record() as recording, tf.Session() as sess:
        for value in data, data[:0], data[0, 0]:
            sess.run(both, {x: value})
    for old, new in zip(recording.runs, reopened(recording, path).runs, strict=True):
        for name in "yc":
            np.testing.assert_array_equal(new.tensor(name), old.tensor(name), strict=True)


def test_what_runs_share_is_stored_once(path):
    x, data = tf.placeholder(tf.float32), np.arange(2**16, dtype=np.float32)
    total = tf.reduce_sum(x)
    with nbtfdbg.record() as recording, tf.Session() as sess:
        for _ in range(1000):
            sess.run(total, {x: data})
    assert len(reopened(recording, path).runs) == 1000
    assert path.stat().st_size < 1.1 * data.nbytes


def test_runs_that_lost_their_values_keep_their_statistics(path):
    x = tf.placeholder(tf.float32)
    logs = tf.log(x, "logs")
    with nbtfdbg.record(memory_budget=2**15) as recording, tf.Session() as sess:
        for step in range(20):
            sess.run(logs, {x: np.full(2**12, abs(step - 2))})
    opened = reopened(recording, path)
    assert opened.caveats == recording.caveats != []
    assert opened.runs[2].tensor("logs")[0] == -np.inf and opened.runs[3].stats("logs").max == 0
    with pytest.raises(NotKeptError, match="memory budget"):
        opened.runs[3].tensor("logs")


def test_an_empty_recording_and_an_interrupt(path):
    def interrupt():
        raise KeyboardInterrupt

    with nbtfdbg.record() as recording:
        assert not reopened(recording, path).runs
        with pytest.raises(KeyboardInterrupt):
            tf.Session().run(tf.py_func(interrupt, [], tf.float32))
    assert card_of(held(reopened(recording, path))).status.value == "INTERRUPTED"


def test_a_loop_that_no_longer_ends_is_stopped(path):
    step = tf.constant(1, name="step")
    end = tf.while_loop(lambda i: i < 3, lambda i: i + step, [0])
    with nbtfdbg.record() as recording:
        tf.Session().run(end)
    step.op.attrs["value"] = np.array(0, np.int32)
    with pytest.warns(RuntimeWarning, match="more ops than the limit"), pytest.raises(LookupError):
        reopened(recording, path).runs[0].tensor(end.name)


def test_a_dump_is_refused(path, tmp_path):
    with nbtfdbg.DumpingDebugWrapperSession(tf.Session(), str(tmp_path / "dump")) as sess:
        sess.run(tf.log(tf.constant(0.0)))
    with pytest.raises(ValueError, match="from a dump cannot be saved"):
        nbtfdbg.open(tmp_path / "dump").save(path)
    assert not path.exists()


def test_a_kill_during_save_leaves_the_earlier_file(path):
    path.write_bytes(b"earlier")
    program = (
        "import os, sys, nbtfdbg\n"
        "from nbtfdbg.storage.container import ArrayWriter\n"
        "ArrayWriter.finish = lambda self: os.kill(os.getpid(), 9)\n"
        "nbtfdbg.open(sys.argv[1]).save(sys.argv[2])"
    )
    killed = subprocess.run([sys.executable, "-c", program, VERSION_1, path])
    assert killed.returncode == -signal.SIGKILL and path.read_bytes() == b"earlier"


def test_a_file_that_could_not_be_opened_is_not_written(path, monkeypatch):
    opened = nbtfdbg.open(VERSION_1)
    with pytest.raises(ValueError, match="it is a folder"):
        opened.save(path.parent)
    monkeypatch.setattr(archive, "MOST_DOCUMENT_BYTES", 100)
    with pytest.raises(ValueError, match=r"Cannot save.*the limit is 100"):
        opened.save(path)
    assert not list(path.parent.iterdir())
    with pytest.raises(ValueError, match=r"Cannot open.*the limit is 100"):
        nbtfdbg.open(VERSION_1)


def test_a_newer_version_is_refused(path):
    with pytest.raises(ValueError, match=r"version 2 of the format.*newer nbtfdbg"):
        nbtfdbg.open(rewritten(path, dict.clear, version=2))


def test_damage_is_refused_or_harmless(path):
    whole, generator = VERSION_1.read_bytes(), random.Random(0)
    for length in range(64, len(whole), 997):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged or cut short"):
            nbtfdbg.open(path)
    expected = list(map(facts, nbtfdbg.open(VERSION_1).findings))
    for place in [*generator.sample(range(len(whole)), 40), *range(-200, 0)]:
        changed = bytearray(whole)
        changed[place] ^= 1 << generator.randrange(8)
        path.write_bytes(changed)
        try:
            assert list(map(facts, nbtfdbg.open(path).findings)) == expected
        except ValueError as error:
            assert str(error).startswith(f"Cannot open {path}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d["arrays"]["forms"][0].update(shape=[2**40], repeated=True), "the limit is"),
        (lambda d: d["arrays"]["forms"][0].update(shape=[2**40]), "damaged"),
        (lambda d: d["arrays"].update(offset=[2**40] * len(d["arrays"]["form"])), "damaged"),
        (lambda d: d["runs"]["tables"].append(0), "damaged"),
        (lambda d: op_in(d, "logs").update(forward="logs"), "damaged"),
        (lambda d: d["statistics"]["lists"][0][0][1].append([]), "damaged"),
        (lambda d: d["series"][0].update(function=[]), "damaged"),
        (lambda d: d["replay"]["spans"][0].update(random_counters=1.5), "damaged"),
        (lambda d: d["verdict"]["findings"][0].update(forward_op=True), "damaged"),
        (lambda d: d.pop("verdict"), "damaged"),
    ],
)
def test_a_document_that_does_not_add_up_is_refused(path, change, message):
    with pytest.raises(ValueError, match=message):
        nbtfdbg.open(rewritten(path, change))
