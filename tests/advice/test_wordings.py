import ast
import base64
import functools
import inspect
import pickle
import re
import string
import sys
from pathlib import Path

import numpy as np
import pytest

import nbtfdbg
import nbtfdbg.tf
from nbtfdbg.advice.dialects import ByDialect, Dialect, template_in
from nbtfdbg.advice.wordings import SUBJECTS, WORDINGS, worded
from nbtfdbg.graph.fixes import Fix

NAME = re.compile(r"\b(?:tf|keras|np|sys|base64)(?:\.\w+)+")
KEYWORD = re.compile(r"\b(\w+)=(?!=)")

# What Keras has no counterpart for. Its layers and losses may call TensorFlow.
TENSORFLOW_IN_KERAS = {
    "tf.float32",
    "tf.float32.min",
    "tf.function",
    "tf.math.digamma",
    "tf.math.lgamma",  # Colab's Keras lacks it
    "tf.math.multiply_no_nan",
    "tf.math.xlogy",
    "tf.nn.l2_loss",
    "tf.random.Generator",
    "tf.strings.length",
    "tf.train.list_variables",
}
# Advice that is given only on real TensorFlow.
NOT_EMBEDDED = {"tf.random.Generator"}
# Whose parameter a keyword is, where a wording gives it outside any call.
KEYWORD_OWNERS = {
    "activation": "keras.layers.Dense",
    "axis": "tf.nn.softmax",
    "bias_initializer": "keras.layers.Dense",
    "centered": "keras.optimizers.RMSprop",
    "clear_after_read": "tf.TensorArray",
    "clipnorm": "keras.optimizers.Adam",
    "dtype": "keras.layers.Layer",
    "dynamic_size": "tf.TensorArray",
    "embeddings_initializer": "keras.layers.Embedding",
    "from_logits": "keras.losses.BinaryCrossentropy",
    "global_step": "tf.train.Optimizer.minimize",
    "iteration": "nbtfdbg.Run.tensor",
    "kernel_initializer": "keras.layers.Dense",
    "labels": "tf.nn.sigmoid_cross_entropy_with_logits",
    "learning_rate": "keras.optimizers.Adam",
    "logits": "tf.nn.sigmoid_cross_entropy_with_logits",
    "loss": "keras.Model.compile",
    "mask_zero": "keras.layers.Embedding",
    "metrics": "keras.Model.compile",
    "mode": "keras.callbacks.EarlyStopping",
    "momentum": "keras.layers.BatchNormalization",
    "normalize": "tf.edit_distance",
    "reshuffle_each_iteration": "tf.data.Dataset.shuffle",
    "return_sequences": "keras.layers.LSTM",
    "shuffle": "keras.Model.fit",
    "trainable": "tf.Variable",
    "training": "keras.layers.Dropout.call",
}


def templates(dialect):
    for code, wording in WORDINGS.items():
        yield code, template_in(dialect, wording).replace("{dtype}", "float32")


def resolve(name, **libraries):
    root, *path = name.split(".")
    roots = {"base64": base64, "nbtfdbg": nbtfdbg, "np": np, "sys": sys, **libraries}
    return functools.reduce(getattr, path, roots[root])


def unresolved(dialect, **libraries):
    missing = set()
    for _, text in templates(dialect):
        for name in NAME.findall(text):
            try:
                resolve(name, **libraries)
            except (AttributeError, KeyError):
                missing.add(name)
    return missing


def enclosing_call(before):
    """The library function whose parenthesis is still open at the end of `before`."""
    opened = []
    for match in re.finditer(r"([\w.]*)\(|\)", before):
        opened = opened[:-1] if match[0] == ")" else [*opened, match[1]]
    return opened[-1] if opened and NAME.fullmatch(opened[-1]) else None


def takes(function, keyword):
    if function is np.errstate:  # which in NumPy 1 hands them on unnamed
        function = np.seterr
    # A class may hand its keywords on to a base.
    takers = [c.__init__ for c in function.__mro__] if inspect.isclass(function) else [function]
    return any(keyword in inspect.signature(each).parameters for each in takers)


def calls_of_fix():
    for path in Path(nbtfdbg.__file__).parent.rglob("*.py"):
        if "Fix(" in (text := path.read_text(encoding="utf-8")):
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.Call) and ast.unparse(node.func) == "Fix":
                    yield ast.literal_eval(node.args[0]), {each.arg for each in node.keywords}


def fields_of(template):
    return {field for _, field, _, _ in string.Formatter().parse(template) if field is not None}


@pytest.fixture
def libraries(real_tf):
    import tensorflow

    return {"tf": tensorflow, "keras": tensorflow.keras}


@pytest.fixture(params=["TF1", "TF2", pytest.param("Keras", marks=pytest.mark.keras)])
def dialect(request, libraries):
    """Each that the libraries of this environment are advised in."""
    if request.param == "Keras":
        return Dialect.KERAS if hasattr(libraries["keras"], "ops") else Dialect.KERAS2
    return Dialect[request.param]


def test_the_codes_that_are_used_are_those_that_are_worded():
    assert {code for code, _ in calls_of_fix()} == set(WORDINGS)


def test_no_two_subjects_word_one_code():
    codes = ["both", *(code for subject in SUBJECTS for code in subject.WORDINGS)]
    assert sorted(codes) == sorted(WORDINGS)


def test_each_call_gives_the_parameters_that_its_wordings_take():
    for code, given in calls_of_fix():
        taken = [fields_of(template_in(dialect, WORDINGS[code])) for dialect in Dialect]
        assert set().union(*taken) == given, code


def test_the_embedded_runtime_has_the_names_in_tf1_advice():
    assert unresolved(Dialect.TF1, tf=nbtfdbg.tf) <= NOT_EMBEDDED


def test_the_libraries_have_the_names_in_their_advice(libraries, real_tf, dialect):
    if dialect is Dialect.TF1:
        libraries = {"tf": real_tf}
    assert not unresolved(dialect, **libraries)


def test_a_name_that_a_library_lacks_is_noticed(libraries):
    assert {"tf.log", "tf.global_variables_initializer"} <= unresolved(Dialect.TF1, **libraries)


def test_keras_advice_names_tensorflow_only_where_keras_has_nothing():
    names = {name for _, text in templates(Dialect.KERAS) for name in NAME.findall(text)}
    assert {name for name in names if name.startswith("tf.")} <= TENSORFLOW_IN_KERAS


@pytest.mark.parametrize("dialect", [Dialect.TF2, Dialect.KERAS, Dialect.KERAS2])
def test_sessions_are_named_only_in_tf1_advice(dialect):
    about_sessions = re.compile(r"\b(session|feed_dict|placeholder)\b")
    assert not [code for code, text in templates(dialect) if about_sessions.search(text)]


def test_each_keyword_is_a_real_parameter(libraries, real_tf, dialect):
    if dialect is Dialect.TF1:
        libraries["tf"] = real_tf
    for code, text in templates(dialect):
        for match in KEYWORD.finditer(text):
            owner = enclosing_call(text[: match.start()]) or KEYWORD_OWNERS[match[1]]
            assert takes(resolve(owner, **libraries), match[1]), (code, owner, match[1])


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        (Dialect.TF1, "tf.log(tf.maximum(1 - p, 1e-7))."),
        (Dialect.TF2, "tf.math.log(tf.maximum(1 - p, 1e-7))."),
        (Dialect.KERAS, "keras.ops.log(keras.ops.maximum(1 - p, 1e-7))."),
        (Dialect.KERAS2, "tf.math.log(tf.maximum(1 - p, 1e-7))."),
    ],
)
def test_names_are_translated(dialect, expected):
    text = worded(Fix("floor_complement", epsilon="1e-7"), dialect)
    assert text == f"Keep the difference itself above 0: {expected}"


def test_a_dialect_with_no_wording_takes_the_one_before():
    assert "".join(map(ByDialect("a", "b").choose, Dialect)) == "abbb"
    assert "".join(map(ByDialect("a", keras="c").choose, Dialect)) == "aacc"
    assert "".join(map(ByDialect("a", keras="c", keras2="d").choose, Dialect)) == "aacd"


def test_parameters_and_plain_text_are_left_as_they_are():
    fix = Fix("add_logs_of_factors", source="tf.log/{x}").then(Fix("finite_modulus"))
    assert worded(fix, Dialect.KERAS) == (
        "The product tf.log/{x} is 0. Add up the logs of its factors instead. Use a finite modulus."
    )
    assert worded("Use tf.log({x}).", Dialect.KERAS) == "Use tf.log({x})."


def test_an_error_keeps_its_fix_when_pickled():
    error = nbtfdbg.tf.errors.NotFoundError(None, None, "Lost.", fix=Fix("feature_kind", field="x"))
    assert pickle.loads(pickle.dumps(error)).fix == Fix("feature_kind", field="x")
