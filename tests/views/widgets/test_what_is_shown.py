"""What the kernel tells the panels is what the Python API gives, and loses nothing that matters."""

import io
import sys
import types

import numpy as np
import pytest
from support.widgets import ask

import nbtfdbg
from nbtfdbg import figures, tf, widgets
from nbtfdbg.magics.dumps import dumping_to
from nbtfdbg.runs.handles import held
from nbtfdbg.views.graphs.marks import _range_text
from nbtfdbg.views.graphs.scene import MARK_COLUMNS
from nbtfdbg.views.queries.timelines import METRICS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def names(monkeypatch):
    """The user's variables."""
    monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
    return vars(sys.modules["__main__"])


def recorded(fetches, x, batches):
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    with nbtfdbg.record() as recording:
        for batch in batches:
            session.run(fetches, {x: batch})
    return recording


def row_of(grid, name, field="numbers"):
    return grid[field].reshape(len(grid["names"]), -1)[grid["names"].index(name)]


def texts_in(element):
    if isinstance(element, str):
        return [element]
    return [text for child in element[2:] for text in texts_in(child)]


def test_copied_code_gives_the_value_on_the_screen(names):
    x, w = tf.placeholder(tf.float32, [2, 2, 2], name="x"), tf.Variable(1.0, name="w")
    fetches = [tf.log(x, name="log"), w.assign_add(1.0).op]
    broken, fixed = (recorded(fetches, x, [np.full((2, 2, 2), n)]) for n in (-1, 2))
    names.update(rec=broken, fixed=fixed, _=fixed)

    def copied(viewer, **params):
        answer = ask(viewer, "value.code", **params)
        return answer["code"], answer["stored"], np.ravel(eval(answer["code"], names)).tolist()

    viewer, two = widgets.TensorViewer(fixed, tensor="x", index=(1, 0, 1)), [2.0]
    assert copied(viewer) == ('fixed.runs[0].tensor("x:0")[1, 0, 1]', False, two)
    names["fixed"] = broken
    assert copied(viewer) == ('recording_1.runs[0].tensor("x:0")[1, 0, 1]', "recording_1", two)
    viewer.select(tensor="x")
    assert copied(viewer, slice="1, 0, :")[1:] == (False, two * 2)
    viewer.select(tensor=next(op for op in x.graph.get_operations() if "AssignAdd" in op.type))
    assert copied(viewer) == ("array_1", "array_1", two)

    names["weights"] = np.arange(6).reshape(2, 3)
    viewer = widgets.TensorViewer(names["weights"], index=(1, 2))
    assert copied(viewer) == ("weights[1, 2]", False, [5])
    names["weights"] += 1
    assert copied(viewer) == ("array_2[1, 2]", "array_2", [5])


def test_healthy_steps_have_only_finite_numbers_and_an_empty_tensor_has_none(tmp_path):
    x = tf.placeholder(tf.float64, [None], name="x")
    fetches = [tf.identity(x[:0], name="none"), tf.multiply(x, 1e100, name="huge")]
    with dumping_to(str(tmp_path), None, None):
        live = recorded(fetches, x, [[1, 3]] * 3)
    for recording in live, nbtfdbg.open(tmp_path):
        for metric in METRICS[:-2]:
            grid = ask(widgets.TraceHeatmap(recording), "trace.heatmap", metric=metric)
            assert np.isfinite(grid["numbers"][grid["is_known"] > 0]).all(), metric
        grid = ask(widgets.TraceHeatmap(recording), "trace.heatmap")
        assert not row_of(grid, "none:0", "is_known").any()
        assert row_of(grid, "huge:0").tolist() == [3 * 1e100] * 3
        figures.heatmap(recording)


@pytest.mark.parametrize("spike", [1, 151, 152, 299])
def test_a_spike_in_one_of_many_steps_is_in_the_heatmap_and_marked(spike):
    x = tf.placeholder(tf.float32, [2], name="x")
    fetches = [tf.multiply(x, 1e-9, name="small"), tf.add(-x, 1e9, name="large")]
    recording = recorded(fetches, x, [[1, 1000 if n == spike else 1] for n in range(300)])
    grid = ask(widgets.TraceHeatmap(recording), "trace.heatmap")
    column = row_of(grid, "small:0").argmax()
    assert row_of(grid, "small:0")[column] == recording.runs[spike].stats("small").max
    assert row_of(grid, "small:0", "at")[column] == spike
    assert np.flatnonzero(row_of(grid, "small:0", "is_jump")).tolist() == [column]
    assert not row_of(grid, "large:0", "is_jump").any()


def test_tensorflow_replays_the_step_of_a_spike(real_tf):
    with real_tf.Graph().as_default(), real_tf.Session() as session:
        x = real_tf.placeholder("float32", [2], name="x")
        loss = real_tf.reduce_sum(real_tf.square(x, name="inner"))
        with nbtfdbg.record() as recording:
            for step in range(300):
                session.run(loss, {x: [1, 1000 if step == 151 else 1]})
        grid = ask(widgets.TraceHeatmap(recording), "trace.heatmap")
    assert row_of(grid, "inner:0")[grid["steps"].index(151)] == 1e6


def test_cause_draws_the_finding_that_the_card_shows():
    x = tf.placeholder(tf.float32, [2], name="x")
    fetches = [tf.reduce_sum(tf.log(x), name="first"), tf.reduce_sum(tf.sqrt(x - 5), name="second")]
    debugger = widgets.Debugger(recorded(fetches, x, [[0, 1]]))

    def drawn():
        return {"first", "second"} & {op.name for op in debugger.ops}

    ask(debugger, "graph.change", action="cause", target=1)
    assert drawn() == {"second"}
    ask(debugger, "graph.view", finding=0)
    assert drawn() == {"first"}
    debugger.select(tensor="Sqrt")
    ask(debugger, "graph.change", action="cause")  # with no card
    assert drawn() == {"second"}


def test_a_recurrence_is_blamed_for_its_first_bad_pass_and_the_graph_is_of_that_pass():
    x = tf.placeholder(tf.float32, [2, 2], name="x")
    grow = lambda n, h: (n + 1, tf.matmul(h, np.full((2, 2), 5e9, "f"), name="grow"))  # noqa: E731
    _, end = tf.while_loop(lambda n, _: n < 8, grow, [0, x], name="loop")
    recording = recorded(tf.reduce_sum(end), x, [[[1, 1], [1e10, 1e10]]])
    (finding,), run = recording.findings, recording.runs[0]
    assert finding.iteration == (2,) and "made 2 +Inf in iteration 2" in finding.message
    assert np.isfinite(run.tensor("loop/grow", 1)).all()
    debugger = widgets.Debugger(recording)
    for iteration, marks in (2, {"✕ 2 +Inf", "1e20 to 1e30"}), (3, {"✕ 4 +Inf", "✕ 2 +Inf"}):
        debugger.select(iteration=iteration)
        view = ask(debugger, "graph.view")
        assert view["iteration"] == [iteration] and marks <= set(texts_in(view["drawing"]))


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [
        (-1843.2, 1357.9, "-1840 to 1360"),
        (0, 1357.9, "0 to 1360"),
        (-1.843e-12, 1.357e-12, "-1.84e-12…1.36e-12"),
        (0.99991, 0.99997, "0.9999 to 1"),
        (123456789, 123456790, "about 1.23e8"),
        (-3.3e38, 3.3e38, "-3.3e38 to 3.3e38"),
        (49999, 49999, "49999"),
    ],
)
def test_a_range_in_the_graph_keeps_three_digits(low, high, text):
    assert _range_text(float(low), float(high)) == text and len(text) <= MARK_COLUMNS


@pytest.mark.parametrize(
    ("array", "digits"),
    [
        (np.array([123456789, 123456790]), 9),
        (np.array([123456789.0, 123456790.0, 0.5]), 9),
        (np.float32([1.000001, 1.000002]), 7),
        (np.random.default_rng(0).normal(size=5000), 4),
    ],
)
def test_the_viewer_has_the_digits_that_tell_the_elements_apart(array, digits):
    assert ask(widgets.TensorViewer(array), "value.view")["digits"] == digits


def test_a_download_keeps_the_nul_at_the_end_of_a_string():
    array = np.array([[b"a\0\0", b"\0"]], object)
    file = io.BytesIO(ask(widgets.TensorViewer(array), "value.export"))
    assert np.load(file, allow_pickle=True).tolist() == array.tolist()


def test_a_typed_range_is_facets_or_else_the_reach_of_a_slider():
    viewer = widgets.TensorViewer(np.zeros((4, 6, 7, 8, 9)))
    layout = {"slice": "0:4, 2:5, 3", "at": [0, 4, 0, 0, 0]}
    first, second, *_ = ask(viewer, "value.view", layout=layout)["axes"]
    assert (first["role"], first["length"]) == ("facets", 4)
    assert (second["role"], second["start"], second["reach"]) == ("slider", 4, [2, 1, 3])


def test_a_click_on_a_picture_finds_its_bad_channel_and_gives_the_pixel():
    images = np.full((2, 9, 9, 3), 0.5)
    images[1, 4, 5, 2] = np.nan
    viewer = widgets.TensorViewer(images)
    viewer.select(index=ask(viewer, "value.locate", window=[4, 5, 5, 6]))
    assert viewer.selection.index == (1, 4, 5, 2)
    pixel = ask(viewer, "value.cell", colour=3)["pixel"]
    assert [each["text"] for each in pixel] == ["0.5", "0.5", "NaN"]


def test_an_op_is_found_as_the_card_spells_it():
    x = tf.placeholder(tf.float32, [4], name="x")
    tf.split(tf.nn.softmax(x), 2, name="halves"), tf.identity(x, name="a/Softmax")
    explorer = widgets.GraphExplorer()
    for text, first in ("Softmax:0", "Softmax:0"), ("halves:1[0]", "halves:1"), ("x:", "x:0"):
        assert ask(explorer, "graph.search", text=text)["matches"][0]["tensor"] == first


def test_a_search_begins_in_the_signature_that_is_drawn_and_tells_them_apart(shared):
    explorer = widgets.GraphExplorer(shared / "models/tfjs_two_signatures/saved_model")
    matches = ask(explorer, "graph.search", text="mul")["matches"]
    assert matches[0]["name"] in [op.name for op in explorer.ops]
    assert matches[0]["type"].endswith(" in serving_default")
    assert len({each["type"] for each in matches}) > 1


def test_a_saved_model_opens_on_its_layers_with_the_weights_inside_them(shared):
    explorer = widgets.GraphExplorer(shared / "models/basic_pitch/saved_model")
    view = ask(explorer, "graph.view")
    kinds = [box["kind"] for box in view["boxes"]]
    assert (kinds.count("frame"), kinds.count("variable")) == (1, 0)
    assert "model_1/conv2d_1/:" in [box["id"] for box in view["boxes"]]
    assert view["bounds"]["width"] < 1000


def test_every_widget_has_a_still_with_its_content(tmp_path):
    x = tf.placeholder(tf.float32, [2, 3], name="x")
    with tf.name_scope("dense"):
        score = x @ tf.Variable(np.ones((3, 1), "f"), name="w")
    loss = tf.reduce_sum(tf.log(score + 0.25), name="loss")
    train = tf.train.GradientDescentOptimizer(1e-3).minimize(loss)
    recorded([loss, train], x, [np.ones((2, 3))] * 3 + [-np.ones((2, 3))]).save(tmp_path / "file")
    recording = nbtfdbg.open(tmp_path / "file")
    expected = {
        "CompareView": "tensors differ",
        "Debugger": "FAILED at step 3",
        "GraphExplorer": "add = AddV2(dense/matmul, 0.25)",  # The constant has its value.
        "LayersView": "dense",
        "SourceView": "tf.log(score",
        "StepTimeline": "NaN at step 3",
        "TensorList": "2 NaN",
        "TensorViewer": "Log:0 at step 3: float32[2, 1] with 2 NaN",
        "TraceHeatmap": "on 4 steps",
        "VerdictCard": "FAILED at step 3",
    }
    assert {*expected, "Selection"} == set(widgets.__all__)
    for name, text in expected.items():
        widget = getattr(widgets, name)(recording)
        assert text in held(widget).still(widget.selection).text, name


@pytest.mark.parametrize("case", ["hash_autoencoder", "sensor_rnn", "survey_classifier"])
def test_a_dump_has_the_live_verdict_or_says_what_it_did_not_check(shared, tmp_path, case):
    source = (shared / "faults" / case / "model.py").read_text()
    source = source.replace("tf.disable_v2_behavior()", "")  # so that variables are resources
    with dumping_to(str(tmp_path), None, None), nbtfdbg.record() as live, nbtfdbg.as_tensorflow():
        exec(source, {})
    dump = nbtfdbg.open(tmp_path)
    if live.status == "FAILED":
        told = [(x.findings[0].step, x.findings[0].message) for x in (live, dump)]
        assert told[0] == told[1]
    else:
        assert dump.status == "PARTLY CHECKED" and "training steps" not in str(dump)
