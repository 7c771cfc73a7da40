"""`as_tensorflow()` and `--embedded`."""

import importlib
import importlib.util
import json
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.running import evaluate

import nbtfdbg
from nbtfdbg import as_tensorflow, tf
from nbtfdbg.api import stand_in, tensorflow_modules

PROJECT = Path(__file__).parent / "tf1_project"
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None"


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(stand_in, "_stand_in", stand_in._StandIn())
    yield
    for name in [*sys.modules]:
        if name.partition(".")[0] in ("net", "data", "shop"):
            del sys.modules[name]


def python(*words):
    return subprocess.run([sys.executable, *words], cwd=PROJECT, capture_output=True, text=True)


def frameworks():
    return {n: m for n, m in sys.modules.items() if n.startswith(("tensorflow", "keras"))}


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("import tensorflow as x", "tf"),
        ("import tensorflow.compat.v1 as x", "tf"),
        ("from tensorflow.compat import v1 as x", "tf"),
        ("import tensorflow.compat.v1.train as x", "tf.train"),
        ("import tensorflow.train as x", "tf.train"),
        ("from tensorflow.train import SessionRunHook as x", "nbtfdbg.Hook"),
        ("from tensorflow.nn.rnn_cell import GRUCell as x", "tf.nn.rnn_cell.GRUCell"),
        ("from tensorflow.contrib.rnn import GRUCell as x", "tf.nn.rnn_cell.GRUCell"),
        ("from tensorflow.io.gfile import GFile as x", "tf.gfile.GFile"),
        ("from tensorflow.saved_model.tag_constants import SERVING as x", "tf.saved_model.SERVING"),
        ("from tensorflow.python.platform.flags import FLAGS as x", "tf.flags.FLAGS"),
        ("from tensorflow.python.ops import array_ops; x = array_ops.concat", "tf.concat"),
        ("import tensorflow.python.ops.nn_ops as ops; x = ops.relu", "tf.nn.relu"),
        ("import tensorflow.python.ops; x = tensorflow.python.ops.nn.relu", "tf.nn.relu"),
        ("from tensorflow.python.ops.init_ops import *; x = zeros", "tf.zeros"),
        ("from tensorflow.python.layers.core import Dense as x", "tf.layers.Dense"),
        ("from tensorflow.core.framework.graph_pb2 import GraphDef as x", "tf.GraphDef"),
        ("from tensorflow.python.client.timeline import Timeline as x", "nbtfdbg.hooks.Timeline"),
        ("from tensorflow.python.debug import has_inf_or_nan as x", "nbtfdbg.has_inf_or_nan"),
    ],
)
def test_each_way_to_import(statement, expected):
    names = {}
    with as_tensorflow():
        exec(statement, names)
    assert names["x"] is eval(expected, {"tf": tf, "nbtfdbg": nbtfdbg})


def test_every_module_can_be_found_and_has_names():
    with as_tensorflow():
        for name in tensorflow_modules.modules():
            module = importlib.import_module(name)
            assert importlib.util.find_spec(name) is not None
            assert getattr(module, "__all__", None) or [n for n in vars(module) if n[0] != "_"]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("import tensorflow.contrib.slim as slim", "no tensorflow.contrib.slim. It has a small"),
        ("from tensorflow.contrib import slim", "no tensorflow.contrib.slim. It has a small"),
        ("from tensorflow import keras", "no tensorflow.keras. Run .* leave out --embedded"),
        ("from tensorflow.keras.layers import Dense", "no tensorflow.keras. Run"),
        ("import keras", "no keras. Run .* real TensorFlow"),
        ("import tensorflow.compat.v2", "no tensorflow.compat.v2. Run"),
        ("from tensorflow.train import Coordinator", "no tensorflow.train.Coordinator. Run"),
        ("from tensorflow.python.ops import gen_io_ops", "no tensorflow.python.ops.gen_io_ops"),
        ("from tensorflow.python.ops.nn import rellu", "Did you mean tf.nn.relu"),
        ("from tensorflow.examples.tutorials.mnist import input_data", "load the data with NumPy"),
    ],
)
def test_what_is_lacking_is_named(statement, message):
    with as_tensorflow(), pytest.raises(ImportError, match=message):
        exec(statement, {})


def test_it_is_undone_after_an_error_and_only_by_the_outermost_block():
    before = frameworks(), [*sys.meta_path], dir(tf)
    with pytest.raises(KeyError), as_tensorflow() as given:
        with as_tensorflow():
            pass
        assert importlib.import_module("tensorflow") is given is tf
        raise KeyError
    assert (frameworks(), sys.meta_path, dir(tf)) == before


def test_another_thread_sees_it_too():
    found = []
    with as_tensorflow():
        thread = threading.Thread(target=lambda: found.append(__import__("tensorflow")))
        thread.start()
        thread.join()
    assert found == [tf]


def test_the_habits_inside_are_tensorflow_1s_and_carry_on():
    with as_tensorflow():
        assert tf.zeros([2]).shape[0].value == 2 and tf.Variable(1).op.type == "VariableV2"
        tf.enable_resource_variables()
    assert type(tf.zeros([2]).shape[0]) is int
    with as_tensorflow():
        assert tf.zeros([2]).shape[0].value == 2 and tf.Variable(1).op.type == "VarHandleOp"


def shop(folder, monkeypatch, mark=""):
    """A package whose `__init__` needs no TensorFlow."""
    files = {
        "__init__": "",
        "settings": "rate = 1",
        "layers": f"from tensorflow import Graph\nclass Layer: mark = {mark!r}",
        "model": "from shop.layers import Layer\nfrom shop import settings",
    }
    (folder / "shop").mkdir(parents=True)
    for name, text in files.items():
        (folder / f"shop/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(folder)


def test_each_side_has_its_own_modules(real_tf, tmp_path, monkeypatch):
    shop(tmp_path, monkeypatch)
    from shop import layers as real_layers
    from shop import model as real_model
    from shop import settings

    for _ in range(2):
        with as_tensorflow():
            from shop import layers, model

            assert layers.Graph is tf.Graph and model.Layer is layers.Layer
            assert model.settings is settings
            assert type(pickle.loads(pickle.dumps(model.Layer()))) is model.Layer
        assert importlib.import_module("shop.model") is real_model is sys.modules["shop"].model
        assert real_layers.Graph is real_tf.Graph


def test_a_project_is_imported_anew_outside_and_comes_back_inside(real_tf, tmp_path, monkeypatch):
    shop(tmp_path, monkeypatch)
    with as_tensorflow():
        first = importlib.import_module("shop.layers")
    assert importlib.import_module("shop.layers").Graph is real_tf.Graph
    with as_tensorflow():
        assert importlib.import_module("shop.layers") is first is importlib.reload(first)


def test_a_namesake_in_another_folder_is_another_project(tmp_path, monkeypatch):
    for mark in "ab":
        shop(tmp_path / mark, monkeypatch, mark)
        (tmp_path / mark / "shop/__init__.py").write_text("from shop import model")
        with as_tensorflow():
            assert importlib.import_module("shop.model").Layer.mark == mark


def test_recording_inside_still_watches_real_tensorflow(real_tf):
    graph = real_tf.Graph()
    with graph.as_default():
        real_loss = real_tf.sqrt(real_tf.placeholder_with_default(-1.0, []))
    with real_tf.Session(graph=graph) as session, as_tensorflow(), nbtfdbg.record() as recording:
        session.run(real_loss)
        evaluate(importlib.import_module("tensorflow").log(0.0))
    assert {finding.op for finding in recording.findings} == {"Sqrt", "Log"}


def test_the_runtime_may_be_put_in_place_by_hand():
    done = python(
        "-c",
        "import sys, nbtfdbg; sys.modules['tensorflow'] = tf = nbtfdbg.tf\n"
        "y = tf.exp(1.0)\n"
        "with nbtfdbg.record() as recording, nbtfdbg.MonitoredSession() as sess: sess.run(y)\n"
        "print(recording.status, recording.caveats)",
    )
    assert done.stdout == "HEALTHY []\n", done.stderr


def test_real_tensorflow_and_keras_can_be_imported_and_recorded_afterwards():
    if importlib.util.find_spec("tensorflow") is None:
        pytest.skip("TensorFlow is not installed")
    program = """if True:
        import contextlib, nbtfdbg, numpy as np
        with nbtfdbg.record() as recording:
            with nbtfdbg.as_tensorflow(), contextlib.suppress(ImportError):
                import net, keras
            import keras
            model = keras.Sequential([keras.layers.Dense(1)])
            model.compile("sgd", "mse")
            model.fit(np.float32([[np.nan]]), np.ones(1), verbose=0)
        print(recording.status)
    """
    done = python("-c", program)
    assert done.stdout == "FAILED\n", done.stderr


def test_the_command_runs_a_project_without_tensorflow():
    command = f"{WITHOUT_TENSORFLOW}; from nbtfdbg.__main__ import main; sys.exit(main())"
    done = python("-c", command, "run", "--embedded", "train.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("devices: CPU\naccuracy: 1.0\nHEALTHY")


def test_the_command_blames_a_line_of_the_project():
    done = python("-m", "nbtfdbg", "run", "--embedded", "--json", "train.py", "--blank_step=7")
    finding = json.loads(done.stdout)["findings"][0]
    assert (done.returncode, finding["step"], finding["source"]["function"]) == (3, 7, "whiten")
    assert [line["file"] for line in finding["callers"]][:2] == ["model.py", "train.py"]


def test_a_second_cell_goes_on_with_the_graph_and_the_imports(shell, monkeypatch):
    monkeypatch.syspath_prepend(PROJECT)
    before = frameworks()
    first = """%%tfrun --embedded --fresh
import tensorflow as tf, data, net
model, sess = net.Classifier(data.SIZE, 2), tf.Session()
sess.run(tf.global_variables_initializer())
"""
    second = """%%tfrun --embedded -o rec
from net import Classifier
assert isinstance(model, Classifier)
model.step(sess, *data.batch(0, has_blank=True))
1 / 0
"""
    assert shell.run_cell(first, store_history=True).success
    assert isinstance(shell.run_cell(second, store_history=True).error_in_exec, ZeroDivisionError)
    assert shell.user_ns["rec"].findings[0].source.function == "whiten"
    assert frameworks() == before and "net" not in sys.modules
