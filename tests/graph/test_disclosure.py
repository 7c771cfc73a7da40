"""The parts of a program, and of messages, that shared files hold."""

import pytest

from nbtfdbg import tf
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.graph.source_files import SourceFile


def kept(file, lines):
    disclosure = Disclosure(whole_sources=False)
    disclosure.add(lines)
    told = disclosure.line(lines[0]).filename.lines
    return {number: line.rstrip("\n") for number, line in enumerate(told, 1) if line}


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("key = 1\ny = -x  # key\nkey = 2", {2: "y = -x"}),
        (
            "y = tf.add(  # key\n    x,\n    # key\n    x * len('#'),\n)",
            {1: "y = tf.add(", 2: "    x,", 4: "    x * len('#'),", 5: ")"},
        ),
        ("str('é' * 9 + 'éééé'); y = -x; str('key')", {1: "y = -x"}),
        ("y = -x; str('key'); z = -y", {1: "y = -x; z = -y"}),
        ("for y in [\n    -x]:  # key\n    key = 1", {1: "for y in [", 2: "    -x]:"}),
        ("for y in [-x]: str('key')", {1: "for y in [-x]:"}),
        ("if str('key'): y = -x", {1: "y = -x"}),
        ("case: int = -x", {1: "case: int = -x"}),
        ("def f(key=1):\n    'key'\n    return -x\nf()", {3: "    return -x", 4: "f()"}),
        ("@(lambda f: f)\ndef f(y=-x):\n    key = 1", {2: "def f(y=-x):"}),
        (
            "table = {\n 1: 'key',\n 2: lambda a, b:\n   a + b,\n 3: 'key'}\ntable[2](x, x)",
            {3: " 2: lambda a, b:", 4: "   a + b,", 6: "table[2](x, x)"},
        ),
        ("y = x * len('''a\n# b''') + 1", {1: "y = x * len('''a", 2: "# b''') + 1"}),
        ("y = x /2/2 * len('/home/key/a b.npy')", {1: "y = x /2/2 * len('…/a b.npy')"}),
    ],
)
def test_only_the_statements_that_made_ops_are_kept(tmp_path, program, expected):
    (path := tmp_path / "program.py").write_text(program)
    x = tf.constant(1.0)
    exec(compile(program, path, "exec"), {"tf": tf, "x": x})
    lines = [line for op in x.graph.get_operations()[1:] for line in op.stack]
    assert kept(path, lines) == expected


def test_without_columns_a_neighbour_that_computes_nothing_is_left_out():
    file = SourceFile("a.py", ["key = ('a', 'b'); y = f(x); import os\n", "( = cannot be parsed\n"])
    assert kept(file, [SourceLine(file, 1, "f")]) == {1: "y = f(x)"}


def test_namesakes_stay_apart_and_a_cell_goes_by_its_label():
    files = [SourceFile(name, ["f()\n"]) for name in ("/a b/c/util.py", r"C:\d\util.py")]
    lines = [SourceLine(f, 1, "f") for f in (*files, SourceFile("/tmp/k/12.py", [], "In[4]"))]
    disclosure = Disclosure(whole_sources=False)
    disclosure.add(lines)
    names = ["util.py:1", "util (2).py:1", "In[4]:1"]
    assert [str(disclosure.line(line)) for line in lines] == names
    assert disclosure.text("See /a b/c/util.py:1, /a b/c/e/x.csv.") == "See util.py:1, …/e/x.csv."


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Cannot use /home/me/a.ckpt: gone.", "Cannot use …/a.ckpt: gone."),
        ("No such file: '/home/my name/a b.csv'", "No such file: '…/a b.csv'"),
        (r"in C:\Users\me\new\a.py and 'C:\\Users\\me\\b.py'", "in …/a.py and '…/b.py'"),
        ("filepath=/home/Jane Q Doe/clients/m.keras. Try", "filepath=…/m.keras. Try"),
        ("Cannot read /data/a.csv for dense/kernel", "Cannot read …/a.csv for dense/kernel"),
        ("Copy /data/a to /data/b", "Copy …/a to …/b"),
        ("at file:///home/me/run", "at …/run"),
        (
            'Trace:\n  File "/a/b.py", line 3, in f\n    key()\n    ^^^^^\n'
            '  File "/a/c.py", line 4\nE',
            'Trace:\n  File "…/b.py", line 3, in f\n  File "…/c.py", line 4\nE',
        ),
        (
            repr('Trace:\n  File "/a/b.py", line 3, in f\n    key()\nE:\n/a/c'),
            repr('Trace:\n  File "…/b.py", line 3, in f\nE:\n…/c'),
        ),
        ("dense/Relu/x:0 on /job:localhost/replica:0/task:0, 1/2/3, https://a.org/b/c", None),
    ],
)
def test_a_message_loses_paths_and_quoted_source(message, expected):
    assert Disclosure(whole_sources=False).text(message) == (expected or message)
