"""Each case is a program in which `«old→new»` marks all that its edit changes."""

import ast
import random
import re
import subprocess
import sys
from collections import defaultdict

import pytest
from support.marked import both
from support.stand_ins import StandIn, stacks_of

from nbtfdbg.advice.edits.edit import diff_lines
from nbtfdbg.advice.edits.editing import edit_for
from nbtfdbg.advice.edits.intents import (
    CompileAgain,
    DefaultInitializers,
    Guard,
    GuardOperand,
    NewActivation,
    NewKeyword,
    NewLoss,
    NewMetric,
    NewNumber,
)

KERAS = "import keras\nfrom keras import layers\n"
TF1, TF2 = "import tensorflow.compat.v1 as tf\n", "import tensorflow as tf\n"


def each(name, intent, *given, only=slice(None)):
    return lambda stacks: [intent(stack, *given) for stack in stacks[name][only]]


def rate(name, old, new, **more):
    return each(name, NewNumber, "learning_rate", old, new, **more)


def penalty(name="Dense", old=0.30000001192, **more):
    return each(name, NewNumber, "penalty", old, 1e-4, **more)


def again(stacks):
    return [CompileAgain(stacks["fit"][-1], stacks["compile"][0])]


FIRST, LAST = slice(1), slice(-1, None)
SIGMOID = each("Dense", NewActivation, "softmax", "sigmoid", only=LAST)
LOGITS = each("compile", NewLoss, None, True)
CASES = [
    (rate("Adam", 1e-6, 1e-3), KERAS + "keras.optimizers.Adam(«1e-6→0.001»)  # naïve"),
    (rate("Adam", 1e-6, 1e-5), KERAS + "é = 'é'; keras.optimizers.Adam(learning_rate=«1e-6→1e-5»)"),
    (rate("Adadelta", 1e-3, 1), KERAS + "keras.optimizers.Adadelta(«→learning_rate=1.0»)"),
    (rate("SGD", 0.01, 0.1), KERAS + "keras.optimizers.SGD(«lr=0.5→learning_rate=0.1», decay=1)"),
    (
        rate("SGD", 0.01, 0.1),
        KERAS + "keras.optimizers.SGD(\n  momentum=(0.9),  # usual\n«→  learning_rate=0.1,\n»)",
    ),
    (
        rate("compile", 1e-3, 1),
        KERAS + "model.compile(«'adadelta'→keras.optimizers.Adadelta(learning_rate=1.0)», 'mse')",
    ),
    (
        rate("compile", 1e-3, 0.1),
        TF2
        + "model.compile(loss='mse'«→, optimizer=tf.keras.optimizers.RMSprop(learning_rate=0.1)»)",
    ),
    (
        rate("compile", 1e-3, 0.1),
        "from tf_keras.layers import Dense\n«→from tf_keras.optimizers import Adam\n»import os\n"
        "Dense(1)\nmodel.compile(optimizer=«'Adam'→Adam(learning_rate=0.1)»)",
    ),
    (
        rate("compile", 1e-3, 0.1),
        "import keras\nimport tf_keras as k\nk.Sequential()\n"
        "model.compile(«'adam'→k.optimizers.Adam(learning_rate=0.1)»)",
    ),
    (
        rate("compile", 1e-3, 0.1),
        "from keras import layers\n«→from keras.optimizers import Adam\n»"
        "model.compile(«'adam'→Adam(learning_rate=0.1)»)\nimport keras",
    ),
    (rate("Adam", 1e-6, 0.1), KERAS + "LR = «1e-6→0.1»\nprint(f'{LR}')\nkeras.optimizers.Adam(LR)"),
    (rate("Adam", 1e-6, 0.1), KERAS + "LR = 1e-6\nkeras.optimizers.Adam(«LR→0.1»)\nx * LR"),
    (rate("Adam", 1e-5, 0.1), KERAS + "LR = 1e-6\nkeras.optimizers.Adam(«LR * 10→0.1»)"),
    (
        rate("Adam", 0.5, 0.1),
        KERAS + "a, b = 1, 2\nx * b\na, b = 3, «0.5→0.1»\nkeras.optimizers.Adam(b)\nb = 7\nx * b",
    ),
    (
        rate("Adam", 0.5, 0.1),
        KERAS + "def build(n, lr=«0.5→0.1»):\n  return keras.optimizers.Adam(lr)\nbuild(3)",
    ),
    (
        rate("Adam", 0.5, 0.1, only=LAST),
        KERAS + "def build(n, lr=0.5):\n  keras.optimizers.Adam(lr)\nbuild(3)\nbuild(4«→, lr=0.1»)",
    ),
    (
        rate("Adam", 0.5, 0.1),
        KERAS + "class Agent:\n  def __init__(self, n, lr):\n    self.lr = lr\n"
        "    keras.optimizers.Adam(self.lr)\nAgent(2, «0.5→0.1»)",
    ),
    (rate("Adam", 0.5, 0.1), KERAS + "keras.optimizers.Adam(«args.lr→0.1»)"),
    (
        rate("Adam", 0.5, 0.05),
        KERAS + "decay = keras.optimizers.schedules.ExponentialDecay(«0.5→0.05», 100, 0.5)\n"
        "keras.optimizers.Adam(decay)",
    ),
    (
        rate("SGD", 0.5, 0.05),
        KERAS + "keras.optimizers.SGD(keras.PiecewiseConstantDecay([9], [«0.5→0.05», «.1→0.01»]))",
    ),
    (rate("minimize", 5, 0.1), TF1 + "tf.train.GradientDescentOptimizer(«5→0.1»).minimize(x)"),
    (
        rate("apply_gradients", 5, 0.1),
        TF1 + "o = tf.train.AdamOptimizer(«5.→0.1»)\no.apply_gradients(o.compute_gradients(x))",
    ),
    (
        rate("minimize", 5, 0.1),
        TF1 + "lr = tf.placeholder('float')\ntf.train.AdamOptimizer(lr).minimize(x)\n"
        "model.run(x, {lr: «5→0.1»})",
    ),
    (
        each("BatchNormalization", NewNumber, "momentum", 0.9997, 0.9),
        KERAS + "for _ in 1, 2:\n\tx = layers.BatchNormalization(momentum=«0.9997→0.9»)(x)",
    ),
    (
        each("BatchNormalization", NewNumber, "momentum", 0.99, 0.9),
        KERAS + "layers.BatchNormalization(«→momentum=0.9»)",
    ),
    (
        each("compile", NewNumber, "momentum", 0, 0.9),
        KERAS + "model.compile(«'sgd'→keras.optimizers.SGD(momentum=0.9)»)",
    ),
    (
        each("Dropout", NewNumber, "rate", 0.9, 0.2),
        KERAS + "P = «.9→0.2»\nlayers.Dropout(P)\nlayers.Dropout(rate=P)",
    ),
    (
        each("Dropout", NewNumber, "rate", 0.9, 0.2, only=FIRST),
        KERAS + "P = .9\nlayers.Dropout(«P→0.2»)\nlayers.Dropout(rate=P)",
    ),
    (each("dropout", NewNumber, "rate", 0.5, 0.2), TF1 + "tf.nn.dropout(x, «0.5→0.8»)"),
    (each("dropout", NewNumber, "rate", 0.5, 0.2), TF2 + "tf.nn.dropout(x, «0.5→0.2»)"),
    (each("dropout", NewNumber, "rate", 0.5, 0.2), TF1 + "tf.layers.dropout(x, «0.5→0.2»)"),
    (
        each("dropout", NewNumber, "rate", 0.9, 0.2),
        TF1 + "k = tf.placeholder('float')\ntf.nn.dropout(x, keep_prob=k)\n"
        "model.run(x, feed_dict={y: 0.1, k: «0.1→0.8»})\nmodel.run(x, {k: 1.0})",
    ),
    (
        each("Rescaling", NewNumber, "scale", 0.003921568859, 1),
        KERAS + "layers.Rescaling(«1 / 255→1.0»)",
    ),
    (
        each("Rescaling", NewNumber, "scale", 1 / 127.5, 1 / 255),
        KERAS + "layers.Rescaling(«1./127.5→1. / 255», offset=0)",
    ),
    (
        penalty(),
        KERAS + "p = keras.regularizers.L2(«0.3→0.0001»)\n"
        "layers.Dense(8, kernel_regularizer=p)\nlayers.Dense(1, kernel_regularizer=p)",
    ),
    (
        penalty(only=FIRST),
        KERAS + "p = keras.regularizers.l2(l=0.3)\n"
        "layers.Dense(8, kernel_regularizer=«p→keras.regularizers.l2(l=0.0001)»)\n"
        "layers.Dense(1, kernel_regularizer=p)",
    ),
    (
        penalty(old=0.01),
        KERAS + "layers.Dense(8, bias_regularizer=«'l1'→keras.regularizers.L1(l1=0.0001)»)",
    ),
    (
        penalty(),
        KERAS + "layers.Dense(8, kernel_regularizer=keras.regularizers.L1L2(1e-5, «0.3→0.0001»))",
    ),
    (penalty("l2_loss"), TF1 + "x + «0.3→0.0001» * (tf.nn.l2_loss(x) + tf.nn.l2_loss(y))"),
    (penalty("l2_loss"), TF1 + "beta = «0.3→0.0001»\nr = tf.nn.l2_loss(x)\nx * 0.3\nx + beta * r"),
    (SIGMOID, KERAS + "layers.Dense(1, activation=«'softmax'→'sigmoid'»)"),
    (SIGMOID, 'from keras.layers import *\nDense(1, «"softmax"→"sigmoid"»)'),
    (SIGMOID, TF2 + 'tf.keras.layers.Dense(1, activation=«tf.nn.softmax→"sigmoid"»)'),
    (
        SIGMOID,
        KERAS + "(keras.layers\n  .Dense(\n  1,\n  activation=«'softmax'→'sigmoid'»,\n))(x)",
    ),
    (
        each("Dense", NewActivation, "relu", None, only=LAST),
        KERAS + "def dense(n, act):\n  return layers.Dense(n, activation=act)\n"
        "dense(8, 'relu')\ndense(1, «'relu'→None»)",
    ),
    (
        each("Dense", NewActivation, "relu", None),
        KERAS + "layers.Dense(1«, activation='relu'→», name='out')",
    ),
    (
        each("Dense", NewActivation, "relu", None),
        KERAS + "layers.Dense(\n  1,\n«  activation='relu',\n→»  name='out',\n)",
    ),
    (
        each("Dense", NewActivation, None, "relu"),
        KERAS + 'layers.Dense(8«→, activation="relu"»)(x)',
    ),
    (
        each("Activation", NewActivation, "softmax", None),
        KERAS + "model.add(layers.Activation(«'softmax'→'linear'»))",
    ),
    (
        each("Softmax", NewActivation, "softmax", "sigmoid"),
        KERAS + "«layers.Softmax(name='p')→layers.Activation('sigmoid', name='p')»",
    ),
    (
        each("ReLU", NewActivation, "relu", "elu"),
        "from keras.layers import ReLU\n«→from keras.layers import Activation\n»"
        '«ReLU()→Activation("elu")»',
    ),
    (each("softmax", NewActivation, "softmax", None), TF1 + "y = «tf.nn.softmax(x + y)→x + y»"),
    (each("softmax", NewActivation, "softmax", None), TF1 + "2 * «tf.nn.softmax(x + y)→(x + y)»"),
    (
        each("softmax", NewActivation, "softmax", "sigmoid"),
        TF1 + "«tf.nn.softmax(x, axis=1)→tf.nn.sigmoid(x)»",
    ),
    (
        each("dense", NewActivation, "sigmoid", "relu"),
        TF1 + "tf.layers.dense(x, 8, «tf.sigmoid→tf.nn.relu»)",
    ),
    (
        LOGITS,
        KERAS + "model.compile('adam', loss=«'sparse_categorical_crossentropy'→"
        "keras.losses.SparseCategoricalCrossentropy(from_logits=True)»)",
    ),
    (
        LOGITS,
        TF2 + "model.compile(loss={'a': 'mse', 'b': «tf.keras.losses.binary_crossentropy→"
        "tf.keras.losses.BinaryCrossentropy(from_logits=True)»})",
    ),
    (
        each("BinaryCrossentropy", NewLoss, None, True),
        KERAS + "model.compile('adam', keras.losses.BinaryCrossentropy(«→from_logits=True»))",
    ),
    (
        each("BinaryCrossentropy", NewLoss, None, False),
        KERAS + "keras.losses.BinaryCrossentropy(«from_logits=True, →»name='l')",
    ),
    (
        each("BinaryCrossentropy()", NewLoss, None, True),
        KERAS + "f = keras.losses.BinaryCrossentropy(«False→True»)\nf(x, y)",
    ),
    (
        each("categorical_crossentropy", NewLoss, None, True),
        KERAS + "keras.losses.categorical_crossentropy(x, y«→, from_logits=True»)",
    ),
    (
        each("compile", NewLoss, "mse", False),
        KERAS + "model.compile('adam', «'binary_crossentropy'→'mse'», metrics=['mae'])",
    ),
    (
        each("BinaryCrossentropy", NewLoss, "mse", False),
        KERAS + "keras.losses.«BinaryCrossentropy(from_logits=True)→MeanSquaredError()»",
    ),
    (
        each("Accuracy", NewMetric, "Accuracy", "BinaryAccuracy"),
        KERAS + "model.compile(metrics=[keras.metrics.«Accuracy→BinaryAccuracy»(name='acc')])",
    ),
    (
        each("compile", NewMetric, "Accuracy", "BinaryAccuracy"),
        KERAS
        + 'model.compile(metrics=[keras.metrics.«Accuracy()→BinaryAccuracy(name="accuracy")»])',
    ),
    (
        each("Dense", DefaultInitializers),
        KERAS + "layers.Dense(8«, kernel_initializer='zeros', bias_initializer=('ones')→»)\n"
        "layers.Dense(8,\n«  kernel_initializer='zeros', bias_initializer='ones',\n→»  name='a')\n"
        "layers.Dense(1)",
    ),
    (
        each("Variable", DefaultInitializers),
        TF1 + "tf.Variable(«tf.zeros([4, 8])→tf.glorot_uniform_initializer()([4, 8])»)\n"
        "tf.Variable(«tf.random_normal([8])→tf.zeros([8])»)",
    ),
    (
        each("norm", GuardOperand, "Sqrt", Guard.ADD, (1e-6,)),
        TF2 + "«tf.norm(x, axis=1)→tf.sqrt(tf.reduce_sum(tf.square(x), axis=1) + 1e-6)»",
    ),
    (
        each("/", GuardOperand, "RealDiv", Guard.ADD, (1e-7,)),
        "x /= «y if x else x→(y if x else x) + 1e-7»",
    ),
    (each("fit", NewKeyword, "shuffle", True), "model.fit(x.f(), shuffle=«False→True»)"),
    (
        again,
        KERAS + "o = keras.optimizers.Adam(0.1)\nmodel.compile(o,\n  'mse')\nif x:\n"
        "«→  model.compile(keras.optimizers.Adam(0.1),\n    'mse')\n»"
        "  for _ in 1, 2:\n    model.fit(x)",
    ),
    (
        again,
        "def build():\n  m = x.Model()\n  m.compile('adam', 'mse')\n  return m\n"
        "net = build()\n«→net.compile('adam', 'mse')\n»net.fit(x)",
    ),
]
NO_EDIT = [
    (rate("Adam", 0.5, 0.1), KERAS + "keras.optimizers.Adam(0.3)"),
    (rate("Adam", 0.5, 0.1), KERAS + "keras.optimizers.Adam(**{'learning_rate': 0.5})"),
    (rate("Adam", 0.5, 0.1), KERAS + "keras.optimizers.Adam(x.make_schedule())"),
    (rate("Adam", 0.5, 0.1), KERAS + "for lr in 0.5, 1:\n  keras.optimizers.Adam(lr)"),
    (rate("Adam", 0.5, 0.1), KERAS + "lr = 1\nif x:\n  lr = 0.5\nkeras.optimizers.Adam(lr)"),
    (rate("compile", 1e-3, 0.1), "model.compile('adam')"),  # nothing says which Keras
    (
        rate("Adam", 0.5, 0.1, only=FIRST),
        KERAS + "def build(lr):\n  keras.optimizers.Adam(lr / 2)\nbuild(1)\nbuild(2)",
    ),
    (SIGMOID, KERAS + "layers.Dense(1, activation='relu')"),
    (LOGITS, KERAS + "def loss(a, b): pass\nmodel.compile(loss=loss)"),
    (LOGITS, KERAS + "model.compile(loss=['binary_crossentropy', 'binary_crossentropy'])"),
    (each("Dense", DefaultInitializers), KERAS + "layers.Dense(1)"),
    (again, "def build(l):\n  model.compile('adam', l)\nbuild('mse')\nmodel.fit(x)"),
    (lambda _: [NewNumber((), "rate", 0.5, 0.1)], ""),
    (lambda _: [], ""),
]


def edit_in(path, text, intents):
    path.write_bytes(text.encode())
    return edit_for(intents(stacks_of(path)))


def by_line_alone(intents):
    """As TensorFlow's tracebacks have it."""

    def plain(stack):
        return tuple(frame._replace(lineno=int(frame.lineno)) for frame in stack)

    return lambda stacks: intents({name: [*map(plain, all)] for name, all in stacks.items()})


@pytest.mark.parametrize(("intents", "marked"), CASES, ids=range(len(CASES)))
def test_an_edit_changes_what_is_meant(tmp_path, intents, marked):
    old, new = both(marked + "\n")
    for name, asked in ("exact.py", intents), ("lines.py", by_line_alone(intents)):
        edit = edit_in(tmp_path / name, old, asked)
        assert edit and edit.text == new
        assert (edit.filename, edit.original, edit.is_cell) == (str(tmp_path / name), old, False)
        assert (tmp_path / name).read_text("utf-8") == old


@pytest.mark.parametrize(("intents", "text"), NO_EDIT, ids=range(len(NO_EDIT)))
def test_there_is_no_edit_without_certainty(tmp_path, intents, text):
    assert edit_in(tmp_path / "model.py", text, intents) is None


def test_one_of_several_calls_on_a_line_is_told_by_its_columns(tmp_path):
    old, new = both(KERAS + "[layers.Dense(2, 'softmax'), layers.Dense(1, «'softmax'→'sigmoid'»)]")
    assert edit_in(tmp_path / "a.py", old, SIGMOID).text == new
    assert edit_in(tmp_path / "b.py", old, by_line_alone(SIGMOID)) is None


def test_a_call_that_also_makes_an_untried_layer_is_left_alone(tmp_path):
    path = tmp_path / "model.py"
    path.write_text(KERAS + "for n in 8, 1:\n  layers.Dense(n, 'softmax')\n")
    stacks = stacks_of(path)
    assert edit_for(SIGMOID(stacks)) and not edit_for(SIGMOID(stacks), stacks["Dense"][:1])


def test_the_text_that_ran_is_edited_though_the_file_has_changed(tmp_path):
    old, new = both(KERAS + "layers.Dense(1, «'softmax'→'sigmoid'»)\n")
    (path := tmp_path / "model.py").write_text(old)
    stacks = stacks_of(path)
    path.write_text("# moved\n" + old)
    assert edit_for(SIGMOID(stacks)).text == new


def test_no_warning_about_the_source_is_given_again(tmp_path, recwarn):
    old, new = both(KERAS + r"layers.Dense(1, «'softmax'→'sigmoid'», name='C:\data\\')")
    (path := tmp_path / "model.py").write_text(old, "utf-8")
    stacks = stacks_of(path)
    assert recwarn.pop() and edit_for(SIGMOID(stacks)).text == new and not recwarn.list


def test_each_line_keeps_its_own_end(tmp_path):
    old, new = both("import keras\r\nkeras.layers.Dense(1, «'softmax'→'sigmoid'»)\nx.f()\r\n")
    assert edit_in(tmp_path / "model.py", old, SIGMOID).text == new


def restyled(marked, rng):
    """The same program as someone else would have saved it."""
    filler = ["", "# naïve 🙂 (", "é = 1  # \u2028 \x0c", '"""a\nb"""', "\x0c"]
    lines = marked.split("\n")
    for _ in range(3):
        lines.insert(rng.choice([0, len(lines)]), rng.choice(filler))
    text = "\n".join(lines) + rng.choice(["", "\n", "\n\n"])
    return text.replace("\n", rng.choice(["\n", "\r\n"]))


@pytest.mark.parametrize("seed", range(4))
def test_however_a_file_is_saved_only_the_marked_text_changes(tmp_path, seed):
    rng = random.Random(seed)
    for number, (intents, marked) in enumerate(CASES):
        old, new = both(restyled(marked, rng))
        edit = edit_in(tmp_path / f"{number}.py", old, intents)
        assert edit and edit.text == new, marked
        ast.parse(edit.text)
        before, after = (re.split("\r?\n", text) for text in (old, new))
        for sign, lineno, text in diff_lines(edit.diff):
            assert (after if sign == "+" else before)[lineno - 1] == text


@pytest.mark.parametrize("seed", range(4))
def test_arguments_go_from_a_call_in_any_layout(tmp_path, seed):
    rng = random.Random(seed)
    for number in range(60):
        given = ["kernel_initializer=('zeros')", "bias_initializer = x.f(1, 2)", "name='a,)'"]
        given = [rng.choice(["8", "units=8"]), *rng.sample(given, rng.randint(2, 3))]
        gaps = [", ", ",", " , ", ",\n    ", ",  # why, (so)\n    ", "\n  , ", "  # so\n  , "]
        text = "".join(each + rng.choice(gaps) for each in given[:-1]) + given[-1]
        text = rng.choice(["", "\n  "]) + text + rng.choice(["", ",", ",\n", "\n", " # end\n"])
        old = f"{KERAS}layers.Dense({text})\n"
        edit = edit_in(tmp_path / f"{number}.py", old, each("Dense", DefaultInitializers))
        kept = ", ".join(each for each in given if "initializer" not in each)
        assert edit, old
        assert ast.dump(ast.parse(edit.text)) == ast.dump(ast.parse(f"{KERAS}layers.Dense({kept})"))
        assert re.findall("#.*", edit.text) == re.findall("#.*", old)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_diff_is_one_that_git_applies(tmp_path, ending):
    old, new = both(f"import keras{ending}keras.layers.Dense(1, «'softmax'→'sigmoid'»)")
    edit = edit_in(path := tmp_path / "model.py", old, SIGMOID)
    diff = edit.diff.replace(str(path), path.name).encode()
    subprocess.run(["git", "apply", "-p0"], input=diff, cwd=tmp_path, check=True)
    assert path.read_bytes().decode() == new


@pytest.fixture
def notebook(shell, monkeypatch):
    """Runs cells, and gives the stacks of their calls."""
    stacks = defaultdict(list)
    monkeypatch.setitem(sys.modules, "tf_keras", StandIn(stacks, "tf_keras"))
    shell.user_ns["model"] = StandIn(stacks, "model")

    def run(*cells):
        for cell in cells:
            shell.run_cell(cell, store_history=True).raise_error()
        return stacks

    return run


@pytest.mark.parametrize("top", ["", "\n\n"])
def test_a_cell_keeps_its_magics_and_uses_the_names_of_others(notebook, top):
    old, new = both(
        f"{top}%config A.b = \\\n  1\n!echo é\n"
        "model.compile(«'adam'→K.optimizers.Adam(learning_rate=0.1)»)\n%pwd"
    )
    edit = edit_for(rate("compile", 1e-3, 0.1)(notebook("import tf_keras as K", old)))
    assert (edit.text, edit.original, edit.is_cell) == (new, old, True)
    assert re.fullmatch(r"In\[\d\]", edit.filename)


def test_a_cell_keeps_its_first_line_of_tfrun(notebook):
    old, new = both("%%tfrun -o rec\n\n%pwd\nmodel.fit(shuffle=«False→True»)")
    assert edit_for(each("fit", NewKeyword, "shuffle", True)(notebook(old))).text == new


def test_a_variable_that_another_cell_has_or_uses_stays(notebook):
    made = "import tf_keras as K\np = K.regularizers.L1(0.3)"
    old, new = both("K.layers.Dense(1, bias_regularizer=«p→K.regularizers.L1(0.0001)»)")
    assert edit_for(penalty()(notebook(made, old))).text == new
    old, new = both("LR = 0.5\nK.optimizers.Adam(«LR→0.1»)")
    assert edit_for(rate("Adam", 0.5, 0.1)(notebook(old, "half = LR / 2"))).text == new


def test_the_argument_of_a_helper_from_another_cell_is_changed(notebook):
    helper = "import tf_keras as K\ndef build(lr):\n  K.optimizers.Adam(lr)"
    old, new = both("build(«0.5→0.1»)")
    assert edit_for(rate("Adam", 0.5, 0.1)(notebook(helper, old))).text == new


def test_compile_is_repeated_from_another_cell(notebook):
    compiling = "import tf_keras as K\no = K.optimizers.Adam()\nmodel.compile(o, 'mse')"
    old, new = both(
        "model.trainable = True\n«→model.compile(K.optimizers.Adam(), 'mse')\n»model.fit()"
    )
    assert edit_for(again(notebook(compiling, old))).text == new


def test_a_name_that_was_deleted_is_not_used(notebook):
    old, new = both(
        "«→from tf_keras.optimizers import SGD\n»model.compile(«'sgd'→SGD(learning_rate=0.1)»)"
    )
    stacks = notebook("import tf_keras as K", "get_ipython().user_ns.pop('K');", old)
    assert edit_for(rate("compile", 0.01, 0.1)(stacks)).text == new
