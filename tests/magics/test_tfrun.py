import re
import subprocess
import sys

import pytest
from IPython.core.error import UsageError

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.graph.source import notebooks
from nbtfdbg.kernels.compiler import compile_listeners
from nbtfdbg.magics import progress
from nbtfdbg.runs.handles import held
from nbtfdbg.runtime.observer import watchers

LOG_OF_ZERO = """\
x = tf.placeholder(tf.float32, [2], name="x")
loss = tf.reduce_sum(tf.log(x))
sess = tf.Session()
for value in (2, 1, 0):
    sess.run(loss, {x: [1, value]})
"""


def run(shell, cell):
    return shell.run_cell(cell, store_history=True)


def test_the_verdict_follows_the_cells_own_output(shell, capsys):
    result = run(shell, f"%%tfrun -o rec\nprint('begun')\n{LOG_OF_ZERO}40 + 2")
    out = capsys.readouterr().out
    assert result.success and result.result == 42 == shell.user_ns["_"]
    assert out.index("begun") < out.index("Out[2]: 42") < out.index("FAILED at step 2 of 3")
    assert "In[2]:4  loss = tf.reduce_sum(tf.log(x))" in out
    (finding,) = shell.user_ns["rec"].findings
    assert finding.source.function == "<module>" and not finding.callers
    assert finding.op == "Log" and shell.user_ns["value"] == 0


@pytest.mark.parametrize(
    "body",
    [
        "1 + 1;",
        "1 + 1;  # quiet",
        "1 + 1  # loud;",
        "';'",
        "1 + 1",
        "y = 3",
        "%precision 3",
        "print(1)\n2 # two",
        "  print('indented')",
        "# no",
    ],
)
def test_the_output_is_that_of_a_plain_cell(shell, capsys, body):
    plain = run(shell, body), capsys.readouterr().out
    recorded = run(shell, f"%%tfrun\n{body}"), capsys.readouterr().out
    assert recorded[0].success and recorded[0].result == plain[0].result
    assert recorded[1].startswith(plain[1].replace("[2]", "[3]") + "NO RUNS")


@pytest.mark.parametrize("above", ["%%tfrun -o rec\n", "\n\n%%tfrun -o rec\n\n \n"])
def test_lines_are_numbered_as_the_user_sees_them(shell, above):
    run(shell, above + LOG_OF_ZERO)
    source = shell.user_ns["rec"].findings[0].source
    assert str(source) == f"In[2]:{above.count(chr(10)) + 2}"
    assert source.text == LOG_OF_ZERO.splitlines()[1]


def test_an_op_from_an_earlier_cell_is_labelled_with_that_cell(shell):
    run(shell, "\n".join(LOG_OF_ZERO.splitlines()[:3]))
    run(shell, "%%tfrun -o rec\nsess.run(loss, {x: [0, 1]})")
    assert str(shell.user_ns["rec"].findings[0].source) == "In[2]:2"


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        ("1 / 0", ZeroDivisionError, "raised ZeroDivisionError after 3 runs"),
        ("raise KeyboardInterrupt", KeyboardInterrupt, "interrupted after 3 runs"),
    ],
)
def test_an_error_fails_the_cell_once_and_still_gives_a_verdict(shell, capsys, line, kind, words):
    result = run(shell, f"%%tfrun -o rec\n{LOG_OF_ZERO}{line}\nreached = True")
    out = capsys.readouterr().out
    assert isinstance(result.error_in_exec, kind) and not shell.last_execution_succeeded
    assert out.count("Traceback") == 1 and "run_cell_magic" not in out
    assert re.search(rf"(In\[2\]|ipython-input-2-).*\n(.*\n)*-+> 7 {line}", out)
    assert "FAILED at step 2" in out and words in out
    assert len(shell.user_ns["rec"].runs) == 3 and "reached" not in shell.user_ns
    assert not watchers and not compile_listeners
    assert run(shell, "pass").success and shell.last_execution_succeeded


@pytest.mark.parametrize("line", ["def (", "return 3", "  pass"])
def test_a_syntax_error_names_its_line(shell, capsys, line):
    assert not run(shell, f"%%tfrun\npass\n{line}").success
    out = capsys.readouterr().out
    assert re.search(r'(In\[2\]|ipython-input-2-\w+>"), line 3', out)
    assert "nothing was checked" in out


def test_a_program_that_calls_the_magic_gets_the_error(shell):
    with pytest.raises(ZeroDivisionError):
        shell.run_cell_magic("tfrun", "-o rec", LOG_OF_ZERO + "1 / 0")
    assert shell.user_ns["rec"].findings[0].source.lineno == 3


def test_the_shells_events_fire_once(shell):
    fired = []
    shell.events.register("post_run_cell", fired.append)
    run(shell, "%%tfrun\npass")
    assert len(fired) == 1


def test_a_rerun_adds_to_the_graph_unless_it_is_fresh(shell):
    cell = "%%tfrun {}\nw = tf.get_variable('w', [1])"
    assert run(shell, cell.format("")).success
    assert "--fresh" in str(run(shell, cell.format("")).error_in_exec)
    old = tf.get_default_graph()
    assert run(shell, cell.format("--fresh")).success
    assert run(shell, "(w + tf.constant(1.0)).graph").result is tf.get_default_graph() is not old


def test_fresh_is_refused_inside_another_default_graph(shell):
    with tf.Graph().as_default():
        assert isinstance(run(shell, "%%tfrun --fresh\npass").error_in_exec, UsageError)


@pytest.mark.parametrize(
    ("options", "budget"),
    [
        ("-o rec", 2**30),
        ("-o 'rec' --memory \"1.5 GiB\"", 3 * 2**29),
        ("--output=rec --memory 500MB  # it's small", 500_000_000),
        ("--memory 2k --output rec", 2048),
        ("-o rec --memory 0", 0),
    ],
)
def test_options(shell, options, budget):
    run(shell, f"%%tfrun {options}\npass")
    assert held(shell.user_ns["rec"]).store.memory.budget == budget


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("-o 1st", "not a Python variable name"),
        ("-o class", "not a Python variable name"),
        ("-o", "expected one argument"),
        ("-o 'rec", "quotation"),
        ("--memory lots", "not a size"),
        ("--memory 99999999999TB", "not a size"),
        ("--colour", "unrecognized"),
    ],
)
def test_misuse_gets_one_line_and_runs_nothing(shell, capsys, rest, words):
    assert not run(shell, f"%%tfrun {rest}\nreached = True").success
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("UsageError") and words in line and "reached" not in shell.user_ns


def test_variables_in_options_are_the_users_whatever_they_are_called(shell):
    for name in "f", "a", "k", "args", "func", "line":
        shell.user_ns[name] = f"from_{name}"
        assert run(shell, f"%%tfrun -o ${name}\npass").success and f"from_{name}" in shell.user_ns
    result = run(shell, "def opened(folder):\n    %tfdump {folder}\nopened('nowhere')")
    assert "nowhere" in str(result.error_in_exec)


def test_help_covers_every_option(shell):
    text = shell.object_inspect_text("%%tfrun")
    assert all(word in text for word in ("--output NAME", "--fresh", "--memory SIZE", "Example"))


def test_reloading_and_unloading(shell):
    run(shell, "%reload_ext nbtfdbg")
    assert len(notebooks) == 1 and run(shell, "%%tfrun\npass").success
    run(shell, "%unload_ext nbtfdbg")
    assert not notebooks and shell.find_cell_magic("tfrun") is None
    assert not shell.input_transformers_post and not shell.events.callbacks["post_run_cell"]
    run(shell, "%load_ext nbtfdbg")
    assert run(shell, "%%tfrun\npass").success


def test_loading_imports_nothing_heavy():
    program = """
import sys
from IPython import InteractiveShell
InteractiveShell.instance().run_line_magic("load_ext", "nbtfdbg")
print(sorted({"numpy", "numba", "matplotlib", "nbtfdbg.magics.extension"} & set(sys.modules)))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.strip() == "['nbtfdbg.magics.extension']"


@pytest.fixture
def impatient(monkeypatch):
    for name in "patience", "interval", "line_interval":
        monkeypatch.setattr(progress.Progress, name, 0)
    monkeypatch.setattr(progress.NotebookProgress, "patience", 0)


def test_a_terminal_is_told_of_compiling_and_of_the_fault_once(shell, capsys, impatient):
    shell.user_ns["listeners"] = compile_listeners
    more = "sess.run(loss, {x: [0, 0]})\nfor name in 'ab': listeners[-1](name)"
    run(shell, f"%%tfrun\n{LOG_OF_ZERO}{more}")
    err = capsys.readouterr().err
    assert err.count("Compiling") == err.count("FAILED at step 2: Log made 1 -Inf") == 1
    assert "Recorded 1 step in" in err and "Sum is 0.693" in err


def test_a_notebooks_progress_takes_its_place_first_and_ends_empty(monkeypatch, impatient):
    x = tf.placeholder(tf.float32, name="x")
    loss, session, shown = tf.log(x, name="loss"), tf.Session(), []
    monkeypatch.setattr(progress, "compile_listeners", [])  # the cache may be cold
    for method in ("display", "update"):
        monkeypatch.setattr(progress.DisplayHandle, method, lambda _, data, raw: shown.append(data))
    with nbtfdbg.record() as recording, progress.NotebookProgress(held(recording)).watching():
        for value in *range(300, 0, -1), -1, 1:
            session.run(loss, {x: value})
    assert shown[0] == shown[-1] == {"text/plain": ""}
    sound, failed, later = (each["text/plain"] for each in shown[-4:-1])
    assert sound.startswith("Recorded 300 steps") and sound.endswith("loss is 0")
    assert "FAILED at step 300: loss made 1 NaN" in failed and "FAILED at step 300" in later
    points = re.search('points="(.*?)"', shown[-4]["text/html"])[1].split()
    assert (points[0], points[-1]) == ("0.0,2.0", "140.0,18.0") and 48 <= len(points) <= 97


def test_stop_fails_the_cell_at_the_fault(shell, capsys):
    result = run(shell, f"%%tfrun --stop\n{LOG_OF_ZERO}reached = True")
    assert isinstance(result.error_in_exec, nbtfdbg.FaultError) and "reached" not in shell.user_ns
    assert "FAILED at step 2 of 3" in capsys.readouterr().out


def test_findings_can_be_ignored(shell, capsys):
    run(shell, f"%%tfrun -o rec --ignore dead_units,Log --ignore error\n{LOG_OF_ZERO}")
    assert shell.user_ns["rec"].findings == []
    assert "ignored: nonfinite at Log" in capsys.readouterr().out


def test_tftensor_prints_an_array_or_a_recorded_tensor_in_a_terminal(shell, capsys):
    run(shell, f"%%tfrun -o rec\n{LOG_OF_ZERO}")
    capsys.readouterr()
    run(
        shell,
        '%tftensor -r rec "Log"\n%tftensor -r rec --step 0 x\n%tftensor -1 * [1] + [{1: 7}[1]]',
    )
    out = capsys.readouterr().out
    assert "float32[2] with 1 -Inf" in out and "[1. 2.]" in out and "int64[1]\n[7]" in out
    for line, reason in (
        ("x", "no value of its own"),
        ("-r rec --step 3 x", "no step 3"),
        ("", "needs"),
    ):
        with pytest.raises(UsageError, match=reason):
            shell.run_line_magic("tftensor", line)
