"""What `%tfwatch` adds to a cell that runs no step, and how soon `stop_on_fault` ends a `fit`.

    python benchmarks/watching.py

TensorFlow and Keras are imported and patched throughout, as in a real notebook. It fails if a cell
takes a millisecond more.
"""

import statistics
import sys
import time

import keras
import numpy as np
from IPython.core.interactiveshell import InteractiveShell

import nbtfdbg

CELLS, ROUNDS, LIMIT = 200, 9, 1e-3


def seconds_per_cell(shell, state):
    shell.run_cell(f"%tfwatch {state}")
    times = []
    for _ in range(CELLS):
        started = time.perf_counter()
        shell.run_cell("total = 1 + 1")
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def added_to_a_cell():
    shell = InteractiveShell.instance()
    shell.run_cell("%load_ext nbtfdbg")
    return statistics.median(
        seconds_per_cell(shell, "on") - seconds_per_cell(shell, "off") for _ in range(ROUNDS)
    )


def stopping(hides_nan):
    """Seconds from the bad batch to the start of the last step, and to the return of `fit`."""

    def loss(wanted, given):
        error = (wanted - given) ** 2
        return keras.ops.where(keras.ops.isnan(error), 0.0, error) if hides_nan else error

    x = np.random.default_rng(0).standard_normal((320_000, 32), np.float32)
    y, starts = x[:, :1].copy(), []
    y[32 * 1000] = np.nan
    layers = [keras.Input((32,)), keras.layers.Dense(128, "tanh"), keras.layers.Dense(1)]
    model, note = keras.Sequential(layers), keras.callbacks.LambdaCallback()
    model.compile("adam", loss)
    note.on_train_batch_begin = lambda *_, **__: starts.append(time.perf_counter())
    with nbtfdbg.record(stop_on_fault=True):
        model.fit(x, y, shuffle=False, verbose=0, callbacks=[note])
        return starts[-1] - starts[1000], time.perf_counter() - starts[1000]


def main():
    added = added_to_a_cell()
    print(f"%tfwatch adds {added * 1e6:.0f} microseconds to a cell that runs no step")
    for title, hides_nan in ("a NaN loss", False), ("NaN weights under a finite loss", True):
        last_step, returned = stopping(hides_nan)
        print(f"After {title}: steps for {last_step:.2f} s, and fit returns in {returned:.2f} s")
    sys.exit(0 if added < LIMIT else "That is over the limit of a millisecond for a cell.")


if __name__ == "__main__":
    main()
