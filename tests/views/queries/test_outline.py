"""How the Layers panel folds a model."""

import numpy as np

from nbtfdbg.diagnosis.layers.history import NOTHING, OUTPUT, WEIGHTS, Layer, Loop
from nbtfdbg.kernels.statistics import MEAN, NAN, SIZE, statistics_row
from nbtfdbg.views.queries.layers import SCREENFUL, outline


def loop_of(names):
    """A name's part before its last slash is its parent."""
    layers = [Layer(name, name, "Dense", name.rpartition("/")[0] or None) for name in names]
    return Loop(None, layers, [0, 1], np.tile(NOTHING, (len(names), 2, 4, 1)))


def in_sight(node):
    return [x for c in node.children for x in (c.label, *(in_sight(c) if c.is_open else ()))]


def test_a_flat_model_folds_into_the_blocks_in_its_names():
    blocks = [f"conv{stage}_block{n}" for stage in (2, 3, 4) for n in (1, 2, 3)]
    inner = [f"{block}_{part}" for block in blocks for part in ("1_conv", "1_bn", "2_conv", "out")]
    names = ["conv1_conv", "conv1_bn", *inner, "avg_pool", "dense", "dense_1", "dense_2"]
    root = outline(loop_of(["net", *(f"net/{name}" for name in names)]))
    assert root.label == "net" and in_sight(root) == ["conv1", *blocks, *names[-4:]]
    assert [node.label for _, node in root.walk() if not node.children] == names


def test_a_number_after_a_word_belongs_to_the_block():
    names = [f"block_{n}_{part}" for n in range(1, 13) for part in ("expand", "depth", "project")]
    assert in_sight(outline(loop_of(names))) == [f"block_{n}" for n in range(1, 13)]


def test_names_that_tell_nothing_fold_into_stretches():
    names = [f"{kind}_{n}" for n in range(100) for kind in ("conv2d", "activation")]
    root = outline(loop_of(names))
    assert len(in_sight(root)) == SCREENFUL and in_sight(root)[0] == "conv2d_0 … activation_4"
    assert root.members == list(range(200))


def test_nested_models_are_open_if_they_all_fit():
    def blocks(count):
        return [f"b{n}{inner}" for n in range(count) for inner in ("", "/x", "/y", "/z")]

    assert len(in_sight(outline(loop_of(blocks(5))))) == 20
    assert in_sight(outline(loop_of(blocks(6)))) == [f"b{n}" for n in range(6)]


def test_several_layers_have_all_their_weights_and_the_last_output_unless_one_is_bad():
    loop = loop_of("abc")
    for number in 0, 1:
        loop.rows[number, :, [OUTPUT, WEIGHTS]] = statistics_row(np.full(3, number + 1.0))
    loop.rows[0, 1, OUTPUT, NAN] = 1
    rows = outline(loop).rows(loop)
    assert rows[:, OUTPUT, MEAN].tolist() == [2, 1]
    assert rows[0, WEIGHTS, [SIZE, MEAN]].tolist() == [6, 1.5]
