"""A Keras model's graph is drawn by layer, and drawing it changes nothing."""

import random

import numpy as np
import pytest
from IPython.core.error import UsageError

import nbtfdbg
from nbtfdbg import widgets
from nbtfdbg.runs.handles import held
from nbtfdbg.views.graphs.outline import outline_of
from nbtfdbg.views.widgets.panels import graph as panel

X = np.random.default_rng(0).standard_normal((16, 4), np.float32)


def boxes_of(explorer):
    """By name, each layer's box as its kind and its three lines."""
    scene = panel.scene_in(held(explorer).subject, explorer.selection)
    return {
        box.name.removesuffix("/"): (box.kind, box.title, box.subtitle, box.constants)
        for box in scene.boxes
        if box.name
    }


def outline(source):
    explorer = widgets.GraphExplorer(source)
    text = outline_of(panel.explored(held(explorer).subject, explorer.selection))
    return [" ".join(line.split()) for line in text.splitlines()[1:]]


def subclassed(keras, tf):
    class Block(keras.layers.Layer):
        def __init__(self):
            super().__init__(name="block")
            self.inner = keras.layers.Dense(3, activity_regularizer="l2", name="inner")
            self.drop = keras.layers.Dropout(0.5, seed=1, name="drop")

        def call(self, x, training=None):
            return self.drop(self.inner(x), training=training)

    class Net(keras.Model):
        def __init__(self):
            super().__init__(name="net")
            self.block, self.head = Block(), keras.layers.Dense(1, name="head")
            self.seen, self.latest, self.rng = [], {}, np.random.default_rng(0)

        def call(self, x):
            self.seen.append(len(self.seen))
            self.latest["input"] = x
            noise = random.random() + np.random.rand() + self.rng.random()
            noise += (keras.random if hasattr(keras, "random") else tf.random).normal(())
            return self.head(keras.layers.Activation("tanh")(self.block(x))) + noise

    return Net()


def test_a_sequential_model_has_its_layers_shapes_and_weights(keras):
    layers = keras.layers
    stack = [layers.Dense(3, "relu", name="a"), layers.Dropout(0.1, name="b")]
    model = keras.Sequential([keras.Input((4,), name="x"), *stack, layers.ReLU(name="c")], name="m")
    *lines, last = outline(model)
    assert last.startswith("output = Identity(") and last.endswith("Relu) float32[?,3]")
    assert lines == [
        "x = Placeholder() float32[?,4]",
        "m/a: Dense float32[?,3] kernel[4,3] bias[3]",
        "m/b: Dropout float32[?,3]",
        "m/c: ReLU float32[?,3]",
    ]
    explorer = widgets.GraphExplorer(model)
    assert boxes_of(explorer)["m/a"] == ("scope", "a", "Dense", "kernel[4,3] bias[3]")
    assert "kernel[4,3] bias[3]" in explorer.svg()
    assert "kernel = VarHandleOp() float32[4,3]" in [
        x.rpartition("a/")[2] for x in outline(stack[0])
    ]


def test_a_functional_model_with_named_inputs_a_shared_layer_and_a_loop(keras):
    layers = keras.layers
    words = keras.Input((5,), dtype="int32", name="words")
    plan = keras.Input((1,), dtype="string", name="plan")
    text = layers.Embedding(9, 4, name="embed")(words)
    text = layers.MultiHeadAttention(2, 2, name="attend")(text, text)
    twice = layers.Dense(3, name="twice")
    text = twice(twice(layers.LSTM(3, name="read")(text)))
    lookup = layers.StringLookup(vocabulary=["a"], output_mode="one_hot", name="lookup")
    joined = layers.Concatenate(name="twice_1")([text, layers.Dense(2, name="mix")(lookup(plan))])
    model = keras.Model({"words": words, "plan": plan}, {"score": joined}, name="m")
    explorer = widgets.GraphExplorer(model)
    boxes = boxes_of(explorer)
    assert {name: box[2] for name, box in boxes.items()} == {
        "m": "Functional",
        "m/embed": "Embedding",
        "m/attend": "MultiHeadAttention",
        "m/read": "LSTM",
        "m/twice": "Dense",
        "m/lookup": "StringLookup",
        "m/mix": "Dense",
        "m/twice_1": "Concatenate",
    }
    assert boxes["m/attend"][3] == "8 weights, 80 parameters"
    lines = outline(model)
    assert "m/read: LSTM float32[?,3] kernel[4,12] recurrent_kernel[3,12] bias[12]" in lines
    assert {"words = Placeholder() int32[?,5]", "plan = Placeholder() string[?,1]"} <= set(lines)
    assert lines[-1].startswith("score = ") and lines[-1].endswith("float32[?,5]")
    assert boxes_of(widgets.GraphExplorer(model.get_layer("attend")))["attend"][0] == "frame"


def test_a_subclass_is_drawn_and_then_trains_as_if_it_had_not_been(keras, tf):
    def trained(is_drawn):
        keras.backend.clear_session()
        keras.utils.set_random_seed(0)
        model = subclassed(keras, tf)
        model(X)
        if is_drawn:
            kinds = {
                name: box[:3:2] for name, box in boxes_of(widgets.GraphExplorer(model)).items()
            }
            assert kinds["net/block"] == ("frame", "Block")
            assert kinds["net/block/inner"] == kinds["net/head"] == ("scope", "Dense")
            assert kinds["net/block/drop"] == ("scope", "Dropout")
        state = [*model.seen], model.latest["input"].numpy(), [x.numpy() for x in model.losses]
        model.compile("sgd", "mse")
        history = model.fit(X, X[:, :1], batch_size=8, verbose=0).history
        return state, history, model.get_weights(), keras.layers.Activation("tanh").name

    np.testing.assert_equal(trained(True), trained(False))


def test_a_subclass_whose_inputs_are_not_floats(keras, tf):
    class Lookup(keras.Model):
        def call(self, rows):
            return tf.gather(tf.ones((5, 2)), rows["ids"])

    model = Lookup(name="m")
    model({"ids": tf.constant([[1, 2, 3]])})
    lines = outline(model)
    assert lines[0] == "ids = Placeholder() int32[1,3]" and lines[-1].endswith("float32[1,3,2]")


def test_what_cannot_be_drawn_gets_one_line(keras, tf, shell):
    class Eager(keras.layers.Layer):
        def call(self, x):
            return x * float(x.numpy().sum())

    eager = Eager(name="eager")
    eager(tf.constant(X))
    fresh = [
        keras.Sequential([keras.layers.Dense(1)]),
        keras.layers.Dense(1),
        subclassed(keras, tf),
    ]
    for layer in *fresh, eager:
        shell.user_ns["layer"] = layer
        with pytest.raises(UsageError) as raised:
            shell.run_line_magic("tfgraph", "layer")
        (line,) = str(raised.value).splitlines()
        assert ("attribute 'numpy'" if layer is eager else "Call it on a batch first") in line
    assert not any(layer.built for layer in fresh)


def test_a_recorded_step_is_folded_by_layer_with_its_gradients(keras, tmp_path):
    x, twice = keras.Input((4,)), keras.layers.Dense(4, "relu", name="twice")
    model = keras.Model(x, keras.layers.Dense(1, name="twice_1")(twice(twice(x))), name="m")
    model.compile("adam", "mse")
    with nbtfdbg.record() as recording:
        model.fit(X, X[:, :1], batch_size=8, verbose=0)
    recording.save(tmp_path / "fit.nbtfdbg")
    for source in recording, nbtfdbg.open(tmp_path / "fit.nbtfdbg"):
        explorer = widgets.GraphExplorer(source, tensor="loss:0")
        place = held(explorer).subject, explorer.selection
        panel.change(*place, "gradients", True)
        scene = panel.scene_in(*place)
        assert len(scene.boxes) < 20 and "other ops" in [box.title for box in scene.boxes]
        boxes = {box.name: box for box in scene.boxes}
        assert boxes["m/twice_1/"].constants == "kernel[4,1] bias[1]"
        assert boxes["gradient_tape/"].kind == "scope"
        for name, products in ("m/twice/", 2), ("m/twice_1/", 1):
            assert [op.type for op in boxes[name].ops].count("MatMul") == products
        for scope in "gradient_tape/", "gradient_tape/m/":
            panel.change(*place, "toggle", f"{scope}:")
        boxes = {box.name: box for box in panel.scene_in(*place).boxes}
        gradient = boxes["gradient_tape/m/twice/"]
        assert gradient.subtitle == "Dense gradient"
        assert [op.type for op in gradient.ops].count("ReluGrad") == 2
        output = source.runs[-1].tensor("twice_1")
        assert f">{output.min():.3g} to {output.max():.3g}<" in panel.export(*place)
