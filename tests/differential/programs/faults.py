"""Programs that go wrong. They must do so to the bit as they do unrecorded, and be told why."""

import functools

import numpy as np
import tensorflow as tf
from differential.library import keras, layers
from differential.program import Fault, add, program
from differential.programs.common import (
    batches,
    compiled,
    fit,
    floats,
    fractions,
    integers,
    network,
    regression,
    train,
    words,
)

# Example 6 is row 2 of step 1, and example 9 is row 1 of the short last batch.
BAD_ROW = Fault("nonfinite", "Placeholder", step=1, rows=(2,))
BAD_INDEX = Fault("error", "Gather", step=1)
OP_ERROR = "InvalidArgumentError"


def spoiled(example=6):
    x, y = regression()
    x[example, 1] = np.nan
    return batches(x, y)


def train_on_nan(trial, **options):
    train(trial, compiled(optimizer="adam", **options), spoiled())


for name, options in {
    "nan_in_the_data": {},
    "nan_under_xla": {"jit_compile": True},
    "nan_with_steps_per_execution": {"steps_per_execution": 2},
}.items():
    add(f"faults/{name}", functools.partial(train_on_nan, **options), finding=BAD_ROW)


@program(finding=Fault("nonfinite", "Placeholder", step=2, rows=(1,)))
def nan_in_the_short_last_batch(trial):
    train(trial, compiled(), spoiled(9))


@program(finding=BAD_ROW)
def nan_in_the_validation_data(trial):
    train(trial, compiled(), batches(*regression()), validation_data=spoiled())


@program(finding=BAD_ROW)
def nan_ends_the_fit(trial):
    train(trial, compiled(), spoiled(), epochs=2, callbacks=[keras.callbacks.TerminateOnNaN()])


@program(finding=BAD_ROW)
def nan_beside_a_string_lookup(trial):
    word, number = keras.Input([1], dtype="string"), keras.Input([1])
    vector = layers.Embedding(3, 2)(layers.StringLookup(vocabulary=["ant", "bee"])(word))
    output = layers.Dense(1)(layers.concatenate([layers.Flatten()(vector), number]))
    (numbers := floats(1))[6] = np.nan
    model = compiled(keras.Model((word, number), output))
    train(trial, model, batches((words(1), numbers), floats(1)))


@program(finding=Fault("nonfinite", "Log", step=1))
def log_of_zero(trial):
    (x := fractions(3))[6, 0] = 0
    model = keras.Sequential([keras.Input([3]), layers.Lambda(tf.math.log), layers.Dense(1)])
    train(trial, compiled(model), batches(x, floats(1)))


@program(finding=Fault("nonfinite", step=2))
def nan_weights_that_are_put_back(trial):
    """The last batch's loss is finite and its gradient is not, so only the weights show it."""

    def loss(labels, predictions):
        return tf.sqrt(tf.reduce_sum((labels * predictions) ** 2))

    model, (x, y) = trial.keep(compiled(loss=loss)), regression()
    y[8:], sound = 0, model.get_weights()
    with trial.record():
        fit(trial, model, batches(x, y))
        model.set_weights(sound)


@program(finding=Fault("nonfinite_at_start"))
def nan_weights_at_the_start(trial):
    model = compiled()
    fit(trial, model, spoiled())
    train(trial, model, batches(*regression()))


def train_on_a_bad_index(trial, **options):
    (ids := integers(5, 2))[6, 1] = 99
    stack = [keras.Input([2], dtype="int32"), layers.Embedding(5, 2), layers.Flatten()]
    model = compiled(keras.Sequential([*stack, layers.Dense(1)]), **options)
    train(trial, model, batches(ids, floats(1)))


add("faults/bad_index", train_on_a_bad_index, finding=BAD_INDEX, raises=OP_ERROR)
add(
    "faults/bad_index_with_steps_per_execution",
    functools.partial(train_on_a_bad_index, steps_per_execution=2),
    finding=BAD_INDEX,
    raises=OP_ERROR,
)
# XLA reads the nearest row, and raises nothing.
add(
    "faults/bad_index_under_xla",
    functools.partial(train_on_a_bad_index, jit_compile=True),
    finding=BAD_INDEX,
)


@program(finding=Fault("error", "SparseSoftmax", step=1), raises=OP_ERROR)
def bad_label(trial):
    (labels := integers(3))[6] = 3
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    train(trial, compiled(network(outputs=3), loss=loss), batches(floats(3), labels))


@program(finding=Fault("error", "StringToNumber", step=1), raises=OP_ERROR)
def string_that_is_no_number(trial):
    parse = tf.function(tf.strings.to_number)
    with trial.record():
        for text in ("1.5", "n/a"):
            trial.keep(parse(tf.constant(["2", text])))


@program(finding=Fault("nonfinite", "Log", step=1))
def nan_in_a_saved_model(trial):
    module = tf.Module()
    module.scale = tf.Variable(2.0)
    module.log = tf.function(lambda x: tf.math.log(module.scale * x), [tf.TensorSpec([])])
    tf.saved_model.save(module, trial.folder)
    loaded = tf.saved_model.load(trial.folder)
    with trial.record():
        trial.keep([loaded.log(x) for x in (1.0, -1.0, 2.0)])
