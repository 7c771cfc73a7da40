"""Programs that differ on purpose, to show that the comparison can fail. The suite lacks them."""

import itertools
import os
import random
import signal
import time
import warnings

import numpy as np
import tensorflow as tf
from differential.library import IS_KERAS_3, keras
from differential.program import Fault, add
from differential.programs.common import compiled, jitter_in_a_loop

calls = itertools.count()


def plant(name, deed=None, argument=2.0, **expectations):
    """`deed` gets the trial and a model, in the recorded execution only."""

    def function(trial):
        model = trial.keep(compiled())
        with trial.record():
            trial.keep(tf.function(tf.math.log)(tf.constant(argument)))
        if deed is not None and trial.is_recorded:
            deed(trial, model)

    add(f"planted/{name}", function, **expectations)


def last_bit(trial, model):
    weights = model.get_weights()
    weights[0][2, 1] = np.nextafter(weights[0][2, 1], np.float32(9))
    model.set_weights(weights)


def draw_from_keras(trial, model):
    keras.random.normal([]) if IS_KERAS_3 else keras.initializers.GlorotUniform()([1])


def sign_of_zero(trial, model):
    model.weights[1].assign(-model.weights[1])


def changed_by_saving(trial, model):
    trial.kept.append(Saved(trial))


class Saved(dict):
    """Holds whether the recording's file is there, whenever it is read."""

    def __init__(self, trial):
        self.path = trial.folder.parent / "run.nbtfdbg"

    def items(self):
        return [("saved", self.path.exists())]


def unsteady(trial):
    with trial.record():
        trial.keep(tf.function(tf.square)(tf.constant(float(next(calls)))))


def idle(trial):
    with trial.record():
        trial.keep(1)


def unchecked(trial):
    """What a seeded op draws inside a loop cannot be kept."""
    with trial.record():
        trial.keep(tf.function(lambda: jitter_in_a_loop(tf.zeros([2])))())


plant("nothing")
plant("last_bit", last_bit)
plant("sign_of_zero", sign_of_zero)
plant("optimizer", lambda trial, model: model.optimizer.iterations.assign_add(1))
plant("python_generator", lambda *_: random.random())
plant("numpy_generator", lambda *_: np.random.rand())
plant("op_seeds", lambda *_: tf.random.normal([]))
plant("tensorflow_generator", lambda *_: tf.random.get_global_generator().normal([]))
plant("keras_generator", draw_from_keras)
plant("exception", lambda *_: {}["key"])
plant("printed", lambda *_: print("Hello"))
plant("printed_natively", lambda *_: os.write(2, b"Hello\n"))
plant("warned", lambda *_: warnings.warn("Hello", stacklevel=1))
plant("changed_by_saving", changed_by_saving)
plant("unexpected_finding", argument=-1.0)
plant("missing_finding", finding=Fault("nonfinite"))
plant("other_finding", argument=-1.0, finding=Fault("nonfinite", "Sqrt"))
plant("missing_exception", raises="KeyError")
add("planted/unsteady", unsteady)
add("planted/idle", idle)
add("planted/unchecked", unchecked)
add("planted/crash", lambda trial: signal.raise_signal(signal.SIGKILL))
add("planted/hang", lambda trial: time.sleep(600))
