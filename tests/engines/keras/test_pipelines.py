"""A bad value is followed back through `tf.data`, to the line or the element that it began at."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import nbtfdbg

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 2, (60, 3)).astype("float32")
Y = X.sum(1)


def changed(value, *places, array=X):
    array = array.copy()
    for place in places:
        array[place] = value
    return array


ZEROS, NANS = changed(0, (19, 2), (44, 2)), changed(np.nan, (19, 2), (44, 2))


@pytest.fixture
def slices(tf):
    return tf.data.Dataset.from_tensor_slices


@pytest.fixture
def take_log(tf):
    def take_log(x, y):
        doubled = 2 * x
        return tf.math.log(doubled), y

    return take_log


def line_model(keras, shape=(3,), **compiling):
    model = keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile(**{"optimizer": keras.optimizers.SGD(1e-3), "loss": "mse", **compiling})
    return model


def fitted(model, data, **keywords):
    with nbtfdbg.record() as recording:
        model.fit(data, verbose=0, **keywords)
    return recording


@pytest.fixture
def looped(tf):
    """Records a loop of the user's own over what `make` gives."""

    def looped(make, **keywords):
        weight = tf.Variable(1.0)

        @tf.function
        def step(x, *others):
            return weight.assign_sub(1e-3 * tf.reduce_mean(x))

        with nbtfdbg.record(**keywords) as recording:
            for batch in make():
                step(*tf.nest.flatten(batch))
        return recording

    return looped


def is_at_the_log(finding):
    return finding.op_type == "Log" and "tf.math.log(doubled)" in finding.source.text


@pytest.mark.parametrize("steps_per_execution", [1, 3])
def test_an_op_of_a_map_function_gets_its_own_account(
    keras, slices, take_log, steps_per_execution, tmp_path
):
    data = slices((ZEROS, Y)).map(take_log).cache().shuffle(60).batch(8).prefetch(2)
    model = line_model(keras, steps_per_execution=steps_per_execution)
    recording = fitted(model, data, validation_data=data)
    recording.save(tmp_path / "saved")
    for each in recording, nbtfdbg.open(tmp_path / "saved"):
        (finding,) = each.findings
        assert is_at_the_log(finding)
        assert (finding.op, finding.phase, finding.examples) == (
            "take_log/Log",
            "training",
            (19, 44),
        )
        assert [(x.position, x.value) for x in finding.inputs] == [((2,), 0)]
        assert "log of" in finding.message and "tf.math.log" in finding.fix
        assert finding.is_confirmed
        assert any("model.fit(" in line.text for line in finding.callers)
        assert "rows 19 and 44" in str(each)
    assert __file__ not in str(nbtfdbg.open(tmp_path / "saved"))


def test_such_a_finding_can_be_exported(looped, slices, take_log, tmp_path):
    (finding,) = looped(lambda: slices((ZEROS, Y)).map(take_log).batch(8)).findings
    script = finding.export(tmp_path / "fault.py")
    assert "log" in script.read_text().lower()
    subprocess.run([sys.executable, script], check=True, capture_output=True)


SHAPES = {
    "map after a shuffled batch": lambda tf, d, f: d.shuffle(60).batch(8, True).map(f),
    "parallel": lambda tf, d, f: d.map(f, 4, deterministic=False).batch(8, num_parallel_calls=2),
    "repeat and take": lambda tf, d, f: d.repeat().map(f).shuffle(9).batch(8).take(20),
    "unbatch": lambda tf, d, f: d.batch(7).map(f).unbatch().shuffle(60).batch(8),
    "later maps": lambda tf, d, f: d.map(f).map(lambda x, y: (x[::-1] + 1, y)).batch(8),
    "no batches": lambda tf, d, f: d.map(f),
    "options": lambda tf, d, f: d.map(f).with_options(tf.data.Options()).batch(8).rebatch(3),
    "concatenate": lambda tf, d, f: d.take(30).concatenate(d.skip(30)).map(f).batch(8),
    "enumerate": lambda tf, d, f: d.enumerate().map(lambda n, pair: f(*pair)).batch(8),
    "zip": lambda tf, d, f: tf.data.Dataset.zip((d.map(f), d)).shuffle(60).batch(8),
    "sample": lambda tf, d, f: tf.data.Dataset.sample_from_datasets([d.map(f), d]).batch(8),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_followed_through_each_kind_of_stage(tf, looped, slices, take_log, shape):
    (finding,) = looped(lambda: SHAPES[shape](tf, slices((ZEROS, Y)), take_log)).findings
    assert is_at_the_log(finding)
    assert finding.examples == (19, 44)


def test_only_elements_that_reach_the_step_are_examples(looped, slices, take_log):
    data = slices((ZEROS, Y))
    for part in data.skip(20), data.filter(lambda x, y: y != Y[19]), data.shard(2, 0):
        (finding,) = looped(lambda: part.map(take_log).batch(8)).findings  # noqa: B023
        assert finding.examples == (44,)


def test_a_bad_element_of_the_source_is_named(keras, slices):
    with nbtfdbg.record() as recording:
        data = slices((NANS, Y))
        line_model(keras).fit(data.map(lambda x, y: (x[::-1], y)).batch(8), verbose=0)
    (finding,) = recording.findings
    assert "training inputs, row 3 of this batch, column 0" in finding.message
    assert "from_tensor_slices was given, as NaN in row 19, column 2" in finding.message
    assert (finding.rows, finding.examples) == ((3,), (19, 44))
    assert finding.source.text == "data = slices((NANS, Y))"


def test_a_batch_statistic_does_not_make_its_other_rows_examples(tf, looped, slices):
    data = slices(NANS).shuffle(60).batch(8).map(lambda x: x - tf.reduce_mean(x, 0))
    assert looped(lambda: data).findings[0].examples == (19, 44)


def test_evaluate_and_predict(keras, slices, take_log):
    model = line_model(keras)
    for method, phase in ("evaluate", "validation"), ("predict", "prediction"):
        with nbtfdbg.record() as recording:
            getattr(model, method)(slices((ZEROS, Y)).map(take_log).batch(8), verbose=0)
        (finding,) = recording.findings
        assert is_at_the_log(finding) and (finding.phase, finding.examples) == (phase, (19, 44))


def test_the_examples_behind_an_op_of_the_model(keras, tf, slices):
    model = line_model(keras, loss=lambda truth, guess: tf.abs(guess[:, 0]) / truth[:, 0])
    data = slices((X, changed(0, 33, array=Y)[:, None])).shuffle(60).batch(8)
    (finding,) = fitted(model, data.map(lambda x, y: (tf.sqrt(x), y))).findings
    assert (finding.op_type, finding.examples) == ("RealDiv", (33,))


def test_a_loop_with_two_datasets_and_an_iterator_from_before(tf, slices, take_log):
    divide = tf.function(lambda x: tf.reduce_sum(1 / x))
    total = tf.function(lambda batches: tf.reduce_sum(next(batches)[0]))
    earlier = iter(slices(changed(0, (7, 0))).shuffle(60).batch(10))
    with nbtfdbg.record() as recording:
        other = iter(slices((ZEROS, Y)).map(take_log).batch(10))
        for _ in range(6):
            divide(next(earlier).numpy())
            total(other)
    found = {each.op_type: each.examples for each in recording.findings}
    assert found == {"RealDiv": (7,), "Log": (19, 44)}


def test_an_eager_loop_and_an_eager_fit(keras, tf, slices, take_log):
    data = slices((ZEROS, Y)).map(take_log).shuffle(60).batch(8)
    model, optimizer = line_model(keras), keras.optimizers.SGD(1e-3)
    with nbtfdbg.record() as recording:
        for x, y in data:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x)[:, 0] - y))
            weights = model.trainable_weights
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
    for each in recording, fitted(line_model(keras, run_eagerly=True), data):
        (finding,) = each.findings
        assert is_at_the_log(finding) and finding.examples == (19, 44)


def test_random_augmentation_is_said_to_stand_in_the_way(tf, looped, slices, take_log):
    def jitter(x, y):
        return x + tf.random.normal([3]), y

    (finding,) = looped(lambda: slices((ZEROS, Y)).map(take_log).map(jitter).batch(8)).findings
    assert is_at_the_log(finding) and finding.examples == (19, 44)
    assert any("cannot be made again" in each for each in finding.details)

    (finding,) = looped(lambda: slices((X, Y)).map(jitter).map(take_log).batch(8)).findings
    assert is_at_the_log(finding) and finding.examples == ()


def test_a_constant_or_a_captured_tensor_is_blamed_where_it_is_used(tf, looped, slices):
    for mean in NANS.mean(0), tf.constant(np.tile(NANS.mean(0), (100, 1))), tf.Variable(NANS[19]):
        data = slices(X).map(lambda x: x - mean)  # noqa: B023
        (finding,) = looped(lambda: data.batch(8)).findings  # noqa: B023
        assert "x - mean" in finding.source.text and "NaN" in finding.message


def test_tables_branches_and_padding(tf, looped, slices):
    sizes = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [2.0]), 0.0)

    def scaled(word, length):
        row = tf.range(1.0, length)
        if length > 2:
            row = row / sizes.lookup(word)
        return row

    words, lengths = ["b" if n == 13 else "a" for n in range(30)], np.arange(30, dtype="f4") + 2
    rows = slices((words, lengths)).map(scaled).shuffle(30)
    for data in rows.padded_batch(4), rows.bucket_by_sequence_length(tf.size, [9], [4, 4]):
        (finding,) = looped(data.__iter__).findings
        assert (finding.source.text, finding.examples) == ("row = row / sizes.lookup(word)", (13,))


def test_a_ragged_source(tf, looped, slices):
    data = slices(tf.ragged.constant([[1.0, 2], [3], [0], [4]])).map(lambda x: 1 / tf.reduce_sum(x))
    (finding,) = looped(lambda: data.batch(2)).findings
    assert (finding.op_type, finding.examples) == ("RealDiv", (2,))


def test_a_url_is_not_read_again(tf, looped, slices, tmp_path):
    (tmp_path / "zero").write_text("0")
    data = slices([f"file://{tmp_path}/zero"] * 2).map(tf.io.read_file).map(tf.strings.to_number)
    (finding,) = looped(lambda: data.map(tf.math.log).batch(2)).findings
    assert any("other than local files" in each for each in finding.details)


def test_windows_of_a_series(looped, slices):
    windows = slices(changed(np.nan, 25, array=Y)).window(5, 1, drop_remainder=True)
    (finding,) = looped(lambda: windows.flat_map(lambda w: w.batch(5)).shuffle(9).batch(4)).findings
    assert finding.examples == (25,) and "as NaN in row 25" in finding.message


def test_files_are_read_again_and_a_cache_is_not_written(tf, looped, slices, tmp_path):
    (tmp_path / "rows.csv").write_text("".join(f"{n - 6}\n" for n in range(20)))
    for number in range(9):
        (tmp_path / f"{number}.txt").write_text(str(number - 6))

    def inverse(text):
        return 1 / tf.strings.to_number(text)

    paths = [str(tmp_path / f"{number}.txt") for number in range(9)]
    lines = tf.data.TextLineDataset(str(tmp_path / "rows.csv")).map(inverse)
    for data in (
        lines.cache(str(tmp_path / "cache")),
        slices(paths).map(lambda path: inverse(tf.io.read_file(path))),
        tf.data.experimental.CsvDataset(str(tmp_path / "rows.csv"), [""]).map(inverse),
    ):
        recording = looped(lambda: data.batch(4))  # noqa: B023
        before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
        (finding,) = recording.findings
        assert (finding.op_type, finding.examples) == ("RealDiv", (6,))
        assert before == {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}


def test_the_search_leaves_shuffles_seeds_and_variables_alone(tf, slices, take_log):
    def batches(is_searched):
        tf.random.set_seed(1)
        generator = tf.random.Generator.from_seed(1)

        def jitter(x, y):
            return x + tf.random.normal([3], seed=2) + generator.normal([3]), y

        data = slices((ZEROS, Y)).shuffle(60, seed=3).map(take_log).map(jitter).batch(20)
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        data, total = data.with_options(options), tf.function(lambda x: tf.reduce_sum(x))
        with nbtfdbg.record() as recording:
            for x, _ in data:
                total(x)
        assert not is_searched or is_at_the_log(recording.findings[0])
        return [x.numpy().tobytes() for x, _ in data], tf.random.normal([]).numpy()

    assert batches(True) == batches(False)
    tf.random.set_seed(None)


def test_what_cannot_be_followed_is_said(tf, looped, slices, take_log, monkeypatch):
    scanned = slices(NANS).scan(0.0, lambda total, x: (total, x))
    (finding,) = looped(lambda: scanned.batch(8)).findings
    assert any("`scan` cannot be run aside" in each for each in finding.details)

    monkeypatch.setattr("nbtfdbg.runs.pipelines.MOST_WORK", 10)
    (finding,) = looped(lambda: slices((ZEROS, Y)).map(take_log).batch(8)).findings
    assert finding.op_type == "Placeholder"
    assert any("bound of work" in each for each in finding.details)


def test_healthy_pipelines_are_quiet_and_let_go(keras, tf, looped, slices, take_log):
    model, references = line_model(keras), []

    def make():
        source = tf.constant(X)
        references.append(weakref.ref(source))
        return slices((source, Y)).map(take_log).shuffle(60).batch(8)

    with nbtfdbg.record() as recording:
        model.fit(make(), verbose=0)
        model = None
        gc.collect()
        assert references[0]() is None
    recordings = [recording, looped(make)]
    gc.collect()
    assert references[1]() is None
    assert [each.findings for each in recordings] == [[], []]


def test_datasets_of_past_epochs_stay_within_the_budget(tf, slices):
    total, references = tf.function(lambda x: tf.reduce_sum(x)), []
    with nbtfdbg.record(memory_budget=2**22):
        for _ in range(6):
            source = tf.ones([4, 2**18])
            references.append(weakref.ref(source))
            for x in slices(source):
                total(x)
        gc.collect()
        assert [each() is None for each in references[:-1]] == [True] * 5


def test_a_faulty_pipeline_is_let_go_once_it_is_searched(tf, looped, slices):
    source = tf.constant(NANS)
    recording, reference = looped(lambda: slices(source).batch(8)), weakref.ref(source)
    source = None
    assert recording.findings[0].examples == (19, 44)
    gc.collect()
    assert reference() is None


def test_text_beside_the_numbers_tells_equal_rows_apart(tf, slices):
    divide = tf.function(lambda x, name: tf.reduce_sum(1 / x))
    data = slices((changed(0, 19, 44), [f"clip {number}" for number in range(60)]))
    with nbtfdbg.record() as recording:
        for batch in data.batch(8):
            divide(*batch)
    assert recording.findings[0].examples == (19,)
