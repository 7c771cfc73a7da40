import re

import pytest
from IPython.core.error import UsageError
from support.dumps import dumped_nodes, run_folders
from support.widgets import ask

CELL = """
x = tf.placeholder(tf.float32, [2], name="x")
loss = tf.reduce_sum(tf.log(tf.abs(x, name="layer12"), name="layer3"), name="loss")
sess = tf.Session()
for value in (1, 0):
    sess.run(loss, {x: [1, value]})
"""


@pytest.fixture(autouse=True)
def _at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def test_a_cell_can_dump_again_and_be_shown(shell, tmp_path, capsys):
    shell.user_ns["where"] = "my dumps"
    spellings = ["'~/my dumps/'", '"{where}"', r"my\ dumps  # a comment", '"$where"']
    for folder in spellings:
        assert shell.run_cell(f"%%tfrun --fresh --dump {folder}{CELL}").success
    assert len(run_folders(tmp_path / "my dumps")) == 2 * len(spellings)
    assert "Dumped 2 runs" in capsys.readouterr().out
    assert shell.run_cell("%tfdump '~/my dumps' -o rec").success
    assert "FAILED at step 1 of 2: layer3 made 1 -Inf" in capsys.readouterr().out
    assert len(shell.user_ns["rec"].runs) == 2


def test_the_latest_dump_in_a_folder_is_shown_and_another_can_be_chosen(shell, capsys):
    for cell in CELL, CELL.replace("(1, 0)", "(1, 2, 3)"):
        assert shell.run_cell(f"%%tfrun --fresh --dump d{cell}").success
    for option, status, runs in [("", "HEALTHY", 3), ("--dump 0", "FAILED", 2)]:
        assert shell.run_cell(f"%tfdump d -o rec {option}").success
        assert (shell.user_ns["rec"].status, len(shell.user_ns["rec"].runs)) == (status, runs)
    assert re.search(
        r"2 separate dumps: 0 has 2 runs .*; 1 has 3 .* is dump 1", capsys.readouterr()[0]
    )
    assert shell.run_cell("%tfdump d -o rec --dump all").success
    menu = ask(shell.user_ns["rec"].widget, "steps.course")["series"]
    assert [each["label"] for each in menu] == ["From run 0: loss:0", "From run 2: loss:0"]
    assert "are 0 to 1" in str(shell.run_cell("%tfdump d --dump 2").error_in_exec)


@pytest.mark.parametrize(
    ("watch", "nodes"),
    [
        (r" layer\d{2}", {"layer12"}),
        (r"='layer\d{1}$|no such'", {"layer3"}),
        (r' "l(oss|ayer3)$"', {"loss", "layer3"}),
        (" $pattern", {"loss"}),
        (" nothing", set()),
    ],
)
def test_watch(shell, tmp_path, capsys, watch, nodes):
    shell.user_ns["pattern"] = "lo.s$"
    assert shell.run_cell(f"%%tfrun --watch{watch} --dump d{CELL}").success
    assert dumped_nodes(tmp_path / "d") == nodes
    assert ("matched no tensor" in capsys.readouterr().out) == (not nodes)


@pytest.mark.parametrize("option", ["", " --whole-sources"])
def test_a_dump_has_the_whole_cell_on_request(shell, option):
    assert shell.run_cell(f"%%tfrun --dump d{option}{CELL}").success
    assert shell.run_cell("%tfdump d -o rec").success
    source = shell.user_ns["rec"].findings[0].source
    assert source.filename.startswith("In[") and source.text.startswith("loss = tf.reduce_sum(")
    assert ("for value in (1, 0):\n" in source.filename.lines) == bool(option)


def test_the_disk_budget(shell, tmp_path):
    with pytest.warns(RuntimeWarning, match="budget of 30,000"):
        assert shell.run_cell(f"%%tfrun --dump d --disk 30kB{CELL}").success
    assert len(run_folders(tmp_path / "d")) == 1


@pytest.mark.parametrize(
    "line",
    [
        "%%tfrun --dump",
        "%%tfrun --dump ''",
        "%%tfrun --dump file",
        "%%tfrun --dump file/below",
        "%%tfrun --dump 'd",
        "%%tfrun --watch x",
        "%%tfrun --whole-sources",
        "%%tfrun --dump d --watch (",
        "%tfdump",
        "%tfdump missing",
        "%tfdump file",
    ],
)
def test_a_wrong_option_gets_a_short_error(shell, tmp_path, line):
    (tmp_path / "file").touch()
    error = shell.run_cell(line + CELL * line.startswith("%%")).error_in_exec
    assert isinstance(error, UsageError) and "\n" not in str(error)
    assert "sess" not in shell.user_ns
