"""`Recording.layers` of TensorFlow 1 programs, the choice of steps, and the outliers."""

from pathlib import Path

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tensor_stats
from nbtfdbg import tf as embedded
from nbtfdbg.diagnosis.layers import sampling
from nbtfdbg.diagnosis.layers.history import (
    GRADIENT,
    NOTHING,
    OUTPUT,
    UPDATE,
    Layer,
    Loop,
    pooled,
)
from nbtfdbg.diagnosis.layers.outliers import outliers
from nbtfdbg.kernels.statistics import MEAN, NAN, SIZE, STD, statistics_row
from nbtfdbg.replay.replayer import Replayer
from nbtfdbg.runs.handles import held

X = np.random.default_rng(0).standard_normal((16, 4), np.float32)


def scoped(tf):
    """A session, its feed and step, and by scope the output and weights."""
    rng, scopes = np.random.default_rng(0), {}
    h = x = tf.placeholder(tf.float32, [None, 4], name="x")
    for name, units in ("body/one", 6), ("body/two", 5), ("head", 1):
        with tf.name_scope(f"{name}/"):
            w = tf.Variable(rng.standard_normal((h.shape[1], units), np.float32), name="w")
            b = tf.Variable(np.ones(units, np.float32), name="b")
            h = tf.tanh(h @ w + b)
            tf.add_to_collection("penalties", tf.nn.l2_loss(w))
        scopes[name] = h, [w, b]
    loss = tf.reduce_mean(tf.square(h)) + tf.add_n(tf.get_collection("penalties"))
    train = tf.train.GradientDescentOptimizer(2**-6).minimize(loss)
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return session, {x: X}, loss, train, scopes


def together(arrays):
    return tensor_stats(np.concatenate([each.ravel() for each in arrays]))


def plain(layers):
    return {name: vars(history) for name, history in layers.items()}


@pytest.mark.parametrize("engine", ["embedded", "real"])
def test_name_scopes_are_the_layers(engine, request, tmp_path):
    tf = embedded if engine == "embedded" else request.getfixturevalue("real_tf")
    with tf.Graph().as_default():
        session, feed, loss, train, scopes = scoped(tf)
        wanted = {
            k: (h, tf.gradients(loss, weights), weights) for k, (h, weights) in scopes.items()
        }
        with nbtfdbg.record() as recording:
            states = [(session.run(wanted, feed), session.run(train, feed))[0] for _ in range(5)]
    layers = recording.layers
    assert list(layers) == ["body", "body/one", "body/two", "head"]
    for name in scopes:
        assert layers[name].steps == list(range(5))
        for step in range(4):
            (output, gradients, before), after = states[step][name], states[step + 1][name][2]
            expected = [[output], gradients, before, map(np.subtract, after, before)]
            found = [each[step] for each in list(vars(layers[name]).values())[1:]]
            tolerance = 0 if engine == "embedded" else 1e-5  # TensorFlow rewrites its graph
            np.testing.assert_allclose(found, list(map(together, expected)), tolerance, tolerance)
    assert layers["body"].output == layers["body/two"].output
    assert layers["body"].weights[0].size == 4 * 6 + 6 + 6 * 5 + 5
    recording.save(tmp_path / "run")
    np.testing.assert_equal(plain(nbtfdbg.open(tmp_path / "run").layers), plain(layers))


def test_a_file_from_before_layers_were_saved_opens():
    assert nbtfdbg.open(Path(__file__).parents[1] / "storage/version_1.nbtfdbg").layers == {}


@pytest.fixture
def replays(monkeypatch):
    """For each trace that is made, how many calls lie before it in its span."""
    numbers, trace = [], Replayer.trace

    def counted(self, keyframe, calls, number, recorded):
        numbers.append(number)
        return trace(self, keyframe, calls, number, recorded)

    monkeypatch.setattr(Replayer, "trace", counted)
    return numbers


def test_a_long_run_is_sampled_at_keyframes_within_the_budget_and_once(replays, monkeypatch):
    session, feed, _, train, _ = scoped(embedded)
    with nbtfdbg.record(memory_budget=200_000) as recording:
        for _ in range(3000):
            session.run(train, feed)
    monkeypatch.setattr(sampling, "BUDGET", 15 * sampling.work_of(held(recording.runs[0]).trace()))
    replays.clear()
    steps = recording.layers["head"].steps
    assert (steps[0], steps[-1]) == (0, 2999) and 8 < len(steps) <= 15 and max(np.diff(steps)) < 750
    assert recording.layers["head"].steps == steps and len(replays) == len(steps)
    assert sum(map(bool, replays)) <= 1  # the last step


def test_layers_follow_a_recording_that_grows():
    session, feed, _, train, _ = scoped(embedded)
    with nbtfdbg.record() as recording:
        assert recording.layers == {}
        for count in 1, 2, 3:
            session.run(train, feed)
            assert recording.layers["head"].steps == list(range(count))


@pytest.mark.parametrize("scale", [0, 1, 1e300])
def test_pooled_statistics_are_those_of_the_whole(scale):
    arrays = [X[:3].ravel().astype(float) * scale, np.array([np.nan, np.inf, 7 * scale]), X[0, :0]]
    whole = pooled(np.array(list(map(statistics_row, arrays))))
    np.testing.assert_allclose(whole, statistics_row(np.concatenate(arrays)), 1e-12)


def outliers_of(sizes):
    """`sizes` is [layers, steps, quantities], with NaN for a tensor that has NaN."""
    rows = np.tile(NOTHING, (*sizes.shape, 1))
    rows[..., SIZE], rows[..., NAN], rows[..., MEAN], rows[..., STD] = 9, np.isnan(sizes), 0, sizes
    layers = [Layer(str(n), str(n), "Dense", None) for n in range(len(sizes))]
    return [tuple(each) for each in outliers(Loop(None, layers, range(sizes.shape[1]), rows))]


def test_a_layer_stands_out_only_if_it_is_far_from_its_peers():
    sizes = np.ones((5, 8, 4))
    sizes[1, :, GRADIENT], sizes[2, 3, OUTPUT] = 1 / 8, 1000
    assert outliers_of(sizes) == []
    sizes[3, :, GRADIENT], sizes[4, :, UPDATE] = 1 / 64, 0
    assert outliers_of(sizes) == [(4, UPDATE, 7, "kind", 0), (3, GRADIENT, 7, "kind", 1 / 64)]


def test_a_blow_up_that_stays_finite_has_a_first_layer_too():
    sizes = np.ones((3, 12, 4))
    sizes[1, 6:8, UPDATE], sizes[:, 7:, OUTPUT], sizes[:, 8:, UPDATE] = 50, 1e5, 0
    assert outliers_of(sizes) == [(1, UPDATE, 6, "grew", 50)]


def test_the_layer_that_went_first_is_the_first_to_grow_and_stay_so():
    sizes = np.ones((4, 12, 4))
    sizes[0, 4, OUTPUT], sizes[2:, 8:, OUTPUT], sizes[:, 9:, GRADIENT] = 500, 20, 1e6
    sizes[:3, 11, GRADIENT] = np.nan
    grown, spoiled = outliers_of(sizes)
    assert grown == (2, OUTPUT, 8, "grew", 20) and spoiled[:4] == (2, GRADIENT, 11, "spoiled")
