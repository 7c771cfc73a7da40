"""Two fits compare layer by layer, however Keras numbered the names."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import widgets
from nbtfdbg.runs.handles import held
from nbtfdbg.views.widgets.panels import compare as panel

X = np.random.default_rng(0).standard_normal((16, 2, 4), np.float32)
Y = X[:, 0, :1]


@pytest.fixture
def fit(keras):
    def fit(rate=0.1, seed=0, middle=list, activation="relu", optimizer="Adam", **keywords):
        keras.utils.set_random_seed(seed)
        layers = keras.layers
        stack = [layers.Dense(3, activation), *middle(), layers.Flatten(), layers.Dense(1)]
        model = keras.Sequential([keras.Input((2, 4)), *stack])
        model.compile(getattr(keras.optimizers, optimizer)(rate), "mse", metrics=["mae"])
        with nbtfdbg.record() as recording:
            model.fit(X, Y, batch_size=8, verbose=0, **keywords)
        return recording, [layer.name for layer in stack], model

    return fit


@pytest.mark.sweep
def test_equal_fits_have_every_tensor_in_common(keras, fit):
    def middle():
        layers = keras.layers
        recurrent = layers.Bidirectional(layers.GRU(2, return_sequences=True))
        return [layers.Dropout(0.2), layers.BatchNormalization(), recurrent]

    (a, names, _), (b, others, _) = fit(middle=middle), fit(middle=middle)
    found = nbtfdbg.compare(a, b)
    assert (found.first, found.only_in_a, found.only_in_b) == (None, [], [])
    assert [layer[:2] for layer in found.layers] == [*zip(names, others)] and names != others


def test_the_rate_is_named_live_from_files_and_in_the_panel(fit, tmp_path):
    (a, names, _), (b, others, _) = fit(0.1), fit(0.25)
    a.save(tmp_path / "a")
    b.save(tmp_path / "b")
    opened = nbtfdbg.open(tmp_path / "a"), nbtfdbg.open(tmp_path / "b")
    told = "step 0. The learning rate is 0.1 in the first and 0.25 in the second."
    for pair in (a, b), opened, (a, opened[1]):
        found = nbtfdbg.compare(*pair)
        assert told in repr(found) and f"{names[0]} / {others[0]}" in repr(found)
        assert found.only_in_a == found.only_in_b == found.caveats == []
        first = found.layers[0]
        assert not first.output.differs and not first.weights.differs
        assert first.updated.absolute == pytest.approx(0.15, 1e-3)  # Adam's first step is its rate
    view = widgets.CompareView(a, b)
    shown = panel.overview(held(view).subject, view.selection)
    assert told.removeprefix("step 0. ") in shown["summary"]
    assert [row["label"] for row in shown["layers"]] == [*map(" / ".join, zip(names, others))]
    place = view.selection._replace(tensor=shown["layers"][0]["cells"][2]["tensor"])
    assert panel.heatmap(held(view).subject, place, is_update=True)["limit"] == pytest.approx(
        0.15, 1e-3
    )


def test_the_rate_is_named_beside_other_weights_and_another_optimizer(fit):
    a, b = fit(0.1, shuffle=False)[0], fit(0.01, seed=1, optimizer="SGD", shuffle=False)[0]
    text = repr(nbtfdbg.compare(a, b))
    assert "is 0.1 in the first and 0.01 in the second. Variable " in text


def test_schedules_part_at_the_step_where_their_rates_do(keras, fit):
    steps = keras.optimizers.schedules.PiecewiseConstantDecay
    a, b = (fit(steps([1], [0.1, late]), epochs=2)[0] for late in (0.05, 0.02))
    assert "The learning rate is 0.05 in the first and 0.02 in the second." in repr(
        nbtfdbg.compare(a.runs[2], b.runs[2])
    )


def test_one_name_for_two_layers_as_in_two_processes(keras, fit):
    keras.backend.clear_session()
    a, names, _ = fit()
    keras.backend.clear_session()
    keras.layers.Dense(1)
    b, others, _ = fit(validation_data=(X, Y), epochs=2)
    assert names[-1] == others[0]
    found = nbtfdbg.compare(a, b)
    assert (found.first, found.only_in_a, found.b.phase) == (None, [], "training")


def test_a_changed_activation_and_an_added_layer(keras, fit):
    a, _, _ = fit()
    found = nbtfdbg.compare(a, fit(activation="tanh")[0])
    assert found.first.op.endswith("/Relu")
    assert "is of type Relu, where the second has Tanh" in repr(found)
    assert "learning rate" not in repr(found)
    b, others, _ = fit(middle=lambda: [keras.layers.Rescaling(2.0)])
    found = nbtfdbg.compare(a, b)
    assert [layer.other for layer in found.layers] == [others[0], *others[2:]]
    assert [layer.output.differs for layer in found.layers] == [False, True, True]
    assert any(others[1] in name for name in found.only_in_b)
