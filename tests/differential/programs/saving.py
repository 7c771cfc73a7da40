"""Models that are saved, loaded and copied within the recording, and then go on training."""

import copy
import functools
import pickle

import tensorflow as tf
from differential.library import keras, layers
from differential.program import add, program
from differential.programs.common import (
    batches,
    compiled,
    fit,
    floats,
    network,
    regression,
    throughout,
    train,
    words,
)


def through_file(name, model, folder):
    model.save(folder / name)
    return keras.models.load_model(folder / name)


def through_weights_file(model, folder):
    model.save_weights(folder / "model.weights.h5")
    twin = compiled(keras.models.clone_model(model), "adam")
    twin.optimizer.build(twin.trainable_weights)
    twin.load_weights(folder / "model.weights.h5")
    return twin


def through_legacy_file(model, folder):
    model.save(folder / "model.h5")
    return compiled(keras.models.load_model(folder / "model.h5", compile=False))


def through_checkpoint(model, folder):
    twin = compiled(keras.models.clone_model(model))
    path = tf.train.Checkpoint(weights=list(model.weights)).save(folder / "checkpoint")
    tf.train.Checkpoint(weights=list(twin.weights)).restore(path).assert_consumed()
    return twin


COPIERS = {
    "keras_file": functools.partial(through_file, "model.keras"),
    "legacy_h5_file": through_legacy_file,
    "weights_file": through_weights_file,
    "checkpoint": through_checkpoint,
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "clone_model": lambda model, _: compiled(keras.models.clone_model(model)),
    "json": lambda model, _: compiled(keras.models.model_from_json(model.to_json())),
}


def train_a_copy(copier, trial):
    model, data = compiled(network(layers.Dropout(0.2)), "adam"), batches(*regression()).take(2)
    with trial.record():
        fit(trial, trial.keep(model), data)
        twin = trial.keep(copier(model, trial.folder))
        fit(trial, twin, data)
    # What was made during the recording must copy after it as well.
    trial.keep(copier(twin, trial.folder))


for name, copier in COPIERS.items():
    add(f"saving/{name}", functools.partial(train_a_copy, copier))


@program
def pickle_between_grouped_steps(trial):
    model, data = compiled(steps_per_execution=2), batches(*regression())
    with trial.record():
        fit(trial, trial.keep(model), data)
        trial.keep([pickle.loads(pickle.dumps(model)), copy.deepcopy(model)])


@program
def weights_loaded_over_training(trial):
    model, data, path = compiled(), batches(*regression()), trial.folder / "start.weights.h5"
    model.save_weights(path)
    with trial.record():
        fit(trial, trial.keep(model), data)
        model.load_weights(path)
        fit(trial, model, data)


@keras.saving.register_keras_serializable("differential")
class Scaling(layers.Layer):
    """Keras works its config out from the signature of `__init__`."""

    def __init__(self, factor, offset=0.0, **keywords):
        super().__init__(**keywords)
        self.factor, self.offset = factor, offset

    def call(self, x):
        return x * self.factor + self.offset


@keras.saving.register_keras_serializable("differential")
class Negation(layers.Layer):
    def call(self, x):
        return -x


@program
def own_layers(trial):
    with trial.record():
        model = compiled(network(Scaling(0.5, offset=0.1), Negation()))
        trial.keep(model.to_json().count("factor"))
        twin = trial.keep(through_file("model.keras", model, trial.folder))
        fit(trial, twin, batches(*regression()))


CONFIGURED = {
    "losses": "huber",
    "metrics": "MeanAbsoluteError",
    "optimizers": "adam",
}


@program(
    covers=(
        *(f"{kind}.{way}" for kind in CONFIGURED for way in ("get", "serialize", "deserialize")),
        *(f"optimizers.schedules.{way}" for way in ("serialize", "deserialize")),
    )
)
def compiled_from_configs(trial):
    def rebuilt(module, thing):
        return module.deserialize(module.serialize(thing))

    schedules = keras.optimizers.schedules
    with trial.record():
        loss, metric, optimizer = (
            rebuilt(module := getattr(keras, kind), module.get(name))
            for kind, name in CONFIGURED.items()
        )
        optimizer.learning_rate = rebuilt(schedules, schedules.CosineDecay(0.01, 4))
        model = trial.keep(compiled(optimizer=optimizer, loss=loss, metrics=[metric]))
        fit(trial, model, batches(*regression()))


@program
def vocabulary(trial):
    stack = [layers.TextVectorization(output_mode="count"), layers.Dense(1)]
    stack[0].adapt(without_labels(data := batches(words(1), floats(1))))
    model = compiled(keras.Sequential([keras.Input([1], dtype="string"), *stack]))
    with trial.record():
        twin = trial.keep(through_file("model.keras", model, trial.folder))
        fit(trial, twin, data)
    trial.keep(twin.layers[0].get_vocabulary())


def without_labels(data):
    return data.map(lambda x, y: x)


@program(needs_keras_3=True)
def export(trial):
    model, (x, y) = trial.keep(compiled()), regression()
    with trial.record():
        fit(trial, model, batches(x, y))
        model.export(trial.folder, verbose=False)
        loaded = tf.saved_model.load(trial.folder)
        trial.keep(loaded.serve(x))


@program(covers=("layers.TFSMLayer",), needs_keras_3=True)
def exported_model_as_a_layer(trial):
    network(outputs=2).export(trial.folder, verbose=False)
    stack = [keras.Input([3]), layers.TFSMLayer(str(trial.folder)), layers.Dense(1)]
    train(trial, compiled(keras.Sequential(stack)), batches(*regression()))


class Line(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(floats(1)[:3])
        pairs = tf.lookup.KeyValueTensorInitializer(["ant", "bee"], [0, 1])
        self.table = tf.lookup.StaticHashTable(pairs, 2)

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def __call__(self, x):
        return tf.tanh(x @ self.weights)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look_up(self, keys):
        return tf.gather(self.weights, self.table.lookup(keys))

    @tf.function(input_signature=[])
    def decay(self):
        return self.weights.assign(self.weights * 0.9)


def loaded_line(trial):
    line = Line()
    tf.saved_model.save(line, trial.folder, line.__call__)
    loaded = tf.saved_model.load(trial.folder)
    trial.keep(loaded.weights)
    return loaded


@program
def saved_model_called(trial):
    loaded, x = loaded_line(trial), tf.constant(floats(3))
    serve = loaded.signatures["serving_default"]
    throughout(trial, lambda: [loaded(x), loaded.decay(), serve(x=x)])


@program
def saved_model_with_a_table(trial):
    loaded, keys = loaded_line(trial), tf.constant(words())
    throughout(trial, lambda: loaded.look_up(keys))


@program
def saved_model_made_while_recording(trial):
    with trial.record():
        loaded = loaded_line(trial)
        trial.keep(loaded(floats(3)))
    trial.keep(loaded.decay())


@program
def saved_model_fine_tuned(trial):
    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((loaded(x) - y) ** 2)
        loaded.weights.assign_sub(0.1 * tape.gradient(loss, loaded.weights))
        return loss

    loaded, data = loaded_line(trial), batches(*regression())
    throughout(trial, lambda: [step(x, y) for x, y in data])


@program
def saved_model_fine_tuned_eagerly(trial):
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((loaded(x) - y) ** 2)
        loaded.weights.assign_sub(0.1 * tape.gradient(loss, loaded.weights))
        return loss

    loaded, (x, y) = loaded_line(trial), regression()
    throughout(trial, step)


@program
def checkpoint_of_an_iterator(trial):
    @tf.function
    def add_up(x):
        return total.assign_add(tf.reduce_sum(x))

    total, iterator = trial.keep(tf.Variable(0.0)), iter(without_labels(batches(*regression())))
    checkpoint = tf.train.Checkpoint(total=total, iterator=iterator)
    manager = tf.train.CheckpointManager(checkpoint, trial.folder, max_to_keep=1)
    with trial.record():
        add_up(next(iterator))
        manager.save()
        add_up(next(iterator))
        manager.restore_or_initialize()
        trial.keep([add_up(x) for x in iterator])
