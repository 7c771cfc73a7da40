import base64
import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import op_selector, tf, widgets
from nbtfdbg.runs.handles import held
from nbtfdbg.views.evidence import evidence_html
from nbtfdbg.views.graphs.folding import MOST_BOXES
from nbtfdbg.views.widgets.panels import graph

MARKUP = "</svg><script>\"'&"


def act(explorer, action=None, target=None):
    place = held(explorer).subject, explorer.selection
    return graph.change(*place, action, target) if action else graph.view(*place)


def ids(view, kind=None):
    return {box["id"] for box in view["boxes"] if kind in (None, box["kind"])}


def names(explorer):
    return [op.name for op in explorer.ops]


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def chain(length, name="n{}"):
    tensors = [tf.placeholder(tf.float32, [2, 3], name="x")]
    for number in range(length):
        tensors.append(tf.negative(tensors[-1], name=name.format(number)))
    return tensors[1:]


def faulty(log_name="Log", wrap=lambda session: session):
    x = tf.placeholder(tf.float32, [None], name="x")
    scaled = tf.multiply(x, tf.Variable(1.0, name="w"), name="scaled")
    log = x.graph.add_op(log_name, "Log", [scaled], [], {"T": tf.float32}, [tf.float32]).outputs[0]
    loss = tf.reduce_sum(log, name="loss")
    gradient = tf.gradients(tf.square(scaled), x)
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    with nbtfdbg.record() as recording:
        for batch in [1, 2, 3], [1, 0]:
            wrap(session).run([loss, gradient], {x: batch})
    return recording


def test_a_neighbourhood_grows_and_comes_back_as_ops():
    explorer = widgets.GraphExplorer(chain(10)[5])
    assert names(explorer) == ["n3", "n4", "n5", "n6", "n7"]
    assert {"+1↑", "+1↓", "[2,3]"} <= set(texts(explorer.svg()))
    act(explorer, "grow_up", "n3")
    act(explorer, "grow_down", "n7")
    assert names(explorer) == [f"n{number}" for number in range(2, 9)]
    explorer.select(tensor="n9")
    assert names(explorer) == [f"n{number}" for number in range(2, 10)]
    explorer.select(tensor="x")
    assert names(explorer) == ["x", "n0", "n1"]


def test_walks_and_paths_are_op_selector_s():
    first, middle, *_, last = chain(5)
    aside = tf.exp(first, name="aside")
    with tf.control_dependencies([aside]):
        total = tf.add(last, 2.5, name="total")
    explorer = widgets.GraphExplorer(middle)
    act(explorer, "downstream")
    assert names(explorer) == ["n1", "n2", "n3", "n4", "total/y", "total"]
    assert "const 2.5" in texts(explorer.svg())
    act(explorer, "upstream")
    assert set(explorer.ops) == set(op_selector.get_backward_walk_ops(middle))
    with pytest.raises(LookupError, match="No path joins n1 and aside"):
        act(explorer, "path", "aside:0")
    explorer.select(tensor=total)
    act(explorer, "path", "n0:0")
    assert set(names(explorer)) == {"n0", "n1", "n2", "n3", "n4", "aside", "total", "total/y"}
    assert explorer.svg().count('stroke-dasharray="3 3"') == 1


def test_scopes_fold_and_a_selection_opens_them():
    x = tf.placeholder(tf.float32, [2], name="x")
    for block in range(6):
        for _ in range(5):
            x = tf.negative(x, name=f"block{block}/step")
    explorer = widgets.GraphExplorer()
    assert ids(act(explorer), "scope") == {f"block{number}/:" for number in range(6)}
    assert len(explorer.ops) == 31
    view = act(explorer, "toggle", "block1/:")
    assert ids(view, "frame") == {"block1/:"} and "block1/step_4" in ids(view)
    assert "block1/step_4" not in ids(act(explorer, "toggle", "block1/:"))
    explorer.select(tensor="block4/step_2")
    assert ids(act(explorer), "frame") == {"block4/:"}
    tf.exp(x, name="later")
    assert "later" in ids(act(explorer))


@pytest.mark.parametrize("seed", [0, 3])
def test_any_graph_keeps_within_the_limit_and_no_boxes_overlap(seed):
    rng = np.random.default_rng(seed)
    tensors = [tf.placeholder(tf.float32, [2], name="x")]
    for _ in range(900):
        scope = "".join(f"s{rng.integers(4)}/" for _ in range(rng.integers(seed + 1)))
        tensors.append(tf.add(tensors[-1], tensors[rng.integers(len(tensors))], name=f"{scope}a"))
    explorer = widgets.GraphExplorer()
    for number in rng.integers(len(tensors), size=4):
        explorer.select(tensor=tensors[number])
        view = act(explorer)
        assert tensors[number].op.name in ids(view)
        assert len(ids(view) - ids(view, "stub")) <= MOST_BOXES
    assert len(explorer.ops) == len(tensors)
    boxes = [box for box in view["boxes"] if box["kind"] != "frame"]
    for one, other in itertools.combinations(boxes, 2):
        assert any(
            one[at] + one[size] <= other[at] or other[at] + other[size] <= one[at]
            for at, size in (("x", "width"), ("y", "height"))
        )


def test_a_long_wire_becomes_two_stubs_and_a_loop_is_drawn():
    tensors = chain(12)
    total = tf.add(tensors[0], tensors[-1], name="total")
    assert {"to total", "from n0"} <= set(texts(widgets.GraphExplorer([*tensors, total]).svg()))
    count = tf.while_loop(lambda i: i < 3, lambda i: i + 1, [0])
    explorer = widgets.GraphExplorer(count)
    assert "while/NextIteration" in ids(act(explorer, "upstream"))


def test_a_run_marks_health_time_and_memory():
    explorer = widgets.GraphExplorer(faulty())
    states = {box["id"]: box["state"] for box in act(explorer)["boxes"]}
    assert (states["scaled"], states["Log"], states["loss"]) == ("", "origin", "bad")
    assert {"cause", "✕ 1 -Inf", "0 to 1", "[2]"} <= set(texts(explorer.svg()))
    assert {"scaled", "Log", "loss"} <= ids(act(explorer, "cause"))
    explorer.select(step=0)
    assert {"1 to 3", "[3]"} <= set(texts(explorer.svg())) and "✕" not in explorer.svg()
    act(explorer, "colour", "memory")
    assert {"12 B", "4 B"} <= set(texts(explorer.svg()))
    act(explorer, "colour", "time")
    assert any(re.fullmatch(r"[\d.]+ (µs|ms|s)", text) for text in texts(explorer.svg()))


def test_a_dump_says_that_it_cannot_be_timed(tmp_path):
    faulty(wrap=lambda session: nbtfdbg.DumpingDebugWrapperSession(session, str(tmp_path)))
    view = act(widgets.GraphExplorer(nbtfdbg.open(tmp_path)), "colour", "time")
    assert view["colour"] == "health" and "cannot be timed" in view["problem"]
    assert "Log" in ids(view)


def test_gradients_come_and_go_in_the_debugger():
    debugger = widgets.Debugger(faulty(), tensor="Square")
    for are_shown in False, True, False:
        act(debugger, "gradients", are_shown)
        assert any(name.startswith("gradients/") for name in names(debugger)) == are_shown
    debugger.ops = ["x", "scaled:0"]
    assert names(debugger) == ["x", "scaled"]
    with pytest.raises(KeyError, match="no op named 'scald'"):
        debugger.ops = ["scald"]


def test_search_matches_names_and_types():
    tf.exp(chain(50)[-1], name="n1/inner")
    explorer = widgets.GraphExplorer()
    found = graph.search(held(explorer).subject, explorer.selection, "N1")
    assert found["count"] == 12 and found["matches"][0]["tensor"] == "n1:0"
    assert graph.search(held(explorer).subject, explorer.selection, "exp n1")["count"] == 1


def test_a_hostile_name_is_text_in_the_export_and_the_static_output(tmp_path):
    recording = faulty(f"{MARKUP}\x00\uffff")
    shown = f"{MARKUP}\\x00\\uffff"
    html = evidence_html(held(recording))
    (image,) = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', html)
    widgets.GraphExplorer(recording).svg(tmp_path / "graph.svg")
    for svg in base64.b64decode(image).decode(), (tmp_path / "graph.svg").read_text("utf-8"):
        assert {shown, "cause", "scaled", "loss"} <= set(texts(svg))
        assert "<script" not in svg and "var(" not in svg
    assert "<script" not in html


@pytest.mark.parametrize(
    ("source", "reason"), [(3, "Expected a graph"), ([], "nothing to show"), ([None], "Expected")]
)
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_what_is_no_graph_is_refused(source, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        widgets.GraphExplorer(source)


def test_tensorflow_s_graphs_tensors_and_functions(real_tf):
    with real_tf.Graph().as_default() as theirs:
        x = real_tf.placeholder(real_tf.float32, [4], name="x")
        y = real_tf.exp(x, name="y")
    for source in theirs, theirs.as_graph_def(), y, y.op, [x, y]:
        assert names(widgets.GraphExplorer(source)) == ["x", "y"]
    assert widgets.GraphExplorer(y).selection.tensor == "y:0"

    function = real_tf.function(lambda a: real_tf.sqrt(a, name="root"), autograph=False)
    with pytest.raises(ValueError, match="no graph yet"):
        widgets.GraphExplorer(function)
    concrete = function.get_concrete_function(real_tf.TensorSpec([3]))
    for source in concrete, function:
        assert "root" in names(widgets.GraphExplorer(source))
    with pytest.raises(TypeError, match="eager tensor"):
        widgets.GraphExplorer(real_tf.constant(1.0))
