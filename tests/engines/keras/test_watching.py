"""`%tfwatch` and the live display, on a Keras program in several cells."""

from nbtfdbg.magics import progress

MODEL = """
import numpy as np
x = np.random.default_rng(0).standard_normal((64, 4), np.float32)
y = x[:, :1].copy()
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
"""
FIT = "history = model.fit(x, y, batch_size=8, shuffle=False, epochs=2, verbose={})"


def test_a_fit_is_followed_live_and_can_be_undone(keras, shell, capsys, monkeypatch):
    def run(cell):
        shell.run_cell(cell, store_history=True).raise_error()
        return capsys.readouterr()

    for name in "patience", "interval", "line_interval":
        monkeypatch.setattr(progress.Progress, name, 0)
    shell.user_ns["keras"] = keras
    run("%tfwatch on")
    assert run(MODEL) == run(FIT.format(0)) == ("", "")
    assert "Recorded" not in run("%%tfrun\n" + FIT.format(1)).err  # Keras's bar says it all
    last = run("%%tfrun\n" + FIT.format(0)).err.splitlines()[-1]
    loss = shell.user_ns["history"].history["loss"][-1]
    assert last.startswith("Recorded 16 steps") and abs(float(last.split()[-1]) / loss - 1) < 0.01
    out, err = run("before = model.get_weights(); x[3, 1] = np.nan\n" + FIT.format(0))
    assert err.startswith("FAILED at step 0, epoch 0, batch 0") and "FAILED at step 0 of 16" in out
    run("rec = %tfwatch last\nrec.restore(model)")
    run("assert (model.get_weights()[0] == before[0]).all()")
