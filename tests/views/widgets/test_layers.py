"""What the Layers panel and the timeline get from the kernel."""

import numpy as np
import pytest
from support.widgets import ask

import nbtfdbg
from nbtfdbg import tf as embedded
from nbtfdbg import widgets
from nbtfdbg.diagnosis.layers.history import GRADIENT, OUTPUT, UPDATE, WEIGHTS
from nbtfdbg.runs.handles import held
from nbtfdbg.views.queries.listing import find_value


def recorded(tf, batches):
    with tf.Graph().as_default():
        h = x = tf.placeholder(tf.float32, [2, 2], name="x")
        for name in "one", "two":
            with tf.name_scope(name):
                h = tf.sqrt(h @ tf.Variable([[1.0, 2.0], [3.0, 4.0]], name="w"), name="root")
        loss = tf.reduce_mean(h, name="loss")
        train, session = tf.train.GradientDescentOptimizer(2**-8).minimize(loss), tf.Session()
        session.run(tf.global_variables_initializer())
        with nbtfdbg.record() as recording:
            for batch in batches:
                session.run([loss, train], {x: np.full((2, 2), batch)})
    return recording


def completed(widget, method, **params):
    while (reply := ask(widget, method, **params)).get("sampled", reply)["pending"]:
        pass
    return reply


def test_the_first_screen_replays_nothing_and_the_rest_comes_in_portions(monkeypatch):
    monkeypatch.setattr("nbtfdbg.views.widgets.panels.layers.PORTION", 1)
    view = widgets.LayersView(recording := recorded(embedded, [1, 2, 3, -1, 1]))
    assert [ask(view, "layers.table", measure=m)["steps"] for m in (False, True)] == [[], [3]]
    table = completed(view, "layers.table", measure=True)
    assert [row["label"] for row in table["rows"]] == ["", "one", "two"]
    levels = table["levels"].reshape(3, 5, 4)
    output = recording.runs[1].tensor("two/root")
    assert levels[2, 1, OUTPUT] == pytest.approx(np.sqrt(np.mean(output**2)))
    assert np.isinf(levels[1, :, OUTPUT]).tolist() == [False, False, False, True, True]
    (mark,) = table["marks"]
    assert (mark["row"], mark["text"]) == (1, "had the first NaN or Inf, in its output at step 3.")


def test_each_plot_leads_to_its_tensor():
    view = widgets.LayersView(recording := recorded(embedded, [1, 2, 3]))
    completed(view, "layers.table", measure=True)
    history, found = recording.layers["two"], {}
    for quantity in OUTPUT, GRADIENT, WEIGHTS, UPDATE:
        place = ask(view, "layers.place", row=2, quantity=quantity, step=1)
        array = find_value(held(recording.runs[place["step"]]), place["tensor"]).value.array
        found[quantity] = nbtfdbg.tensor_stats(array)
    assert list(found.values()) == [history.output[1], history.gradient[1], *history.weights[1:]]


def test_a_recording_without_training_says_so():
    with nbtfdbg.record() as recording:
        embedded.Session().run(embedded.constant(1.0) * 2)
    assert "No step" in ask(widgets.LayersView(recording), "layers.table")["absent"]


def test_the_timeline_has_the_range_of_any_tensor_on_tensorflow(real_tf):
    recording = recorded(real_tf, [1, 2, 3, -1])
    timeline = widgets.StepTimeline(recording, tensor="one/root:0")
    assert ask(timeline, "steps.course")["tensor"]["sampled"]["pending"]
    lane = completed(timeline, "steps.samples", name="one/root:0")
    assert lane["high"][:3].tolist() == [run.stats("one/root").max for run in recording.runs[:3]]
    assert lane["is_bad"].tolist() == [0, 0, 0, 1] and lane["note"] is None
