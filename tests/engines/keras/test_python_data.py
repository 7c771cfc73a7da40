"""Bad data from the user's Python, which never runs twice, and from `adapt`."""

import warnings

import numpy as np
import pandas as pd
import pytest

import nbtfdbg
from nbtfdbg.engines.keras import origins

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 2, (64, 3)).astype("float32")
Y = X.sum(1)
ZERO, NAN = X.copy(), X.copy()
ZERO[43, 2], NAN[43, 2] = 0, np.nan

pytestmark = pytest.mark.filterwarnings("default::RuntimeWarning")


@pytest.fixture
def extension():
    """As after `%load_ext`."""
    origins.noting.hold(holder := object())
    yield
    origins.noting.release(holder)


def line_model(keras, *first):
    model = keras.Sequential([keras.Input((3,)), *first, keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(1e-3), "mse")
    return model


def findings_of(model, *data, **keywords):
    with nbtfdbg.record() as recording:
        model.fit(*data, verbose=0, **keywords)
    return recording.findings


def logs(rows):
    return np.log(rows)


def batches_of(array, change=logs):
    for start in range(0, len(array), 8):
        yield change(array[start : start + 8]), Y[start : start + 8]


def test_a_generators_line_is_known_from_numpys_warning(keras, tmp_path):
    with nbtfdbg.record() as recording:
        line_model(keras).fit(batches_of(ZERO), steps_per_epoch=8, verbose=0)
    recording.save(tmp_path / "saved")
    for each in recording, nbtfdbg.open(tmp_path / "saved"):
        (finding,) = each.findings
        assert finding.source.text == "return np.log(rows)"
        assert "yield change(" in finding.callers[0].text
        assert 'batches_of, where NumPy warned of "divide by zero' in finding.message


@pytest.mark.parametrize("row", [1, 43])  # Keras looks at the first batch before it trains
def test_a_py_dataset(keras, row):
    class Rows(keras.utils.Sequence):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            rows = (X * (np.arange(64) != row)[:, None])[8 * index : 8 * index + 8]
            shares = rows / rows.sum(1, keepdims=True)
            return shares, Y[8 * index : 8 * index + 8]

    (finding,) = findings_of(line_model(keras), Rows())
    assert finding.source.text.startswith("shares = rows /")
    assert "Rows.__getitem__" in finding.message


def test_without_a_harmful_warning_only_the_function_is_named(keras):
    def masked(rows):
        np.where(rows > 1.5, np.sqrt(rows - 1.5), 0)
        return rows

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (finding,) = findings_of(line_model(keras), batches_of(ZERO), steps_per_epoch=8)
    assert finding.source.text.startswith("def batches_of") and "NumPy" not in finding.message

    late = np.where(np.arange(64)[:, None] < 24, 2, NAN).astype("float32")
    (finding,) = findings_of(line_model(keras), batches_of(late, masked), steps_per_epoch=8)
    assert finding.source.text.startswith("def batches_of")


def test_a_generator_is_not_blamed_for_nan_that_the_loop_made(tf):
    data = tf.data.Dataset.from_generator(lambda: iter(NAN), output_signature=tf.TensorSpec([3]))
    total = tf.function(lambda x: tf.reduce_sum(x))
    with nbtfdbg.record() as recording:
        rows = np.nan_to_num(list(data.as_numpy_iterator()))
        total(rows[0] * np.float32([np.nan, 1, 1]))
    (finding,) = recording.findings
    assert finding.op_type == "Placeholder" and "<lambda>" not in finding.message


def test_a_map_after_a_generator_that_fills_one_array(keras, tf):
    drawn = []

    def rows():
        row = np.empty(3, "float32")
        for number in range(64):
            drawn.append(number)
            row[:] = ZERO[number]
            yield row.copy() if number else row, Y[number]

    signature = tf.TensorSpec([3]), tf.TensorSpec([])
    data = tf.data.Dataset.from_generator(lambda: rows(), output_signature=signature)
    data = data.map(lambda x, y: (1 / x, y)).shuffle(20).batch(8)
    (finding,) = findings_of(line_model(keras), data)
    assert finding.op_type == "RealDiv" and "1 / x" in finding.source.text
    assert drawn == list(range(64))


@pytest.mark.parametrize("wrapper", ["numpy_function", "py_function"])
def test_python_in_a_map_function_is_not_called_again(keras, tf, wrapper):
    calls = []

    def python(row):
        calls.append(row)
        return np.sqrt(np.asarray(row) - shift)

    def features(x, y):
        root = getattr(tf, wrapper)(python, [x], tf.float32)
        return 1 / tf.reshape(root, [3]), y

    def finding_for(array):
        calls.clear()
        data = tf.data.Dataset.from_tensor_slices((array, Y)).map(features).shuffle(64).batch(8)
        (finding,) = findings_of(line_model(keras), data)
        assert len(calls) == 64
        return finding

    shift = np.float32(0.5)
    assert finding_for(ZERO).source.text == "return np.sqrt(np.asarray(row) - shift)"
    assert "from_tensor_slices was given, as NaN in row 43" in finding_for(NAN).message
    shift = np.float32(0)
    finding = finding_for(ZERO)
    assert (finding.op_type, finding.examples) == ("RealDiv", (43,))


def test_what_python_returns_after_one_search_is_found_by_the_next(tf):
    def features(row):
        copy = tf.reshape(tf.numpy_function(np.copy, [row], tf.float32), [3])
        return tf.math.log(copy[0]) + tf.sqrt(copy[1])

    rows = X.copy()
    rows[3, 0], rows[43, 1] = 0, -1
    batches = iter(tf.data.Dataset.from_tensor_slices(rows).map(features).batch(8))
    with nbtfdbg.record() as recording:
        for step in tf.function(lambda x: tf.reduce_sum(x)), tf.function(tf.square):
            for _ in range(4):
                step(next(batches))
            found = [each.op_type for each in recording.findings]
    assert found == ["Log", "Sqrt"]


def test_a_warning_from_an_earlier_cell_is_a_lead_and_no_more(keras, extension):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        frame = logs(pd.DataFrame(ZERO))
        np.sqrt(-X)
    assert [str(each.message).split()[-1] for each in shown] == ["log", "sqrt"]
    (finding,) = findings_of(line_model(keras), frame, Y)
    assert "model.fit(" in finding.source.text
    (lead,) = (each for each in finding.details if each.startswith("A lead"))
    assert f'in log" at {__file__}:{logs.__code__.co_firstlineno + 1}.' in lead
    assert "sqrt" not in lead


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_bad_statistics_are_traced_to_adapt_in_an_earlier_cell(keras, extension, value, tmp_path):
    scaler = keras.layers.Normalization(name="scaler")
    scaler.adapt(np.where(np.isnan(NAN), value, X))
    with nbtfdbg.record() as recording:
        line_model(keras, scaler).fit(X, Y, validation_data=(X, Y), verbose=0)
    recording.save(tmp_path / "saved")
    for each in recording, nbtfdbg.open(tmp_path / "saved"):
        (finding,) = each.findings
        assert finding.source.text.startswith("scaler.adapt(")
        assert "variance of the layer scaler, for column 2" in finding.message
        assert "in row 43, column 2" in finding.message
        assert (finding.layer, finding.examples) == ("scaler", (43,))
        assert not any("lead" in detail for detail in finding.details)


def test_adapt_within_the_recording_is_one_finding_though_the_batch_is_bad_too(keras):
    with nbtfdbg.record() as recording:
        scaler = keras.layers.Normalization()
        scaler.adapt(NAN[43:])
        line_model(keras, scaler).fit(NAN[43:], Y[43:], shuffle=False, verbose=0)
    (finding,) = recording.findings
    assert finding.source.text == "scaler.adapt(NAN[43:])" and "column 2" in finding.message


def test_adapt_on_a_dataset_for_a_layer_in_a_map_function(keras, tf, extension):
    slices, scaler = tf.data.Dataset.from_tensor_slices, keras.layers.Normalization()
    scaler.adapt(slices(ZERO).map(tf.math.log).batch(8))
    data = slices((X, Y)).batch(8).map(lambda x, y: (scaler(x), y))
    (finding,) = findings_of(line_model(keras), data)
    assert finding.source.text.startswith("scaler.adapt(") and finding.examples == (43,)
    assert "for column 2" in finding.message and "log of" in finding.message


def test_bad_statistics_in_a_bare_call_of_the_model(keras, extension):
    scaler = keras.layers.Normalization()
    scaler.adapt(NAN)
    model = line_model(keras, scaler)
    with nbtfdbg.record() as recording:
        model(X).numpy()
    (finding,) = recording.findings
    assert finding.source.text == "scaler.adapt(NAN)" and finding.examples == (43,)


def test_statistics_whose_adapt_was_not_seen(keras):
    scaler = keras.layers.Normalization(name="scaler")
    scaler.adapt(NAN)
    (finding,) = findings_of(line_model(keras, scaler), X, Y)
    assert "of the layer scaler, for column 2" in finding.message
    assert any("No call of adapt was seen" in each for each in finding.details)


def test_sound_statistics_are_not_blamed(keras, extension):
    scaler = keras.layers.Normalization()
    scaler.adapt(NAN)
    scaler.adapt(X)
    assert findings_of(line_model(keras, scaler), X, Y) == []
    (finding,) = findings_of(line_model(keras, scaler), NAN, Y)
    assert "training inputs, row 43" in finding.message
