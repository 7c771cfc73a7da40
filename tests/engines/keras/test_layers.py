"""`Recording.layers` of Keras models, against a `GradientTape` on saved weights."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tensor_stats
from nbtfdbg.diagnosis.layers.history import OUTPUT
from nbtfdbg.diagnosis.layers.outliers import outliers
from nbtfdbg.runs.handles import held

BATCH = 8
rng = np.random.default_rng(0)
X, Y = rng.standard_normal((43, 6), np.float32), rng.standard_normal((43, 1), np.float32)
IDS = rng.integers(0, 12, (24, 5)).astype(np.int32)


def perceptron(keras, optimizer="adam", **options):
    dense = keras.layers.Dense
    inner = [keras.Input((5,)), dense(4, "tanh", name="a"), dense(3, name="b", **options)]
    layers = [dense(5, "relu", name="first"), keras.Sequential(inner, name="inner")]
    last = [keras.layers.Activation("tanh", name="squash"), dense(1, name="last")]
    model = keras.Sequential([keras.Input((6,)), *layers, *last], name="net")
    model.compile(optimizer, "mse")
    return model


def fitted(keras, model, x=X, **options):
    """The recording, and the weights before each step and after the last."""
    saved = [model.get_weights()]
    keep = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: saved.append(model.get_weights())
    )
    with nbtfdbg.record() as recording:
        model.fit(x, Y[: len(x)], BATCH, shuffle=False, verbose=0, callbacks=[keep], **options)
    return recording, saved


def together(arrays):
    return tensor_stats(np.concatenate([np.ravel(each) for each in arrays]))


def taped(tf, model, layer, saved, step, x=X):
    """The statistics of a layer's gradient, weights and update."""
    model.set_weights(saved[step + 1])
    after = [each.numpy() for each in layer.trainable_weights]
    model.set_weights(saved[step])
    before = [each.numpy() for each in layer.trainable_weights]
    rows = slice(step % -(-len(x) // BATCH) * BATCH, None)
    inputs, targets = x[rows][:BATCH], Y[: len(x)][rows][:BATCH]
    with tf.GradientTape() as tape:
        predicted = tf.cast(model(inputs, training=True), tf.float32)
        loss = tf.keras.losses.MeanSquaredError()(targets, predicted) + sum(model.losses)
    gradients = map(tf.convert_to_tensor, tape.gradient(loss, layer.trainable_weights))
    return together(gradients), together(before), together(map(np.subtract, after, before))


def measured(history, step):
    at = history.steps.index(step)
    return history.gradient[at], history.weights[at], history.update[at]


def test_layers_have_the_bits_that_a_tape_gives(tf, keras, tmp_path):
    model = perceptron(keras)
    recording, saved = fitted(keras, model, epochs=2, validation_data=(X, Y))
    layers = recording.layers
    assert list(layers) == ["net", "first", "inner", "a", "b", "squash", "last"]
    assert all(each.steps == list(range(12)) for each in layers.values())  # a short batch too
    first, inner, squash, last = model.layers
    for step in 0, 5, 7, 11:
        for layer in first, *inner.layers, last:
            gradient, weights, update = measured(layers[layer.name], step)
            expected = taped(tf, model, layer, saved, step)
            assert (gradient, weights) == expected[:2]
            # TensorFlow's optimiser rewrites Adam's arithmetic, which a replay takes op by op.
            np.testing.assert_allclose(update, expected[2], rtol=1e-3, atol=1e-7)
        for whole in inner, model:
            expected = taped(tf, model, whole, saved, step)
            np.testing.assert_allclose(measured(layers[whole.name], step), expected, 1e-3, 1e-7)
        x = X[step % 6 * BATCH :][:BATCH]
        for layer in model.layers:
            assert layers[layer.name].output[step] == tensor_stats(x := layer(x))
    assert [stats.size for stats in measured(layers[squash.name], 0)] == [0, 0, 0]
    recording.save(tmp_path / "run")
    nbtfdbg.open(tmp_path / "run").save(tmp_path / "again")
    for name in "run", "again":
        opened = nbtfdbg.open(tmp_path / name).layers
        np.testing.assert_equal(*({k: vars(v) for k, v in x.items()} for x in (opened, layers)))


def test_a_gradient_is_taken_before_clipping_and_with_its_penalty(tf, keras):
    optimizer = keras.optimizers.SGD(0.125, global_clipnorm=1e-3)
    model = perceptron(keras, optimizer, kernel_regularizer="l2")
    model.layers[0].trainable = False
    model.compile(optimizer, "mse")
    recording, saved = fitted(keras, model, X[:16])
    for layer in *model.layers[1].layers, model.layers[-1]:
        expected = taped(tf, model, layer, saved, 1, X[:16])
        np.testing.assert_allclose(measured(recording.layers[layer.name], 1), expected, 1e-5, 1e-8)
    frozen = recording.layers["first"]
    assert frozen.output[0].size == BATCH * 5 and frozen.weights[0].size == 0


@pytest.mark.parametrize(("optimizer", "uses"), [("sgd", 1), ("adam", 2)])
def test_an_embedding_has_the_gradient_of_its_whole_table(tf, keras, optimizer, uses):
    ids, table = keras.Input((5,), dtype="int32"), keras.layers.Embedding(20, 3, name="table")
    looked_up = [table(ids), table(ids[:, ::-1])][:uses]
    joined = keras.layers.Concatenate()(looked_up) if uses > 1 else looked_up[0]
    model = keras.Model(ids, keras.layers.Dense(1)(keras.layers.Flatten()(joined)))
    model.compile(optimizer, "mse")
    recording, saved = fitted(keras, model, IDS)
    expected = taped(tf, model, table, saved, 2, IDS)
    np.testing.assert_allclose(measured(recording.layers["table"], 2), expected, 1e-4, 1e-8)


def test_an_embedding_that_is_also_the_output_layer(tf, keras):
    class Tied(keras.layers.Layer):
        def build(self, _):
            self.table = self.add_weight(name="table", shape=(40, 3))  # as many rows as are taken

        def call(self, ids):
            table = tf.convert_to_tensor(self.table)
            mean = tf.reduce_mean(tf.gather(table, ids), 1)
            return tf.reduce_max(tf.matmul(mean, table, transpose_b=True), 1, keepdims=True)

    model = keras.Sequential([keras.Input((5,), dtype="int32"), tied := Tied(name="tied")])
    model.compile("sgd", "mse")
    recording, saved = fitted(keras, model, IDS)
    expected = taped(tf, model, tied, saved, 2, IDS)
    np.testing.assert_allclose(measured(recording.layers["tied"], 2), expected, 1e-4, 1e-8)


def test_a_loss_scale_is_taken_out(tf, keras):
    model = perceptron(keras, keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD()))
    recording, saved = fitted(keras, model, X[:16])
    expected = taped(tf, model, model.layers[0], saved, 1, X[:16])
    np.testing.assert_allclose(measured(recording.layers["first"], 1), expected, 1e-4, 1e-8)


def test_a_loop_of_ones_own_and_namesakes(tf, keras):
    def tower(name):
        return keras.Sequential([keras.Input((6,)), keras.layers.Dense(1, name="out")], name=name)

    with nbtfdbg.record() as recording:
        left, right, optimizer = tower("left"), tower("right"), keras.optimizers.SGD(0.125)
        weights = left.trainable_weights + right.trainable_weights

        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(left(x) - right(x)))
            gradients = tape.gradient(loss, weights)
            optimizer.apply_gradients(zip(gradients, weights))
            return gradients

        optimizer.build(weights)
        last = [step(tf.constant(X)) for _ in range(3)][-1]
    assert set(recording.layers) == {"left", "left/out", "right", "right/out"}
    for name, gradients in ("left/out", last[:2]), ("right/out", last[2:]):
        np.testing.assert_allclose(recording.layers[name].gradient[2], together(gradients), 1e-5)


@pytest.mark.parametrize("has_table", [False, True])
def test_an_eager_loop_has_the_bits_of_its_own_tape(tf, keras, has_table, tmp_path):
    model, x, expected = perceptron(keras), X[:BATCH], []
    if has_table:
        table, x = keras.layers.Embedding(20, 3, name="first"), IDS[:BATCH]
        rest = keras.layers.Flatten(), keras.layers.Dense(1)
        model = keras.Sequential([keras.Input((5,), dtype="int32"), table, *rest])
    optimizer, weights, first = keras.optimizers.Adam(), model.trainable_weights, model.layers[0]
    optimizer.build(weights)
    with nbtfdbg.record() as recording:
        for _ in range(4):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x, training=True) - Y[:BATCH]))
            gradients = tape.gradient(loss, weights)
            optimizer.apply_gradients(zip(gradients, weights))
            expected.append(gradients[: len(first.weights)])
    history = recording.layers["first"]
    assert history.steps == [0, 1, 2, 3] and all(each.size for each in history.output)
    assert history.gradient == [together(map(tf.convert_to_tensor, each)) for each in expected]
    recording.save(tmp_path / "run")
    assert nbtfdbg.open(tmp_path / "run").layers["first"] == history


def test_the_lead_up_to_a_fault_has_every_step_and_the_layer_that_went_first(keras):
    x = np.tile(abs(X[:BATCH]), (150, 1))
    x[120 * BATCH, 0] = -1
    log = keras.layers.Lambda(keras.backend.log if hasattr(keras.backend, "log") else keras.ops.log)
    layers = [keras.layers.Rescaling(2, name="double"), log, keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((6,)), *layers])
    model.compile("adam", "mse")
    with nbtfdbg.record() as recording:
        model.fit(x, x[:, :1], BATCH, shuffle=False, verbose=0)
    history = recording.layers[log.name]
    assert {0, *range(100, 122), 149} <= set(history.steps) and len(history.steps) < 100
    assert [s for s, output in zip(history.steps, history.output) if output.nan] == [120]
    (loop,) = held(recording).surveys.loops()
    (first,) = outliers(loop)
    assert (loop.layers[first.layer].name, *first[1:4]) == (log.name, OUTPUT, 120, "spoiled")


def test_a_run_far_beyond_the_budget_is_covered_from_its_first_step(keras):
    model = keras.Sequential([keras.Input((1024,)), keras.layers.Dense(1, name="only")])
    model.compile(keras.optimizers.SGD(1e-4), "mse")
    x = np.random.default_rng(0).standard_normal((320, 1024), np.float32)
    saved = [model.get_weights()]
    keep = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: saved.append(model.get_weights())
    )
    with nbtfdbg.record(memory_budget=2**23) as recording:  # 128 KiB a step, and 50 MiB in all
        model.fit(x, x[:, :1], 32, epochs=40, verbose=0, callbacks=[keep])
    history, memory = recording.layers["only"], held(recording).store.memory
    assert (history.steps[0], history.steps[-1]) == (0, 399) and max(np.diff(history.steps)) < 60
    assert history.weights == [together(saved[step]) for step in history.steps]
    assert memory.dropped_runs > 300 and memory.value_bytes <= memory.budget


def test_a_model_that_is_not_trained_has_no_histories(keras):
    model = perceptron(keras)
    with nbtfdbg.record() as recording:
        model.evaluate(X, Y, verbose=0)
    assert recording.layers == {}
