"""Runs a program from a known start, and reduces all that it did to values that can be compared."""

import contextlib
import hashlib
import os
import random
import re
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf
from differential.library import IS_KERAS_3, generator_state, keras, steps_per_execution
from differential.program import Trial
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import polymorphic_function

SEED = 7
OUTPUT = "output.txt"
# Times, addresses, counters in names, and the padding around them differ between any two runs.
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|\d+(?:[mu]?s\b)?|\s+")
_UNFINISHED_BAR = re.compile("\x1b\\[37m━")


@dataclass
class Outcome:
    trial: Trial
    error: BaseException | None = None
    values: dict = field(default_factory=dict)
    remarks: list = field(default_factory=list)  # the lines that it printed, and its warnings


def execute(program, folder, is_recorded):
    """`folder` gets the output, and a folder for the program's files."""
    files = folder / "files"
    files.mkdir()
    outcome = Outcome(Trial(files, is_recorded))
    _start_afresh()
    with overheard(folder, outcome.remarks):
        try:
            program.function(outcome.trial)
        except (Exception, KeyboardInterrupt) as error:
            outcome.error = error
        outcome.values = observe(outcome)
    return outcome


def _start_afresh():
    keras.backend.clear_session()
    keras.mixed_precision.set_global_policy("float32")
    keras.utils.set_random_seed(SEED)
    tf.random.get_global_generator().reset_from_seed(SEED)
    # It counts traces by code object, so it would warn in whichever run happened to be fifth.
    polymorphic_function._frequent_tracing_detector_manager._detectors.clear()


@contextlib.contextmanager
def overheard(folder, remarks):
    """Adds to `remarks` what the block prints, from C++ too, and what it warns of."""
    path = folder / OUTPUT
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open(path, "a", buffering=1, encoding="utf-8"))
        start = file.tell()
        for number in (1, 2):
            saved = os.dup(number)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, number)
            os.dup2(file.fileno(), number)
        stack.enter_context(contextlib.redirect_stdout(file))
        warned = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        yield
        sys.stderr.flush()
    remarks += path.read_bytes()[start:].decode(errors="replace").splitlines()
    remarks += [f"{each.category.__name__}: {each.message}" for each in warned]


def observe(outcome):
    """Everything that must not depend on the recording, by label. Looking changes none of it."""
    eager = context.context()
    # First, since Keras makes it when it is first asked for, with a draw from Python's.
    keras_generator = generator_state()
    state = {
        "the exception": outcome.error and type(outcome.error).__name__,
        "kept": outcome.trial.kept,
        "Python's generator": _digest(random.getstate()),
        "NumPy's generator": _digest([np.ravel(part).tolist() for part in np.random.get_state()]),
        "TensorFlow's op seeds": _digest((eager._seed, eager._rng.getstate())),
        "TensorFlow's generator": tf.random.get_global_generator(),
        "Keras's generator": keras_generator,
        "op callbacks": len(eager.op_callbacks),
        "eager functions": tf.config.functions_run_eagerly(),
        "NumPy's error handling": np.geterr(),
    }
    return dict(leaf for label, value in state.items() for leaf in _leaves(label, value))


def _digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def _leaves(label, value):
    value = _opened(value)
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(f"{label}[{key!r}]", item)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _leaves(f"{label}[{index}]", item)
    elif value is None or isinstance(value, str | bytes):
        yield label, np.array(value, object)
    elif isinstance(value, np.ndarray | np.generic | int | float | complex):
        yield label, np.array(value)
    else:
        raise TypeError(f"{label} is a {type(value).__name__}, which the suite cannot compare.")


def _opened(value):
    """An object of Keras's or TensorFlow's, as arrays and containers."""
    match value:
        case keras.callbacks.History():
            return value.history
        case keras.Model():
            return {
                "variables": _by_path(value.variables),
                "metrics": [_by_path(each.variables) for each in value.metrics],
                "optimizer": getattr(value, "optimizer", None),
                "steps_per_execution": steps_per_execution(value),
            }
        case keras.layers.Layer() | keras.optimizers.Optimizer() | keras.metrics.Metric():
            return _by_path(value.variables)
        case keras.mixed_precision.LossScaleOptimizer():  # in Keras 2, of another class
            return _by_path(value.variables)
        case _ if IS_KERAS_3 and isinstance(value, keras.Variable):
            return _opened(value.value)
        case tf.distribute.DistributedValues():
            return list(value.values)
        case tf.random.Generator():
            return value.state.numpy()
        case tf.RaggedTensor():
            return [value.flat_values, value.nested_row_splits]
        case tf.SparseTensor() | tf.IndexedSlices():
            return [value.indices, value.values, value.dense_shape]
        case tf.Tensor() | tf.Variable():
            return value.numpy()
    return value


def _by_path(variables):
    return {
        f"{index} {each.path if IS_KERAS_3 else each.name}": each
        for index, each in enumerate(variables)
    }


def changed_values(expected, actual):
    """A sentence for each value whose bits differ, or that only one side has."""
    sentences = []
    for label in expected | actual:
        old, new = expected.get(label), actual.get(label)
        if old is None or new is None:
            sentences.append(f"{label} is {'new' if old is None else 'missing'}")
        elif _bits(old) != _bits(new):
            sentences.append(f"{label} {_change(old, new)}")
    return sentences


def _bits(array):
    return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()


def _change(old, new):
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return f"was {old.dtype}{list(old.shape)} and is {new.dtype}{list(new.shape)}"
    old, new = old.reshape(-1, 1), new.reshape(-1, 1)
    at = next(index for index in range(len(old)) if _bits(old[index]) != _bits(new[index]))
    return f"was {old[at].item()!r} and is {new[at].item()!r}" + f" at {at}" * (len(old) > 1)


def added_remarks(expected, actual):
    """Those of `actual` beyond `expected`. Some come once in a process, so fewer are no fault."""
    allowed, added = Counter(_INCIDENTAL.sub("", line) for line in expected), []
    # How often a progress bar is rubbed out and redrawn depends on the time.
    for line in (line for line in actual if line.strip("\b") and not _UNFINISHED_BAR.search(line)):
        allowed[key := _INCIDENTAL.sub("", line)] -= 1
        if key and allowed[key] < 0:
            added.append(line)
    return added


def short_traceback(error):
    frames = traceback.format_tb(error.__traceback__, limit=-5)
    # An op's error has the stack that made the op ahead of what went wrong.
    lines = [line for line in str(error).splitlines() if line and not line.startswith("  File ")]
    message = "\n".join(lines)
    return "".join(frames) + f"{type(error).__name__}: {message:.800}"
