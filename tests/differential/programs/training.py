"""The ways to train in Keras: its options, its other loops, and `steps_per_execution`."""

import functools

import numpy as np
import tensorflow as tf
from differential.library import keras, layers
from differential.program import add, program
from differential.programs.common import (
    BATCH,
    EXAMPLES,
    INEXACT,
    batches,
    compiled,
    fit,
    floats,
    fractions,
    integers,
    network,
    regression,
    throughout,
    train,
    untuned,
    words,
)


# Each of these gives a model, the data for `fit`, and its options.
def short_last_batch():
    return network(), [batches(*regression())], {"epochs": 2}


def shuffled_arrays():
    return network(layers.Dropout(0.2)), regression(), {"epochs": 2, "shuffle": True}


def shuffled_dataset():
    examples = tf.data.Dataset.from_tensor_slices(regression())
    return network(), [untuned(examples.shuffle(EXAMPLES).batch(BATCH))], {"epochs": 2}


def validation_split():
    return network(layers.BatchNormalization()), regression(), {"validation_split": 0.3}


def validation_data():
    options = {"validation_data": batches(*regression()), "validation_steps": 2, "epochs": 2}
    return network(), [batches(*regression())], options


def slices(x, y):
    return [(x[at : at + BATCH], y[at : at + BATCH]) for at in range(0, EXAMPLES, BATCH)]


def generator():
    def endless():
        while True:
            yield from pairs

    pairs = slices(*regression())
    return network(), [endless], {"steps_per_epoch": 4}


def unknown_length():
    data = batches(*regression()).filter(lambda x, y: True)
    return network(), [data], {"epochs": 2}


def steps_per_epoch():
    return network(), [batches(*regression()).repeat()], {"steps_per_epoch": 5, "epochs": 2}


def data_runs_out():
    return network(), [batches(*regression())], {"steps_per_epoch": 2, "epochs": 3}


class Shuffling(keras.utils.Sequence):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.pairs, self.random = slices(*regression()), np.random.default_rng(0)

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        return self.pairs[index]

    def on_epoch_end(self):
        self.random.shuffle(self.pairs)


def py_dataset():
    return network(), [Shuffling()], {"epochs": 2, "shuffle": True}


def dict_inputs():
    inputs = {"age": keras.Input([1]), "town": keras.Input([1], dtype="string")}
    town = layers.StringLookup(vocabulary=["ant", "bee"], output_mode="one_hot")(inputs["town"])
    joined = layers.concatenate([inputs["age"], layers.Rescaling(1)(town)])
    data = batches({"age": floats(1), "town": words(1)}, floats(1))
    return keras.Model(inputs, layers.Dense(1)(joined)), [data], {}


def ragged_inputs():
    ids = keras.Input([None], dtype="int32", ragged=True)
    mean = layers.Lambda(lambda x: tf.reduce_mean(x, axis=1), output_shape=(2,))
    model = keras.Model(ids, layers.Dense(1)(mean(layers.Embedding(5, 2)(ids))))
    rows = tf.RaggedTensor.from_tensor(integers(5, 3), lengths=1 + integers(3))
    return model, [batches(rows, floats(1))], {}


def sparse_inputs():
    x, y = regression()
    model = keras.Sequential([keras.Input([3], sparse=True), layers.Dense(1)])
    return model, [batches(tf.sparse.from_dense(np.maximum(x, 0)), y)], {}


def sample_weights():
    return network(), [batches(*regression(), fractions())], {}


def tf_random_in_a_layer():
    noise = layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)) / 9, output_shape=(4,))
    return network(noise), [batches(*regression())], {}


def fit_throughout(setup, steps_per_execution, trial):
    """The first `fit` traces the step, so the recording finds the function already in use."""
    model, data, options = setup()
    trial.keep(compiled(model, steps_per_execution=steps_per_execution))
    fit(trial, model, *data, **options)
    train(trial, model, *data, **options)


def fit_when_recording(setup, steps_per_execution, trial):
    model, data, options = setup()
    train(trial, compiled(model, steps_per_execution=steps_per_execution), *data, **options)


for setup in (
    *(short_last_batch, shuffled_arrays, shuffled_dataset, validation_split, validation_data),
    *(generator, unknown_length, steps_per_epoch, data_runs_out, py_dataset, dict_inputs),
    *(ragged_inputs, sparse_inputs, sample_weights, tf_random_in_a_layer),
):
    name, caveat = setup.__name__, INEXACT if setup is tf_random_in_a_layer else None
    add(f"training/{name}", functools.partial(fit_throughout, setup, 1), caveat=caveat)
    for suffix, way in (("", fit_when_recording), ("_traced_before", fit_throughout)):
        add(f"steps_per_execution/{name}{suffix}", functools.partial(way, setup, 2), caveat=caveat)


def evaluate_and_predict(trial, **options):
    model, data = trial.keep(compiled(metrics=["mae"], **options)), batches(*regression())
    throughout(trial, lambda: [model.evaluate(data, verbose=0), model.predict(data, verbose=0)])


def fit_with(trial, **options):
    model = compiled(network(layers.Dropout(0.2)), **options)
    train(trial, model, batches(*regression()))


add("training/evaluate_and_predict", evaluate_and_predict)
add(
    "steps_per_execution/evaluate_and_predict",
    functools.partial(evaluate_and_predict, steps_per_execution=2),
)
add("steps_per_execution/longer_than_an_epoch", functools.partial(fit_with, steps_per_execution=8))
add("steps_per_execution/xla", functools.partial(fit_with, steps_per_execution=2, jit_compile=True))
add("training/xla", functools.partial(fit_with, jit_compile=True))
add("training/xla_prediction", functools.partial(evaluate_and_predict, jit_compile=True))
add(
    "training/run_eagerly",
    functools.partial(fit_with, run_eagerly=True),
)


def train_in_precision(policy, trial):
    keras.mixed_precision.set_global_policy(policy)  # until the next execution begins
    train(trial, compiled(network(layers.BatchNormalization())), batches(*regression()))


for policy in ("mixed_bfloat16", "float64"):
    add(f"training/{policy}", functools.partial(train_in_precision, policy))


def train_with_loss_scale(scale, trial):
    keras.mixed_precision.set_global_policy("mixed_float16")
    optimizer = keras.mixed_precision.LossScaleOptimizer(
        keras.optimizers.SGD(), initial_scale=scale, dynamic_growth_steps=2
    )
    train(trial, compiled(optimizer=optimizer), batches(*regression()), epochs=2)


add("training/mixed_float16", functools.partial(train_with_loss_scale, 8.0))
# The first gradients overflow, which is how the optimizer finds its scale, and no fault.
add("training/loss_scale_backs_off", functools.partial(train_with_loss_scale, 2.0**17))


@program
def class_weights(trial):
    model = compiled(network(activation="sigmoid"), loss="bce", weighted_metrics=["accuracy"])
    train(trial, model, floats(3), integers(2), class_weight={0: 1.0, 1: 3.0})


@program
def on_batch(trial):
    model, (x, y) = trial.keep(compiled(optimizer="adam")), regression()

    def each():
        return [model.train_on_batch(x, y), model.test_on_batch(x, y), model.predict_on_batch(x)]

    throughout(trial, each)


@program
def several_outputs(trial):
    x = keras.Input([3])
    model = keras.Model(x, {"size": layers.Dense(1)(x), "kind": layers.Dense(2, "softmax")(x)})
    losses = {"size": "mse", "kind": "sparse_categorical_crossentropy"}
    compiled(model, loss=losses, loss_weights={"size": 0.5, "kind": 2.0})
    train(trial, model, batches(floats(3), {"size": floats(1), "kind": integers(2)}))


@program
def unfreezing(trial):
    model, data = trial.keep(network()), batches(*regression())
    with trial.record():
        for is_trainable in (False, True):
            model.layers[0].trainable = is_trainable
            fit(trial, compiled(model), data)


@program
def sweep_with_cleared_sessions(trial):
    data = batches(*regression())
    with trial.record():
        for rate in (0.01, 0.1):
            fit(trial, compiled(optimizer=keras.optimizers.SGD(rate)), data)
            keras.backend.clear_session()


class Adversaries(keras.Model):
    def __init__(self):
        super().__init__()
        self.forger, self.critic = network(outputs=3), network()
        self.steppers = [keras.optimizers.SGD(0.01), keras.optimizers.SGD(0.02)]
        self.seeds = keras.random.SeedGenerator(1)
        self.built = True

    def train_step(self, data):
        real, _ = data
        with tf.GradientTape(persistent=True) as tape:
            forged = self.critic(self.forger(keras.random.normal(tf.shape(real), seed=self.seeds)))
            losses = {
                "forger": tf.reduce_mean(tf.nn.softplus(-forged)),
                "critic": tf.reduce_mean(tf.nn.softplus(forged - self.critic(real))),
            }
        for (name, loss), optimizer in zip(losses.items(), self.steppers):
            weights = getattr(self, name).trainable_weights
            optimizer.apply(tape.gradient(loss, weights), weights)
        return losses


@program(needs_keras_3=True)
def own_train_step(trial):
    model = Adversaries()
    model.compile(optimizer=None)
    train(trial, model, batches(*regression()))
    trial.keep(model.steppers)


def loop_with(trial, wrap):
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss

    model, optimizer = trial.keep([network(layers.Dropout(0.2)), keras.optimizers.Adam()])
    data, wrapped = batches(*regression()), wrap(step)
    throughout(trial, lambda: [wrapped(x, y) for x, y in data])


@program
def own_loop(trial):
    loop_with(trial, tf.function)


@program
def own_eager_loop(trial):
    loop_with(trial, lambda step: step)
