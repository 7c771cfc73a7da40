"""What a GPU does differently, imitated on the CPU."""

import inspect
import math

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.magics.dumps import dumping_to
from nbtfdbg.runs.handles import held
from nbtfdbg.runs.sequence import Runs


@pytest.fixture
def copies(tf, monkeypatch):
    """Puts all floats on a device, and lists those that are copied from it. Spans do not end."""
    from nbtfdbg.engines.tensorflow import internals, journal

    copied, view_of = [], internals.view_of

    def counted(tensor):
        copied.extend([tensor] * tensor.dtype.is_floating)
        return view_of(tensor)

    monkeypatch.setattr(internals, "is_on_host", lambda tensor: not tensor.dtype.is_floating)
    monkeypatch.setattr(internals, "view_of", counted)
    monkeypatch.setattr(journal, "_SHORTEST_SPAN", math.inf)
    return copied


@pytest.mark.parametrize("kind", ["feeds", "taps", "replaced", "cannot advance"])
def test_nothing_is_copied_from_the_device_within_a_span(tf, copies, kind):
    w, scale = tf.Variable(tf.ones(2000), name="w"), tf.fill([2000], 2.0)

    @tf.function(autograph=False)
    def step(x):
        root = tf.sqrt(x * scale)
        if kind == "taps":
            root += 0 * tf.random.uniform([2000], 1, 2, name="noise")
        if kind == "cannot advance":
            root += tf.numpy_function(lambda: np.float32(0), [], tf.float32)
        w.assign(root) if kind == "replaced" else w.assign_add(root)
        return tf.reduce_sum(x)

    numbers = [2.0, 8.0, 18.0, -1.0, 2.0]
    batches = [tf.fill([2000], number) for number in numbers]
    with nbtfdbg.record() as recording:
        for batch in batches:
            step(batch)
        assert copies == []
        assert recording.runs[1].feeds["x:0"][0] == 8
    assert sum(each is scale for each in copies) == 1
    assert [(each.op_type, each.step) for each in recording.findings] == [("Sqrt", 3)]
    assert [run.feeds["x:0"][-1] for run in recording.runs] == numbers
    began = [1, 2, 4, 6] if kind == "replaced" else [1, 3, 7, 13]
    assert [run.tensor("w")[0] for run in recording.runs[:4]] == began
    assert kind != "taps" or recording.runs[0].tensor("noise/RandomUniform").std() > 0.2
    assert recording.caveats == []


def test_an_eager_step_that_was_seen_before_copies_nothing(tf, copies):
    w, x = tf.Variable(tf.ones(3)), tf.ones(3)
    with nbtfdbg.record() as recording:
        for _ in range(4):
            copies.clear()
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(w * x * 2.0)
            w.assign_sub(0.25 * tape.gradient(loss, w))
        assert copies == []
    assert recording.runs[3].tensor("loss") == -3


def test_a_dump_has_the_values_on_the_device(tf, copies, tmp_path):
    w = tf.Variable([3.0])
    with dumping_to(tmp_path, None, None):
        tf.function(lambda x: tf.multiply(w, x, name="product"))(tf.constant([4.0]))
    assert nbtfdbg.open(tmp_path).runs[0].tensor("product") == 12


@pytest.fixture
def inexact(tf, monkeypatch):
    """Moves each variable after a replayed step, and each product that is recomputed, by one unit
    in the last place. The direction is drawn anew each time, from a given seed."""
    from nbtfdbg.engines.tensorflow import function_steps, internals, kernels

    advance, execute_op = function_steps.FunctionStep.advance, internals.execute_op

    def start(seed):
        rng = np.random.default_rng(seed)

        def moved(tensor):
            x = np.asarray(kernels.as_array(tensor))
            near = np.nextafter(x, rng.choice(np.float32([-np.inf, np.inf]), x.shape))
            return internals.new_tensor(np.where(np.isfinite(x) & (x != 0), near, x))

        def advance_nearly(step, call, handles):
            results = advance(step, call, handles)
            for op in step.written:
                if (dtype := call.variables[op].dtype) == tf.float32.as_datatype_enum:
                    value = moved(internals.read_variable(handles[op], dtype))
                    execute_op("AssignVariableOp", 0, [handles[op], value], {"dtype": dtype})
            return results

        def execute_nearly(op_type, *arguments):
            outputs = execute_op(op_type, *arguments)
            return list(map(moved, outputs)) if op_type == "MatMul" else outputs

        monkeypatch.setattr(function_steps.FunctionStep, "advance", advance_nearly)
        monkeypatch.setattr(internals, "execute_op", execute_nearly)

    return start


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("shows_in", ["result", "next result", "variable"])
def test_a_fault_keeps_its_step_in_chaos(tf, inexact, monkeypatch, shows_in, jit_compile):
    """The logistic map doubles an error on each step. Its odometer goes at an uneven pace."""
    monkeypatch.setattr("nbtfdbg.engines.tensorflow.journal._SHORTEST_SPAN", math.inf)
    x, left, total = tf.Variable(0.3), tf.Variable(1.0), tf.Variable(0.0)

    def step():
        before = total.read_value()
        root = tf.sqrt(left.assign_sub(x.assign(3.99 * x * (1 - x)) ** 8 / 30))
        after = total.assign_add(root)
        return {"result": after, "next result": before, "variable": x * 0}[shows_in]

    function, drifts = tf.function(step, jit_compile=jit_compile, autograph=False), set()
    for seed in range(6):
        inexact(seed)
        x.assign(0.3), left.assign(1.0), total.assign(0.0)
        with nbtfdbg.record() as recording:
            count = 0
            while np.isfinite(total.numpy()):
                function()
                count += 1
            function()  # and no more, so a fault that comes later is past the end
        (finding,) = recording.findings
        assert (finding.op_type, finding.source.lineno) == ("Sqrt", line_of(step, "sqrt"))
        assert finding.step == count - 1 or shows_in == "variable"
        assert "replays of these steps are not exact" in finding.details[-1]
        drifts.add(finding.details[-1].rpartition(" ")[2])
    assert drifts >= ({"later."} if shows_in == "variable" else {"earlier.", "later."})


RNG = np.random.default_rng(0)
X = RNG.standard_normal((256, 4), np.float32)
CLASSES = np.eye(3, dtype=np.float32)[X[:, :3].argmax(axis=1)]


def fitted(keras, x, y, optimizer, loss, jit_compile, last=None, epochs=8):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(16, "relu"), keras.layers.Dense(3, last)]
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.compile(optimizer, loss, jit_compile=jit_compile)
    losses = []
    note = keras.callbacks.LambdaCallback(on_batch_end=lambda _, logs: losses.append(logs["loss"]))
    with nbtfdbg.record() as recording:
        model.fit(x, y, 16, epochs, verbose=0, shuffle=False, callbacks=[note])
    return recording, np.isfinite(losses).argmin()


@pytest.mark.parametrize("jit_compile", [pytest.param(False, marks=pytest.mark.sweep), True])
@pytest.mark.parametrize("fault", ["divergence", "softmax", "sigmoid", "row", None])
def test_a_fit_is_judged_alike_when_replays_are_off(tf, keras, inexact, fault, jit_compile):
    def entropy(target, p):
        weight, q = (target, p) if fault == "softmax" else (1 - target, 1 - p)
        return -tf.reduce_sum(weight * tf.math.log(q + 0 * q), -1) - tf.reduce_sum(target * p, -1)

    inexact(0)
    sgd, x = keras.optimizers.SGD, X.copy()
    x[200, 1] = np.nan if fault == "row" else x[200, 1]
    recording, first_bad = fitted(
        keras,
        *{
            "divergence": (x, 5 * x[:, :3], sgd(0.6), "mse", jit_compile),
            "softmax": (x, CLASSES, keras.optimizers.Adam(0.2), entropy, jit_compile, "softmax"),
            "sigmoid": (x, CLASSES, keras.optimizers.Adam(0.03), entropy, jit_compile, "sigmoid"),
        }.get(fault, (x, x[:, :3] ** 2, keras.optimizers.Adam(0.02), "mae", jit_compile)),
    )
    if fault is None:
        assert (recording.status, recording.caveats) == ("HEALTHY", [])
        return
    finding = recording.findings[0]
    print(finding, recording.caveats, first_bad)
    assert first_bad > 2 and finding.step in (first_bad - 1, first_bad)
    if fault == "divergence":
        assert "Training diverges" in finding.fix
    elif fault == "row":
        assert (finding.op_type, finding.examples) == ("Placeholder", (200,))
    else:
        assert finding.source.lineno == line_of(entropy, "log(") and "Log" in finding.op
    assert not [each for each in recording.caveats if f"run {finding.run.index} " in each]


def test_a_healthy_loop_whose_replay_wanders_off_is_healthy(tf, inexact, monkeypatch):
    monkeypatch.setattr("nbtfdbg.engines.tensorflow.journal._SHORTEST_SPAN", math.inf)
    x, table = tf.Variable(0.3), tf.Variable([1.0, 2.0])
    step = tf.function(
        lambda i: x.assign(3.99 * x * (1 - x)) * table[0] * tf.gather(table, i), jit_compile=True
    )
    inexact(0)
    with nbtfdbg.record() as recording:
        for number in range(200):
            step(tf.constant(number // 199))
    assert (recording.status, recording.caveats) == ("HEALTHY", [])
    trace = held(recording.runs[-1]).trace()
    assert trace.doubt is None and "not exact" in trace.drift


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_cudnns_recurrent_ops_are_replayed_unless_they_drop_out(tf, dropout):
    from nbtfdbg.engines.tensorflow import internals
    from nbtfdbg.engines.tensorflow.function_steps import FunctionStep

    weights = tf.Variable(tf.ones(64))

    @tf.function(autograph=False)
    def train(x):
        state = tf.zeros([1, 3, 2])
        given = {"input_h": state, "input_c": state, "dropout": dropout}
        with tf.GradientTape() as tape:
            first = tf.raw_ops.CudnnRNN(input=x, params=weights, **given)[0]
            lengths = {"sequence_lengths": [5] * 3}
            second = tf.raw_ops.CudnnRNNV3(input=first, params=weights, **lengths, **given)[0]
        weights.assign_sub(tape.gradient(second, weights))

    concrete = train.get_concrete_function(x := tf.ones([5, 3, 2]))
    step = FunctionStep.of(internals.atomic_of(concrete), None, [x, weights.handle], Runs())
    assert sum(op.type.startswith("CudnnRNN") for op in step.ops) == 4
    assert (step.can_advance, step.outside == []) == (not dropout, not dropout)
