"""All that differs between Keras 3, Keras 2 and `tf_keras`. Nothing else asks which one it has."""

from __future__ import annotations

LIBRARIES = ("keras", "tf_keras")

# The functions that are given an iterator, and draw their batches from it. With each, whether it
# joins the results of its steps, or gives those of the last. Keras 3.16 uses its one only with
# `steps_per_execution`.
DRAWING_FUNCTIONS = {
    "multi_step_on_iterator": False,
    "train_function": False,
    "test_function": False,
    "predict_function": True,
}
# The functions that those call for each batch. Keras 2 has one only under XLA.
STEP_FUNCTIONS = ("one_step_on_data", "run_step")
