"""Whichever Keras the environment has: Keras 3, Keras 2 or `tf_keras`."""

import importlib

import tensorflow as tf

IS_KERAS_3 = hasattr(tf.keras, "ops")
# Of Keras 3, `tf.keras` is another set of exports.
keras = importlib.import_module("keras") if IS_KERAS_3 else tf.keras
DRAWS_IN_FUNCTION = not IS_KERAS_3 or int(keras.version().split(".")[1]) < 16
callbacks, layers, losses = keras.callbacks, keras.layers, keras.losses
metrics, optimizers, schedules = keras.metrics, keras.optimizers, keras.optimizers.schedules


def generator_state():
    """Of the generator that seeds Keras's layers and initialisers."""
    if IS_KERAS_3:
        seeds = importlib.import_module("keras.src.random.seed_generator")
        return seeds.global_seed_generator().state
    backend = importlib.import_module(keras.backend.clear_session.__module__)
    return repr(backend._SEED_GENERATOR.generator.getstate())


def steps_per_execution(model):
    """Keras 2 has it in a variable, from when the model is compiled."""
    if IS_KERAS_3:
        return model.steps_per_execution
    variable = model._steps_per_execution
    return None if variable is None else variable.numpy()
