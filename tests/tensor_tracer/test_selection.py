import re

import pytest

from nbtfdbg import op_selector, tf
from nbtfdbg.tensor_tracer import TensorTracer, op_priority, tensor_tracepoint, trace_tensor


def chain(length=5):
    tensor = tf.placeholder(tf.float32, [2], name="x")
    for number in range(length):
        tensor = tf.negative(tensor, name=f"n{number}")
    return tensor


def flowing(tf):
    """A loop with a cond in it, then a cond, and both kinds of assignment."""
    x = tf.placeholder(tf.float32, [2], name="x")

    def body(i, v):
        v = tf.cond(i < 1, lambda: tf.sin(tf.abs(v), name="inner"), lambda: tf.cos(v))
        return i + 1, tf.tanh(tf.exp(v, name="body"), name="last")

    looped = tf.negative(tf.while_loop(lambda i, v: i < 3, body, [0, x])[1], name="after")
    chosen = tf.cond(x[0] > 0, lambda: tf.square(looped, name="branch"), lambda: -looped)
    v = tf.Variable([0.0, 0.0], use_resource=False, name="v")
    return tf.add(tf.assign(v, chosen, name="set"), tf.assign_add(v, x, name="bump"), name="out")


def section(path, name):
    text = path.read_text().replace(" [>>>TT>>>] ", "")
    return re.search(f"begin: {name}\n(.*?)!!!", text, re.DOTALL)[1].splitlines()


@pytest.fixture
def reasons(tmp_path):
    def reasons(fetches, op_fetches=None, method="trace_cpu", **flags):
        tracer = TensorTracer(report_file=tmp_path / "report", **flags)
        getattr(tracer, method)(tf.get_default_graph(), fetches, op_fetches)
        rows = (line.split() for line in section(tmp_path / "report", "reason"))
        return {name.strip('"'): reason.removeprefix("not-traced-") for name, _, reason in rows}

    return reasons


@pytest.mark.parametrize(
    "flags",
    [
        "--trace_scalar=1 --trace_level=7",
        "--use_temp_cache=1 --trace_scalar=1",
        "--trace_mode=full-tensor --included_optypes=Assign,Merge,Const --op_range=5:40",
    ],
)
def test_the_report_of_control_flow_is_tensorflows(real_tf, tmp_path, monkeypatch, flags):
    from absl import flags as absl_flags
    from tensorflow.python.tpu import tensor_tracer

    absl_flags.FLAGS.mark_as_parsed()
    monkeypatch.setenv("TENSOR_TRACER_FLAGS", f"{flags} --report_file={tmp_path / 'theirs'}")
    with real_tf.Graph().as_default() as graph:
        fetch = flowing(real_tf)
        graph_def = graph.as_graph_def().SerializeToString()
        tensor_tracer.TensorTracer().trace_cpu(graph, fetch)
    (fetch,) = tf.import_graph_def(tf.GraphDef.FromString(graph_def), None, ["out:0"], name="")
    for tensor in op_selector.get_tensors(fetch.graph):  # an imported loop has no static shapes
        tensor.set_shape(graph.get_tensor_by_name(tensor.name).shape.as_list())
    TensorTracer(report_file=tmp_path / "ours").trace_cpu(fetch.graph, fetch)
    assert (tmp_path / "ours").read_text() == (tmp_path / "theirs").read_text()


def test_reasons_in_control_flow(reasons):
    found = reasons(flowing(tf), trace_scalar=True)
    assert found["while/Merge"] == found["while/Switch"] == "special-whileloop-op"
    assert found["cond/Merge"] == found["while/cond/Merge"] == "control-flow-op"
    assert found["while/last:0"] == found["x:0"] == "feeds-special-whileloop-op"
    assert found["while/Less"] == "not-in-exec-path"
    assert (found["set"], found["bump:0"]) == ("unsafe-op", "traced-tensor")
    assert found["while/body:0"] == found["cond/branch:0"] == "traced-tensor"
    assert (found["Greater:0"], found["while/Less_1:0"]) == ("traced-scalar", "unsafe-scalar")


def test_a_tpu_traces_marked_ops_and_prints_nothing_in_control_flow(reasons):
    fetch = flowing(tf)
    for op in fetch.graph.get_operations():
        if op.name != "bump":
            op.attrs["_tpu_replicate"] = "cluster"
    found = reasons(fetch, method="trace_tpu", trace_mode="part-tensor")
    assert found["while/body"] == found["cond/branch"] == "in-control-flow"
    assert (found["bump"], found["after:0"]) == ("device-mismatch", "traced-tensor")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, {"n2"}),
        ({"trace_before_included_ops": 2}, {"n0", "n1", "n2"}),
        ({"trace_after_included_ops": 1}, {"n2", "n3"}),
    ],
)
def test_inclusion_overrides_exclusion_and_can_take_in_neighbours(flags, expected):
    tracer = TensorTracer(included_opnames="n2", excluded_opnames=".*", **flags)
    tracer.trace_cpu(tf.get_default_graph(), chain())
    assert tracer.get_traced_op_names() == expected


def test_marks_narrow_the_trace_and_still_obey_the_rules(reasons, tmp_path):
    marked = trace_tensor(chain(2))
    loss = tensor_tracepoint(tf.reduce_sum(marked, name="loss"), "the loss")
    assert reasons(loss) == {"n1:0": "traced-tensor", "loss:0": "scalar"}
    marks = section(tmp_path / "report", "tensor_tracer_checkpoint")
    assert marks == ["n1:0 n1:0", "loss:0 the loss"]


def test_op_fetches_widen_the_path(reasons):
    x = chain(0)
    others = [tf.group(tf.exp(x, name="a")), tf.sin(x, name="b"), "c"]
    tf.cos(x, name="c")
    with pytest.warns(RuntimeWarning, match="'c' is ignored"):
        found = reasons(x, others)
    assert (found["a:0"], found["b:0"], found["c"]) == (*["traced-tensor"] * 2, "not-in-exec-path")


def test_a_cycle_falls_back_to_creation_order(reasons, tmp_path):
    end = chain(3)
    end.graph.get_operation_by_name("n1")._add_control_input(end.op)
    reasons(end)
    graph = section(tmp_path / "report", "graph")
    assert graph == ["topological-sort-succeed: False", '0 "n1"', '1 "n2"']
    assert section(tmp_path / "report", "op-list")[1:3] == ['0 "x" Placeholder 0', '1 "n0" Neg 1']


def test_static_methods(real_tf):
    from tensorflow.python.tpu import tensor_tracer

    with real_tf.Graph().as_default() as graph:
        flowing(real_tf)
    ops, theirs = graph.get_operations(), tensor_tracer.TensorTracer
    names = ["loop_cond_op", "while_loop_op", "control_flow_op", "unsafe_op", "unsafe_scalar_trace"]
    for name in names:
        answers = list(map(getattr(TensorTracer, name), ops))
        assert any(answers) and answers == list(map(getattr(theirs, name), ops)), name
    assert all(op_priority(op.type) == tensor_tracer.op_priority(op.type) for op in ops)
    assert [TensorTracer.device_mismatch(kind, ops[0]) for kind in ("cpu", "tpu")] == [False, True]
    assert TensorTracer.reason(3.0, "why") == theirs.reason(3.0, "why") == "3 why"
    TensorTracer.check_device_type("tpu")
    TensorTracer.check_trace_mode("cpu", "full_tensor_summary")
    with pytest.raises(ValueError, match="'gpu'"):
        TensorTracer.check_device_type("gpu")
