import numpy as np
import pytest
from support.experiments import one_run, shared_case, transformer

from nbtfdbg import tf

f32 = np.float32


def test_the_variance_of_meter_readings(shared):
    runs = shared_case(shared / "faults/meter_readings").runs
    check = runs[4].check_precision()
    assert (check.ops[0].op, check.ops[0].op_type, check.ops[0].source.lineno) == ("sub", "Sub", 26)
    assert "In float64 the step has no NaN" in repr(check)
    assert repr(runs[1].check_precision()).startswith("No op loses much")


@pytest.mark.parametrize("other_spread", [1, 1000])
def test_cancellation_is_found_while_all_is_finite(other_spread):
    """With a wide second column, the variance's error hardly shows before the division."""

    def build(x):
        variance = tf.subtract(tf.reduce_mean(x * x, 0), tf.reduce_mean(x, 0) ** 2, name="variance")
        return tf.rsqrt(variance)

    data = np.random.default_rng(0).normal([300, 0], [1, other_spread], (64, 2))
    check = one_run(build, f32(data)).runs[-1].check_precision()
    assert check.ops[0].op == "variance"
    assert repr(check).startswith("variance (Sub")


def test_a_sound_model_raises_no_alarm():
    run = transformer(tf, steps=1).runs[-1]
    assert repr(run.check_precision()).startswith("No op loses much")


def test_every_kind_of_run(failing):
    run = failing.runs[-2]
    for dtype in "float64", "bfloat16":
        check = run.check_precision(dtype)
        assert not check.caveats
        assert repr(check).startswith("No op")


def test_a_loop_with_its_gradient():
    def build(x):
        end = tf.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, tf.tanh(v)), [0, x])[1]
        return tf.subtract(end + 1e5, 1e5, name="back"), tf.gradients(end, x)

    check = one_run(build, f32([0.3, 0.7])).runs[-1].check_precision()
    assert (check.ops[0].op, check.caveats) == ("back", [])


def test_what_would_overflow_or_vanish():
    def build(x):
        large = tf.exp(x, name="large")
        again = tf.square(tf.log(large) * 20, name="again")
        return again, tf.exp(-2 * x, name="small")

    run = one_run(build, f32([1, 15])).runs[-1]
    found = {each.op: each for each in run.check_precision(tf.float16).ops}
    assert [op for op in found if found[op].overflows] == ["large", "again"]
    assert (found["large"].overflows, found["small"].vanished) == (1, 0.5)
    assert repr(run.check_precision("bfloat16")).startswith("No op overflows or vanishes")
    with pytest.raises(ValueError, match="float64, float16 or bfloat16"):
        run.check_precision("int32")
