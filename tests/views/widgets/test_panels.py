import gc
import io
import weakref

import ml_dtypes
import numpy as np
import pytest
from support.widgets import ask

import nbtfdbg
from nbtfdbg import figures, tf, widgets
from nbtfdbg.diagnosis.report import Effort
from nbtfdbg.runs.handles import held
from nbtfdbg.views import card_html
from nbtfdbg.views.card import card_of
from nbtfdbg.views.evidence import evidence_html
from nbtfdbg.views.queries.timelines import METRICS
from nbtfdbg.views.widgets.debugger import catch_up
from nbtfdbg.views.widgets.subject import selection_from_json

MARKUP = "<script>\"'</svg>$a$"


def train(steps=5, wrap=lambda session: session, **options):
    """The last step takes the log of 0 at [1,2]."""
    x = tf.placeholder(tf.float32, [2, 3], name="x")
    w = tf.Variable(np.ones(3, "f"), name="w")
    loss = tf.reduce_sum(tf.log(tf.multiply(x, w, name="scaled")), name="loss")
    update = tf.train.GradientDescentOptimizer(1e-6).minimize(loss)
    session = tf.Session()
    session.run(w.initializer)
    session = wrap(session)
    with nbtfdbg.record(**options) as recording:
        for step in range(steps):
            session.run([loss, update], {x: [[1, 2, 3], [4, 5, steps - 1 - step]]})
    return recording


def test_the_debugger_opens_on_the_bad_cell_with_its_first_screen():
    debugger = widgets.Debugger(train())
    assert debugger.selection[:3] == (4, "Log:0", (1, 2))
    assert not [reply for reply in debugger._first["replies"] if "error" in reply]
    ((source,),) = ask(debugger, "value.cell")["terms"]
    assert (source["name"], source["text"], source["to"]["index"]) == ("scaled:0", "0", [1, 2])
    course = ask(debugger, "steps.course")
    assert course["marks"] == [4] and course["loss"]["is_bad"].tolist() == [0, 0, 0, 0, 1]
    listing = ask(debugger, "source.listing")
    here = next(line for line in listing["lines"] if line and line["lineno"] == listing["here"])
    assert "tf.log(" in "".join(text for _, text in here["tokens"]) and here["bad"] == 2
    for link in ask(debugger, "card.verdict")["accounts"][0]["chain"]:
        if isinstance(link, dict):
            debugger.selection = selection_from_json(link["to"])
            assert "stats" in ask(debugger, "value.view")


def test_a_preliminary_verdict_is_never_healthy_and_gives_way_to_the_full_one():
    x = tf.placeholder(tf.float32, [2], name="x")
    weights, moving = tf.Variable([1.0, 2.0]), tf.Variable(0.0, trainable=False)
    mean = tf.reduce_mean(x)
    loss = tf.reduce_sum(tf.square(weights - (x - mean)), name="loss")
    tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, tf.assign(moving, mean, name="keep_up"))
    update = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
    with tf.Session() as session, nbtfdbg.record() as recording:
        session.run(tf.global_variables_initializer())
        for _ in range(12):
            session.run([loss, update], {x: [5, 7]})

    def shipped():
        return next(r["result"] for r in widget._first["replies"] if r["id"] == "card.verdict")

    widget = held(recording).with_effort(Effort.LOUD, lambda: widgets.Debugger(recording))
    assert shipped()["status"] == "PARTLY CHECKED" and "not checked yet" in shipped()["summary"]
    catch_up(widget)
    assert shipped()["status"] == "SILENT FAULT"
    assert widget.selection.tensor.startswith(recording.findings[0].op)
    assert widget._first["selection"] == widget.selection._asdict()


def test_python_sets_the_selection_and_is_told_what_is_wrong():
    recording = train()
    debugger = recording.widget
    debugger.select(step=-2, tensor="loss")
    assert debugger.selection[:3] == (3, "loss:0", None) and debugger.run is recording.runs[3]
    for wrong, reason in ({"step": 5}, "no step 5"), ({"tensor": "nothing"}, "nothing"):
        with pytest.raises(LookupError, match=reason):
            debugger.select(**wrong)
    assert "no method" in ask(debugger, "value.nothing")


def test_an_update_shows_the_variable_as_it_left_it():
    recording = train()
    update = next(op for op in recording.runs[0].graph.get_operations() if "Apply" in op.type)
    view = ask(widgets.TensorViewer(recording, step=1, tensor=update), "value.view")
    assert view["variable"] == "w:0"
    np.testing.assert_array_equal(view["tile"]["values"], recording.runs[2].tensor("w"))


@pytest.mark.parametrize("metric", METRICS)
def test_the_heatmap_has_each_metric(metric):
    grid = ask(widgets.TraceHeatmap(train()), "trace.heatmap", metric=metric)
    last = grid["numbers"].reshape(-1, 5)[grid["names"].index("scaled:0"), -1]
    x = np.array([1, 2, 3, 4, 5, 0])
    expected = {"max-abs": 5, "norm": 55**0.5, "mean": 2.5, "var": x.var(), "max": 5, "size": 6}
    expected |= {"zeros": 1 / 6, "sparsity": 1 / 6, "bytes": 24}
    assert last > 0 if metric == "time" else last == pytest.approx(expected.get(metric, 0), 1e-4)


def test_a_loop_opens_on_its_first_bad_pass():
    start = tf.placeholder(tf.float32, [], name="start")
    body = lambda x, total: (x - 1, total + tf.log(x, name="log"))  # noqa: E731
    _, total = tf.while_loop(lambda x, _: x > -2, body, [start, 0.0])
    with nbtfdbg.record() as recording:
        tf.Session().run(total, {start: 2})
    viewer = widgets.TensorViewer(recording, tensor="while/log")
    view = ask(viewer, "value.view")
    assert view["iteration"] == [2] and len(view["passes"]) == 4
    viewer.select(iteration=1)
    assert ask(viewer, "value.cell")["text"] == "0.0"


@pytest.mark.parametrize(
    ("array", "first"),
    [
        (np.float16(1.5), "1.5"),
        (np.array([np.inf, 1], ml_dtypes.bfloat16), "+Inf"),
        (np.array([[2**62 + 1, 0]]), str(2**62 + 1)),
        (np.array([2**64 - 1, 0], np.uint64), str(2**64 - 1)),
        (np.ones((2, 1, 3, 2, 2), bool), "True"),
        (np.full((2, 9, 9, 3), 7, np.uint8), "7"),
        (np.array([1 + 2j, 0]), "(1+2j)"),
        (np.array([b"\xff<", b""], object), repr("\\xff<")),
        (np.array([["é", MARKUP]]), "'é'"),
        (np.ones((3, 0, 2)), None),
        (np.ones((0,), object), None),
    ],
)
def test_the_viewer_takes_any_rank_and_dtype(array, first):
    viewer = widgets.TensorViewer(array, index=(0,) * array.ndim)
    view = ask(viewer, "value.view")
    assert view["shape"] == list(array.shape) and view["stats"]["size"] == array.size
    assert (ask(viewer, "value.cell") or {}).get("text") == first
    assert np.load(io.BytesIO(ask(viewer, "value.export"))).tolist() == array.tolist()


def test_one_bad_cell_among_millions_is_shown_and_can_be_clicked():
    array = np.ones((3, 1500, 1500), "f")
    array[2, 1234, 567] = np.nan
    viewer = widgets.TensorViewer(array)
    tile = ask(viewer, "value.view")["tile"]
    ((row, column, _),) = np.argwhere(np.isnan(tile["values"]).reshape(tile["shape"])).tolist()
    window = [6 * row, 6 * row + 6, 6 * column, 6 * column + 6]
    assert ask(viewer, "value.locate", window=window) == [2, 1234, 567]


def test_a_step_that_lost_its_values_says_so_and_keeps_its_statistics(monkeypatch):
    monkeypatch.setattr("nbtfdbg.runs.spans.BUDGET_SHARE", 0)
    debugger = widgets.Debugger(train(30, memory_budget=1), step=0)
    assert "memory budget" in ask(debugger, "value.view")
    assert ask(debugger, "steps.course")["kept"][[0, -1]].tolist() == [0, 1]
    assert "Log:0" in [name for name, *_ in ask(debugger, "tensors.rows")["tensors"]]


def test_a_dump_says_which_values_it_lacks(tmp_path):
    def watch(fetches, feeds):
        return nbtfdbg.WatchOptions(node_name_regex_allowlist="Log|loss")

    train(wrap=lambda session: nbtfdbg.DumpingDebugWrapperSession(session, tmp_path, watch))
    recording = nbtfdbg.open(tmp_path)
    debugger = widgets.Debugger(recording, tensor="Log:0", index=(1, 2))
    assert ask(debugger, "value.cell")["text"] == "-Inf"
    assert "Log:0" in ask(debugger, "trace.heatmap")["names"] and "Log:0" in evidence_html(
        held(recording)
    )
    debugger.select(tensor="scaled:0")
    assert "does not have scaled:0" in ask(debugger, "value.view")
    assert "cannot be timed" in ask(debugger, "trace.timeline")


def test_a_run_of_tensorflow_is_browsed_through_its_recomputed_values(real_tf):
    with real_tf.Graph().as_default(), real_tf.Session() as session:
        x = real_tf.placeholder("float32", [2], name="x")
        loss = real_tf.reduce_sum(real_tf.exp(x, name="inner"), name="loss")
        with nbtfdbg.record() as recording:
            for step in range(30):
                session.run(loss, {x: [0, step / 30]})
        debugger = widgets.Debugger(recording, step=13, tensor="inner", index=0)
        assert "inner:0" in [name for name, *_ in ask(debugger, "tensors.rows")["tensors"]]
        assert ask(debugger, "value.about")["isRecomputed"]
        assert ask(debugger, "value.cell")["terms"][0][0]["name"] == "x:0"
        grid = ask(debugger, "trace.heatmap")
        assert "inner:0" in grid["names"] and len(grid["steps"]) <= 8


def test_closing_a_widget_frees_its_recording():
    recording = train()
    debugger, watched = recording.widget, weakref.ref(held(recording))
    del recording
    gc.collect()
    assert watched() is not None
    debugger.close()
    gc.collect()
    assert watched() is None


def test_the_static_output_is_small_after_many_steps_and_keeps_names_as_text():
    recording = train(10_000)
    recording.runs[0].graph.get_tensor_by_name("loss:0").name = f"{MARKUP}:0"
    html = card_html.render(card_of(held(recording))) + evidence_html(held(recording))
    assert len(html.encode()) < 200_000 and "step 9999" in html
    assert "&lt;script&gt;" in html and "<script>" not in html and "</svg>" not in html


def test_the_figures_draw_what_the_panels_show():
    recording = train()
    run = recording.runs[-1]
    drawn = figures.tensor(run.tensor("Log")), figures.loss(recording), figures.heatmap(recording)
    tensor, loss, heatmap, ops = (each.axes[0] for each in (*drawn, figures.op_timeline(run, 99)))
    assert tensor.collections[0].get_offsets().tolist() == [[2, 1]]
    assert loss.lines[0].get_ydata()[0] == pytest.approx(np.log(480))
    assert "Log:0" in [label.get_text() for label in heatmap.get_yticklabels()]
    assert "Log" in [label.get_text() for label in ops.get_yticklabels()]
    for axes in tensor, loss, heatmap, ops:
        axes.figure.savefig(io.BytesIO())
