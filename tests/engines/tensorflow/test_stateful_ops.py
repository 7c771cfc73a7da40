"""A replay of real TensorFlow must do to variables and containers what TensorFlow did."""

import functools
import re

import numpy as np
import pytest
from support.oracle import all_cases, assert_same_values, build_trial, compare_with_tensorflow

import nbtfdbg
from nbtfdbg import tf as our_tf
from nbtfdbg.graph import registry
from nbtfdbg.ops.control.containers import ContainerOp
from nbtfdbg.ops.state import lookup_tables
from nbtfdbg.runtime import session

_WITH_STATE = (
    "variable_", "container_", "optimizer_", "assign_slices_", "checkpoint_read_for_saving",
    "flow_bare_references", "flow_cond_assigns", "flow_reference_variables",
    "flow_resource_variables", "flow_swapping", "small_functions",
)  # fmt: skip
CASES = [case for case in all_cases() if case.name.startswith(_WITH_STATE)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_our_ops_on_the_bridges_kernels(real_tf, monkeypatch, case):
    from nbtfdbg.engines.tensorflow.kernels import provider

    monkeypatch.setattr(session, "Executor", functools.partial(session.Executor, provider=provider))
    compare_with_tensorflow(real_tf, case)


def test_cases_cover_every_op_of_ours_on_variables_and_containers():
    built = set()
    for case in CASES:
        with our_tf.Graph().as_default() as graph:
            build_trial(our_tf, case, case.trials()[0])
        built |= {op.type for op in graph.get_operations()}
    with_state = {
        each.type
        for each in registry.definitions()
        if isinstance(each, ContainerOp) or re.search(r"Ref\(|: (resource|variant)", each.signature)
        if type(each).__module__ != lookup_tables.__name__  # a replay takes those from TensorFlow
    }
    assert with_state - built == set()


@pytest.mark.parametrize(
    "build", [our_tf.tanh, lambda x: our_tf.add_n([x, x]), lambda x: our_tf.cast(x, "int8")]
)
def test_no_result_depends_on_can_bind(build):
    y = build(our_tf.constant([0.3, 7, 1e10]))
    inputs, expected = our_tf.Session().run([list(y.op.inputs), y])
    unbound = y.op.definition.variant(y.op.type, can_bind=lambda op: False)
    np.testing.assert_array_equal(unbound.compute(y.op, *inputs), expected)


# TensorFlow's ops on variables for which we have no definition.
OPTIMIZER_STEPS = [
    "ApplyAdaMax", "ApplyAdagradDA", "ApplyAdagradV2", "ApplyAddSign", "ApplyPowerSign",
    "SparseApplyAdagradDA", "SparseApplyAdagradV2",
]  # fmt: skip
REFERENCE_OPS = [*OPTIMIZER_STEPS, "ScatterNdMax", "ScatterNdMin"]
RESOURCE_OPS = [
    *(f"Resource{op_type}" for op_type in REFERENCE_OPS),
    "ResourceApplyAdamWithAmsgrad", "ResourceApplyKerasMomentum", "ResourceGatherNd",
    "ResourceSparseApplyKerasMomentum",
]  # fmt: skip
GENERATOR_OPS = [
    "RngReadAndSkip", "RngSkip", "StatefulRandomBinomial", "StatefulStandardNormalV2",
    "StatefulTruncatedNormal", "StatefulUniform", "StatefulUniformFullInt", "StatefulUniformInt",
]  # fmt: skip
BINOMIAL = "StatefulRandomBinomial"
_OBSOLETE = {"StatefulStandardNormal"}  # TensorFlow refuses it in a graph

_TABLE = np.linspace(0.5, 2, 6, dtype=np.float32).reshape(3, 2)
_ARGUMENTS = {
    "grad": np.float32([[1, -2], [0.5, 3], [-1, 0.25]]),
    "updates": np.float32([[9, 0], [0, 9], [1, 1]]),
    "indices": np.int32([2, 0, 1]),
    "global_step": np.int64(3),
    "alg": np.int32(1),
    "algorithm": np.int64(1),
    "shape": np.int32([5]),
    "counts": np.float32(20),
    "minval": np.int64(0),
    "maxval": np.int64(1000),
}


def declared(op_type):
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(op_type)


def is_variable(tf, argument):
    return argument.is_ref or argument.type == tf.resource.as_datatype_enum


def variables_for(tf, op_type, make):
    """By the names of the op's inputs. Each has other values."""
    names = [a.name for a in declared(op_type).input_arg if is_variable(tf, a)]
    start = np.int64([1, 2, 3]) if op_type in GENERATOR_OPS else _TABLE
    return {name: make(start + number) for number, name in enumerate(names)}


def build_step(tf, op_type, variables):
    """Named tensors: the variables before the op, its results, and the variables after it."""
    arguments = {"dtype": tf.float32} if op_type == "ResourceGatherNd" else {}
    for number, argument in enumerate(declared(op_type).input_arg):
        if (variable := variables.get(argument.name)) is not None:
            arguments[argument.name] = variable if argument.is_ref else variable.handle
        elif argument.name == "delta":
            arguments["delta"] = tf.constant(2, tf.as_dtype(argument.type))
        else:
            arguments[argument.name] = _ARGUMENTS.get(argument.name, np.float32(0.02 * number))
    if "Nd" in op_type:
        arguments["indices"] = arguments["indices"][:, None]
    named = {f"before_{name}": variable * 2 for name, variable in variables.items()}
    with tf.control_dependencies(list(named.values())):
        result = getattr(tf.raw_ops, op_type)(**arguments)
    with tf.control_dependencies([result]):
        named |= {f"after_{name}": v.read_value() for name, v in variables.items()}
    if tf.is_tensor(result) and not result.dtype._is_ref_dtype:
        named["result"] = result
    return {name: tf.identity(tensor, name=name) for name, tensor in named.items()}


def assert_replays_match(step):
    """Of three steps, so that the later ones begin with what the replay made of the earlier."""
    with nbtfdbg.record() as recording:
        given = [step() for _ in range(3)]
    for run, tensors in zip(recording.runs, given, strict=True):
        for name, expected in tensors.items():
            assert_same_values(run.tensor(name), expected, label=f"{name} in step {run.step}")
    assert not [caveat for caveat in recording.caveats if "replay" in caveat]


@pytest.mark.parametrize("op_type", sorted({*RESOURCE_OPS, *GENERATOR_OPS} - {BINOMIAL}))
def test_tensorflows_own_ops_in_a_function(tf, op_type):
    variables = variables_for(tf, op_type, tf.Variable)
    assert_replays_match(tf.function(lambda: build_step(tf, op_type, variables), autograph=False))


def test_a_binomial_draw_is_replayed(tf):
    """Only the draw: this kernel advances any read that is still alive, and not the variable."""
    variables = variables_for(tf, BINOMIAL, tf.Variable)
    step = tf.function(lambda: build_step(tf, BINOMIAL, variables)["result"], autograph=False)
    with nbtfdbg.record() as recording:
        drawn = step()
    assert_same_values(recording.runs[0].tensor("result"), drawn)


@pytest.mark.parametrize("op_type", REFERENCE_OPS)
def test_tensorflows_own_ops_on_reference_variables(real_tf, op_type):
    with real_tf.Graph().as_default(), real_tf.Session() as theirs:
        make = functools.partial(real_tf.Variable, use_resource=False)
        fetches = build_step(real_tf, op_type, variables_for(real_tf, op_type, make))
        theirs.run(real_tf.global_variables_initializer())
        assert_replays_match(lambda: theirs.run(fetches))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_generator_goes_on_where_it_was(tf, jit_compile):
    generator = tf.random.Generator.from_seed(1)

    @tf.function(jit_compile=jit_compile, autograph=False)
    def step():
        drawn = generator.uniform_full_int([3], tf.int64) + generator.uniform_full_int(
            [3], tf.int64
        )
        state = tf.identity(generator.state, name="state")
        return {"drawn": tf.identity(drawn, name="drawn"), "state": state}

    assert_replays_match(step)


def test_a_nan_is_traced_to_an_update_that_we_have_no_definition_for(tf):
    variable, momentum = tf.Variable([1.0]), tf.Variable([0.0])

    @tf.function(autograph=False)
    def step(grad):
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=variable.handle,
            accum=momentum.handle,
            lr=1e9,
            grad=grad,
            momentum=0.9,
            name="update",
        )

    with nbtfdbg.record() as recording:
        for grad in 1.0, 1e30:
            step(tf.constant([grad]))
    assert [(each.op, each.run.step) for each in recording.findings] == [("update", 1)]


def test_a_read_keeps_its_value_past_an_update_that_we_have_no_definition_for(tf):
    variable = tf.Variable([1.0])

    @tf.function(autograph=False)
    def step():
        before = variable.read_value()
        tf.raw_ops.ResourceScatterNdMax(ref=variable.handle, indices=[[0]], updates=before + 2)
        return {"rise": tf.subtract(variable, before, name="rise")}

    assert_replays_match(step)


def test_every_op_of_tensorflows_on_variables_has_a_case(tf):
    families = re.compile(r"(Resource)?(Apply|SparseApply|Scatter|Gather|Strided)|Rng|Stateful")
    lacking = {
        op_type
        for op_type in filter(families.match, dir(tf.raw_ops))
        if registry.lookup(op_type) is None
        and any(is_variable(tf, argument) for argument in declared(op_type).input_arg)
    }
    assert lacking - _OBSOLETE == {*REFERENCE_OPS, *RESOURCE_OPS, *GENERATOR_OPS}
