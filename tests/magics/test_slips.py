"""A slip gets one line, and an interrupt a traceback of the user's own frames."""

import signal

import numpy as np
import pytest
from IPython.core.error import UsageError

import nbtfdbg

RECORDED = """%%tfrun -o rec
x = tf.placeholder(tf.float32, [2], name="data")
with tf.name_scope("model"):
    logits = tf.log(x, name="logs")
data = [1.0, 2.0]
tf.Session().run(logits, {x: data})
"""


def test_a_tensor_needs_no_quotes_and_a_slip_gets_one_line(shell, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert shell.run_cell(RECORDED).success
    shell.user_ns["rec"].save("run.nbtfdbg")
    names = {"data:0": "data:0", "data": "data:0", "model/logs": "model/logs:0"}
    for given, name in (names | {"logits": "model/logs:0"}).items():
        assert shell.run_cell(f"%tftensor -r rec -o viewer {given}").success
        assert shell.user_ns["viewer"].selection.tensor == name
    capsys.readouterr()
    assert shell.run_cell("%tfgraph run.nbtfdbg").success
    assert "model/logs = Log(data)" in capsys.readouterr().out

    shell.user_ns["np"] = np
    for line, said in {
        "%tftensor -r rec dta:0": "nearest are 'data'",
        "%tftensor -r rec logs": "'model/logs'",
        "%tftensor -r rec data:3": "data:3",
        "%tftensor -r rce data:0": "name 'rce' is not defined",
        "%tftensor -r rec --step 4 data:0": "no step 4",
        "%tftensor -r rec 1 +": "SyntaxError",
        "%tftensor -r rec [7]": "Expected a tensor",
        "%tftensor dta": "name 'dta' is not defined",
        "%tftensor data[5]": "IndexError",
        "%tftensor np.ones(2) @ np.ones(3)": "ValueError",
        "%tftensor [[1], [2, 3]]": "inhomogeneous",
        "%tftensor logits": "has no value of its own",
        "%tftensor --step one data": "invalid int",
        "%tfgraph data[5]": "IndexError",
        "%tfgraph logit": "name 'logit' is not defined",
        "%tfgraph dta:0": "'dta'",
        "%tfgraph other.nbtfdbg": "No such file",
        "%tfload run.nbtfdbg": "Open it with %tfdump",
        "%tfdump run.nbtfdbg --dump first": "--dump",
        "%tfwatch of": "invalid choice",
    }.items():
        error = shell.run_cell(line).error_in_exec
        assert isinstance(error, UsageError) and said in str(error), line
        printed = "".join(capsys.readouterr())
        assert printed.count("\n") == 1, line


@pytest.fixture
def interruptible():
    """A shell's background job ignores SIGINT, and so do the processes that it starts."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("is_in_the_cell", [True, False])
def test_an_interrupt_shows_none_of_our_frames(shell, capsys, monkeypatch, is_in_the_cell):
    def interrupt(*_):
        signal.raise_signal(signal.SIGINT)

    where = (
        "runtime.executor.Executor.run" if is_in_the_cell else "views.notebook.Output.show_whole"
    )
    monkeypatch.setattr(f"nbtfdbg.{where}", interrupt)
    result = shell.run_cell(RECORDED)
    printed = "".join(capsys.readouterr())
    assert isinstance(result.error_in_exec, KeyboardInterrupt) and "KeyboardInterrupt" in printed
    assert ("tf.Session().run(logits" in printed) == is_in_the_cell
    assert nbtfdbg.__path__[0] not in printed and "tfrun.py" not in printed
    assert "INTERRUPTED" in printed or not is_in_the_cell
