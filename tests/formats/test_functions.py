import numpy as np
import pytest
from google.protobuf import text_format

import nbtfdbg
from nbtfdbg import tf

X = np.array([0.5, -1.5, 2.0], np.float32)


@pytest.fixture
def tf2(real_tf):
    import tensorflow

    return tensorflow


def traced(tf2, function, *arguments):
    """TensorFlow's function as our session, with its feeds, fetches and variables."""
    concrete = tf2.function(function).get_concrete_function(*map(tf2.constant, arguments))
    graph_def = concrete.graph.as_graph_def()
    variables = {id(variable.handle): variable for variable in concrete.graph.variables}
    ours = {
        inner.name: tf.Variable(variables[id(outer)].numpy()).handle
        for outer, inner in concrete.graph.captures
    }
    tf.import_graph_def(graph_def, ours, name="")
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    feeds = {tensor.name: value for tensor, value in zip(concrete.inputs, arguments)}
    return concrete, session, feeds, [tensor.name for tensor in concrete.outputs]


@pytest.mark.parametrize("n", [0, 1, 5])
def test_nested_control_flow_with_side_effects_matches_tensorflow(tf2, n):
    total, scale = tf2.Variable(1.0), tf2.Variable(X)

    @tf2.function
    def bump(amount):
        before = total.read_value()
        total.assign_add(amount)
        return before, amount, tf2.shape(scale)

    def step(x, n):
        for i in tf2.range(n):
            if i % 2 == 0:
                before, _, shape = bump(tf2.reduce_sum(x))
                x = tf2.reshape(x * before * 0.1, shape)
            else:
                for _ in tf2.range(i):
                    scale.assign(scale * 0.5 + 1)
            x = tf2.switch_case(i - 1, [lambda x=x: x + scale, lambda x=x: x, lambda x=x: -x])
        while total < 20:
            total.assign(tf2.abs(total) * 2 + 1)
        return x, total.read_value(), scale.read_value()

    concrete, session, feeds, fetches = traced(tf2, step, X, np.int32(n))
    for _ in range(2):
        for ours, theirs in zip(session.run(fetches, feeds), concrete(X, np.int32(n))):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_a_call_keeps_its_names_and_binds_into_one_program(tf2):
    weight = tf2.Variable(X)
    inner = tf2.function(lambda x: (tf2.math.log(x * weight, name="log"), tf2.shape(x)))
    _, session, feeds, (result,) = traced(tf2, lambda x: tf2.reshape(*inner(x)) + 1, X)
    call = "StatefulPartitionedCall"
    np.testing.assert_allclose(session.run(result, feeds), np.log(X * X) + 1, rtol=1e-6)
    assert len(list(session._executor._plans.values())[-1]._steps) == 1
    np.testing.assert_allclose(session.run(result, {**feeds, f"{call}:0": X}), X + 1)
    origin = session.graph.get_operation_by_name(f"{call}/log").origin
    assert (origin.node, origin.call) == ("log", call) and "lambda" in origin.function


def test_a_fault_in_a_loop_in_a_function_is_blamed_on_its_op(tf2):
    @tf2.function
    def shrink(x):
        for _ in tf2.range(3):
            x = tf2.sqrt(x - 1, name="root")
        return tf2.ones(3), x

    _, session, feeds, fetches = traced(tf2, lambda x: shrink(x)[1] * 2, np.float32([26, 3, 26]))
    with nbtfdbg.record() as recording:
        session.run(fetches, feeds)
    name = "PartitionedCall/while/body/while/root"
    assert [finding.op for finding in recording.findings] == [name]
    assert recording.runs[0].tensor(f"{name}:0", iteration=0)[0] == 5


def test_a_gradient_function_finds_its_forward_op(tf2):
    root = tf2.function(lambda x: tf2.sqrt(x, name="root"))

    def slope(x):
        with tf2.GradientTape() as tape:
            tape.watch(x)
            y = root(x)
        return tape.gradient(y, x)

    _, session, _, _ = traced(tf2, slope, X)
    (gradient,) = [op for op in session.graph.get_operations() if op.type == "SqrtGrad"]
    assert gradient.forward.name == "PartitionedCall/root"


def function(name, *body, result):
    signature = 'input_arg {name: "x" type: DT_FLOAT} output_arg {name: "y" type: DT_FLOAT}'
    nodes = " ".join(f"node_def {{{node}}}" for node in body)
    returned = f'ret {{key: "y" value: "{result}"}}'
    return f'function {{signature {{name: "{name}" {signature}}} {nodes} {returned}}}'


def call_first_of(*functions):
    text = f"""
        node {{name: "x" op: "Placeholder" attr {{key: "dtype" value {{type: DT_FLOAT}}}}}}
        node {{name: "call" op: "f0" input: "x"}}
        library {{{" ".join(functions)}}}"""
    tf.import_graph_def(text_format.Parse(text, tf.GraphDef()), name="")
    return tf.Session()


def test_calls_nest_deeper_than_python_recurses():
    chain = [
        function(f"f{i}", f'name: "c" op: "f{i + 1}" input: "x"', result="c:y:0")
        for i in range(1500)
    ]
    assert call_first_of(*chain, function("f1500", result="x")).run("call:0", {"x:0": 3}) == 3


def test_an_unsupported_op_in_a_function_matters_only_to_a_run():
    session = call_first_of(function("f0", 'name: "odd" op: "Odd" input: "x"', result="odd:z:0"))
    assert session.run("call:0", {"call/odd:0": 2}) == 2
    with pytest.raises(tf.errors.NotFoundError, match=r"Odd \(call/odd\)"):
        session.run("call:0", {"x:0": 1})


def test_a_function_that_is_named_like_a_loop_is_not_taken_for_one():
    caller = function("f0", 'name: "c" op: "While" input: "x"', result="c:y:0")
    with pytest.raises(tf.errors.NotFoundError, match="While"):
        call_first_of(caller, function("While", result="x")).run("call:0", {"x:0": 1})


def test_recursion_is_refused():
    with pytest.raises(ValueError, match="f0 calls itself"):
        call_first_of(function("f0", 'name: "c" op: "f0" input: "x"', result="c:y:0"))


def test_explosive_expansion_is_refused():
    twice = ['name: "a" op: "f{}" input: "x"', 'name: "b" op: "f{}" input: "a:y:0"']
    chain = [
        function(f"f{i}", *(node.format(i + 1) for node in twice), result="b:y:0")
        for i in range(60)
    ]
    with pytest.raises(ValueError, match="limit of 1,000,000 nodes"):
        call_first_of(*chain, function("f60", result="x"))
