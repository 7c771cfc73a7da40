"""A finding names the user's own set, array, row and column."""

import numpy as np
import pandas as pd
import pytest

import nbtfdbg

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 3))
Y = X.sum(1)


def line_model(keras, activation=None, **compiling):
    layers = [keras.layers.Dense(16, activation), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.compile("sgd", "mse", **compiling)
    return model


def fitted(model, *data, **keywords):
    with nbtfdbg.record() as recording:
        model.fit(*data, **{"batch_size": 8, "verbose": 0, **keywords})
    return recording


def spoiled(array, *places):
    array = array.copy()
    for place in places:
        array[place] = np.nan
    return array


@pytest.mark.parametrize("steps_per_execution", [1, 3])
def test_every_bad_row_of_a_shuffled_frame_is_listed(keras, steps_per_execution, tmp_path):
    frame = pd.DataFrame(spoiled(X, (7, 1), (41, 1)), columns=["age", "tenure", "pay"])
    recording = fitted(line_model(keras, steps_per_execution=steps_per_execution), frame, Y)
    frame.fillna(0, inplace=True)  # as the next line of the cell may
    recording.save(tmp_path / "saved")
    for each in recording, nbtfdbg.open(tmp_path / "saved"):
        (finding,) = each.findings
        assert (finding.examples, finding.phase, finding.run.phase) == ((7, 41), *["training"] * 2)
        places = [f"training inputs, row {row}, column `tenure`" for row in (7, 41)]
        assert any(place in finding.message for place in places)
        assert "rows 7 and 41" in str(each)
    assert ">tenure</span>" in recording._repr_mimebundle_()["text/html"]
    assert repr(recording.runs[0]) == "<Run 0: step 0 of training>"


def test_a_column_of_nan_is_not_mended_by_dropping_rows(keras):
    frame = pd.DataFrame(X, columns=["age", "staff", "pay"]).assign(staff=1)
    (finding,) = fitted(line_model(keras), (frame - frame.mean()) / frame.std(), Y).findings
    assert "column `staff`. So have all 8 rows" in finding.message
    assert "constant column" in finding.fix
    (finding,) = fitted(line_model(keras), spoiled(X, (slice(7), 1)), Y, shuffle=False).findings
    assert "drop or fill in" in finding.fix


def test_a_split_counts_rows_in_the_whole_series(keras):
    targets = pd.Series(spoiled(Y, 55), name="tomorrow")
    recording = fitted(line_model(keras), X, targets, validation_split=0.2, epochs=2)
    (finding,) = recording.findings
    assert "validation targets, row 55, column `tomorrow`" in finding.message
    assert (finding.phase, finding.epoch, finding.examples) == ("validation", 0, (55,))
    assert [run.phase for run in recording.runs[:8]] == ["training"] * 6 + ["validation"] * 2


def test_an_input_of_a_dict_goes_by_its_key(keras):
    inputs = {name: keras.Input((3,), name=name) for name in ("b", "a")}
    joined = keras.layers.Concatenate()(list(inputs.values()))
    model = keras.Model(inputs, keras.layers.Dense(1)(joined))
    model.compile("sgd", "mse")
    held_out = {"b": spoiled(X, (9, 2)), "a": X}, Y
    (finding,) = fitted(model, {"b": X, "a": X}, Y, validation_data=held_out).findings
    assert "validation input `b`, row 9, column 2" in finding.message


def test_the_examples_behind_an_op_are_found_after_a_temporary_array_is_gone(keras, tf):
    model = line_model(keras)
    model.compile(
        keras.optimizers.SGD(1e-6), lambda truth, guess: tf.abs(guess[:, 0]) / truth[:, 0]
    )
    (finding,) = fitted(model, X + 0, np.where(np.arange(60) == 33, 0, 1.0)[:, None]).findings
    assert (finding.op_type, finding.examples) == ("RealDiv", (33,))


def test_a_dataset_has_rows_in_its_batch_and_in_its_source(keras, tf):
    batches = tf.data.Dataset.from_tensor_slices((spoiled(X, (19, 0)), Y)).batch(8)
    (finding,) = fitted(line_model(keras), batches, batch_size=None).findings
    assert "training inputs, row 3 of this batch, column 0" in finding.message
    assert (finding.rows, finding.examples) == ((3,), (19,))


def test_one_batch_and_a_prediction(keras):
    model, bad = line_model(keras), spoiled(X, (21, 0))
    with nbtfdbg.record() as recording:
        model.predict(bad, batch_size=8, verbose=0)
        model.test_on_batch(bad[20:24], Y[:4])
    found = [(each.phase, each.rows, each.examples) for each in recording.findings]
    assert found == [("prediction", (5,), (21,)), ("validation", (1,), (1,))]


def test_nan_that_an_op_swallows_is_a_finding(keras, tf):
    sign = keras.layers.Lambda(lambda x: tf.cast(tf.argmax(x, 1), tf.float32)[:, None])
    model = keras.Sequential([keras.Input((3,)), sign, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    recording = fitted(model, spoiled(X, (11, 0)), Y)
    assert np.isfinite(model.get_weights()[0]).all()
    assert [(each.examples, "ArgMax" in each.message) for each in recording.findings] == [
        ((11,), True)
    ]


@pytest.mark.parametrize("value", [np.nan, -1.0])
def test_a_row_is_found_among_the_batches_that_predict_takes_at_once(keras, tf, value):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Lambda(tf.math.log)])
    model.compile(steps_per_execution=4)
    x = np.abs(X) + 1
    x[13, 1] = value
    with nbtfdbg.record() as recording:
        model.predict(x, batch_size=2, verbose=0)
    (finding,) = recording.findings
    assert finding.examples == (13,) and (value < 0 or "row 13, column 1" in finding.message)


def test_an_infinity_that_is_meant_does_not_hide_swallowed_nan(tf):
    best = tf.Variable([0.0, np.inf])

    @tf.function
    def step(x):
        best.assign(tf.minimum(best, [-1.0, np.inf]))
        return tf.cast(tf.argmax(x, 1), tf.float32)

    with nbtfdbg.record() as recording:
        for x in (X, X, spoiled(X, (3, 0))):
            step(x.astype("f"))
    assert [(each.step, each.rows) for each in recording.findings] == [(2, (3,))]


def test_a_mask_of_one_column_excuses_no_other(tf):
    @tf.function
    def total(x):
        return tf.where(tf.math.is_nan(x), 0.0, x)[:, 0] + tf.cast(
            tf.cast(x[:, 1], "int32"), "float32"
        )

    for column, status in enumerate(["HEALTHY", "FAILED"]):
        with nbtfdbg.record() as recording:
            total(spoiled(X, (3, column)).astype("f"))
        assert recording.status == status


def test_nan_behind_a_relu_is_a_finding(keras):
    held_out = spoiled(X, (40, 0)), Y
    (finding,) = fitted(line_model(keras, "relu"), X, Y, validation_data=held_out).findings
    assert (finding.phase, finding.examples) == ("validation", (40,))


def test_nan_that_only_the_weights_show_is_told_without_doubt(keras):
    recording = fitted(line_model(keras, "relu"), spoiled(X, (3, 0)), Y)
    assert recording.findings[0].examples == (3,) and recording.caveats == []


def test_nan_that_is_masked_on_purpose_stays_a_note(keras, tf):
    def loss(truth, guess):
        return tf.square(tf.where(tf.math.is_nan(truth), tf.stop_gradient(guess), truth) - guess)

    model = line_model(keras)
    model.compile("sgd", loss)
    recording = fitted(model, X, spoiled(Y, 3, 30)[:, None])
    assert recording.status == "HEALTHY"
    assert "harmless_nonfinite" in [note.kind for note in recording.notes]


def test_the_users_arrays_are_not_kept(keras):
    import gc
    import weakref

    bad = spoiled(X, (5, 0))
    recording, reference = fitted(line_model(keras), bad, Y), weakref.ref(bad)
    del bad
    gc.collect()
    assert reference() is None
    assert recording.findings[0].examples == (5,)
