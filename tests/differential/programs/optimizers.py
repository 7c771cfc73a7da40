"""A program for each optimizer and schedule that Keras exports, and for their shared options."""

import functools

import tensorflow as tf
from differential.library import keras, layers, optimizers, schedules
from differential.program import add, program
from differential.programs.common import (
    batches,
    compiled,
    exports,
    floats,
    integers,
    regression,
    train,
)

OPTIMIZERS = {
    "Adadelta": dict,
    "Adafactor": dict,
    "Adagrad": dict,
    "Adam": lambda: {"amsgrad": True},
    "Adamax": dict,
    "AdamW": dict,
    "Ftrl": lambda: {"l1_regularization_strength": 0.001},
    "Lamb": dict,
    "Lion": dict,
    "LossScaleOptimizer": lambda: {"inner_optimizer": optimizers.SGD(), "dynamic_growth_steps": 2},
    "MultiOptimizer": lambda: {
        "optimizer_map": optimizers.OptimizerMap(optimizers.SGD(), {".*bias": optimizers.Adam()})
    },
    "Muon": lambda: {"ns_steps": 2},
    "Nadam": dict,
    "RMSprop": lambda: {"centered": True, "momentum": 0.5},
    "ScheduleFreeAdamW": dict,
    "SGD": lambda: {"momentum": 0.9, "nesterov": True},
}
SCHEDULES = {
    "CosineDecay": (0.01, 4, 0.1, "cosine", 0.05, 2),
    "CosineDecayRestarts": (0.05, 2),
    "ExponentialDecay": (0.05, 2, 0.5),
    "InverseTimeDecay": (0.05, 2, 0.5),
    "PiecewiseConstantDecay": ([1, 4], [0.05, 0.02, 0.01]),
    "PolynomialDecay": (0.05, 4),
}
OPTIONS = {
    "accumulation": {"gradient_accumulation_steps": 2},
    "clipnorm": {"clipnorm": 0.1},
    "clipvalue": {"clipvalue": 0.1},
    "ema": {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2},
    "ema_at_the_end": {"use_ema": True, "ema_momentum": 0.5},
    "global_clipnorm": {"global_clipnorm": 0.1},
    "weight_decay": {"weight_decay": 0.1},
}


def train_with(make_optimizer, trial):
    """The embedding has a sparse gradient, which optimizers apply with other ops."""
    stack = [layers.Embedding(6, 2), layers.Flatten(), layers.Dense(2, use_bias=False)]
    model = keras.Sequential([keras.Input([2], dtype="int32"), *stack, layers.Dense(1)])
    train(trial, compiled(model, make_optimizer()), batches(integers(6, 2), floats(1)))


def train_with_optimizer(name, trial):
    train_with(lambda: getattr(optimizers, name)(**OPTIMIZERS[name]()), trial)


def train_with_schedule(name, trial):
    schedule = getattr(schedules, name)(*SCHEDULES[name])
    train(trial, compiled(optimizer=optimizers.SGD(schedule)), batches(*regression()))


for name in exports(optimizers):
    if name in OPTIMIZERS:
        covers = (name, "OptimizerMap") if name == "MultiOptimizer" else (name,)
        function = functools.partial(train_with_optimizer, name)
        add(f"optimizers/{name}", function, covers=tuple(f"optimizers.{each}" for each in covers))
for name in exports(schedules):
    if name in SCHEDULES:
        function = functools.partial(train_with_schedule, name)
        add(f"optimizers/{name}", function, covers=(f"optimizers.schedules.{name}",))
for name, keywords in OPTIONS.items():
    make = functools.partial(optimizers.SGD, **keywords)
    add(
        f"optimizers/{name}",
        functools.partial(train_with, make),
        needs_keras_3=name == "accumulation",
    )


class SignDescent(optimizers.Optimizer):
    def update_step(self, gradient, variable, learning_rate):
        self.assign_sub(variable, learning_rate * tf.sign(gradient))


class Harmonic(schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.05 / (1 + tf.cast(step, "float32"))


@program(
    covers=("optimizers.Optimizer", "optimizers.schedules.LearningRateSchedule"), needs_keras_3=True
)
def own_optimizer_and_schedule(trial):
    train(trial, compiled(optimizer=SignDescent(Harmonic())), batches(*regression()))


@program(needs_keras_3=True)
def fixed_loss_scale(trial):
    """Keras cannot unscale a sparse gradient, so this model has no embedding."""
    train(trial, compiled(optimizer=optimizers.SGD(loss_scale_factor=8.0)), batches(*regression()))
