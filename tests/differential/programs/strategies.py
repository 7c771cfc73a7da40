"""Distribution strategies, on two logical CPUs."""

import functools

import numpy as np
import tensorflow as tf
from differential.library import DRAWS_IN_FUNCTION, keras, layers
from differential.program import Fault, add, program
from differential.programs.common import (
    BATCH,
    batches,
    compiled,
    fit,
    network,
    regression,
    throughout,
    train,
)

COLLECTIVES = "CollectiveReduce"  # a replay does not sum the replicas' gradients
# What a function draws from a strategy's iterator is not kept.
DRAWN = "IteratorGetNext" if DRAWS_IN_FUNCTION else None


@functools.cache
def mirrored():
    """A second one in the same process would use the first one's keys for its collectives."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def one_device():
    return tf.distribute.OneDeviceStrategy("CPU:1")


def train_under(strategy, trial):
    with strategy().scope():
        model = compiled(network(layers.BatchNormalization()), "adam")
    train(trial, model, batches(*regression()))


def predict_under(strategy, trial):
    with strategy().scope():
        model = trial.keep(compiled(metrics=["mae"]))
    data = batches(*regression())
    throughout(trial, lambda: [model.evaluate(data, verbose=0), model.predict(data, verbose=0)])


def loop_under(make_strategy, trial):
    def replica_step(x, y):
        with tf.GradientTape() as tape:
            errors = tf.reduce_sum((model(x) - y) ** 2, axis=1)
            loss = tf.nn.compute_average_loss(errors, global_batch_size=BATCH)
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss

    @tf.function
    def step(batch):
        return strategy.reduce("SUM", strategy.run(replica_step, batch), axis=None)

    strategy = make_strategy()
    with strategy.scope():
        model, optimizer = trial.keep([network(), keras.optimizers.SGD(momentum=0.5)])
    data = strategy.experimental_distribute_dataset(batches(*regression()))
    throughout(trial, lambda: [step(batch) for batch in data])


WAYS = {
    "fit": train_under,
    "evaluate_and_predict": predict_under,
    "own_loop": loop_under,
}
for strategy in (mirrored, one_device):
    for name, way in WAYS.items():
        caveat = COLLECTIVES if strategy is mirrored and way is not predict_under else DRAWN
        function = functools.partial(way, strategy)
        add(f"strategies/{strategy.__name__}_{name}", function, cpus=2, caveat=caveat)


@program(cpus=2)
def one_device_steps_per_execution(trial):
    """Under `MirroredStrategy`, Keras itself fails with this option."""
    with one_device().scope():
        model = compiled(steps_per_execution=2)
    train(trial, model, batches(*regression()))


@program(cpus=2, caveat=COLLECTIVES)
def mirrored_made_and_saved_while_recording(trial):
    with trial.record(), mirrored().scope():
        model = trial.keep(compiled(network(layers.Dropout(0.2))))
        fit(trial, model, batches(*regression()))
        model.save(trial.folder / "model.keras")
    trial.keep(keras.models.load_model(trial.folder / "model.keras"))


@program(cpus=2, caveat=COLLECTIVES)
def mirrored_with_an_empty_replica(trial):
    with mirrored().scope():
        model = compiled()
    x, y = regression()
    train(trial, model, batches(x[:9], y[:9]))


@program(cpus=2, finding=Fault("nonfinite", "Placeholder", step=1))
def mirrored_with_nan_in_the_data(trial):
    with mirrored().scope():
        model = compiled(optimizer="adam")
    x, y = regression()
    x[7, 0] = np.nan
    train(trial, model, batches(x, y))


@program(cpus=2)
def ops_placed_on_two_devices(trial):
    @tf.function
    def step():
        with tf.device("CPU:1"):
            far.assign_add(tf.tanh(near))
        return near.assign(far / 2)

    near = trial.keep(tf.Variable([1.0, 2.0]))
    with tf.device("CPU:1"):
        far = trial.keep(tf.Variable([0.0, 0.0]))
    throughout(trial, step)
