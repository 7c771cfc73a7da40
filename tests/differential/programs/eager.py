"""Loops that run op by op."""

import functools

import tensorflow as tf
from differential.program import add
from support.eager_programs import PROGRAMS


def run(function, trial):
    with trial.record():
        trial.keep(function(tf, tf.keras))


for name, function in PROGRAMS.items():
    add(f"eager/{name}", functools.partial(run, function))
