import functools
import math
import operator

import ml_dtypes
import numpy as np
import pytest
from support.running import launch

from nbtfdbg.kernels import functions
from nbtfdbg.kernels.checks import require_all, require_in_range
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program

run = functools.partial(launch, elementwise)


def strided_view(rng, shape):
    """An array of `shape` with its axes shuffled in memory, some skipping and some reversed."""
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    order = rng.permutation(len(shape))
    memory = rng.standard_normal([shape[axis] * abs(steps[axis]) for axis in order], np.float32)
    return memory.transpose(np.argsort(order))[(*(slice(None, None, s) for s in steps), ...)]


@pytest.mark.parametrize("seed", range(40))
def test_any_strides_and_broadcasting(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 9, 70], rng.integers(0, 4))) + (2500,) * (seed % 8 == 0)
    x = strided_view(rng, shape)
    y = strided_view(rng, [size if rng.random() < 0.5 else 1 for size in shape][rng.integers(2) :])
    np.testing.assert_array_equal(run(operator.sub, x, y), x - y)
    out, program = strided_view(rng, shape), Program()
    copy(program, y, out=out)
    program.run()
    np.testing.assert_array_equal(out, np.broadcast_to(y, shape))


def test_several_results_may_overwrite_the_inputs():
    x, y = np.arange(19.0), np.full(19, 2.0)
    run(lambda x, y: (x + y, x * y), x, y, out=(x, y))
    np.testing.assert_array_equal([x, y], [np.arange(19) + 2, np.arange(19) * 2])


def test_an_input_that_does_not_fit_the_output_is_refused():
    with pytest.raises(ValueError, match="does not broadcast"):
        run(operator.neg, np.zeros(3), out=np.zeros(4))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_widens_exactly_and_float32_rounds_to_nearest(dtype):
    with np.errstate(all="ignore"):
        narrow = np.arange(2**16, dtype=np.uint16).view(dtype)
        wide = narrow.astype(np.float32)
        np.testing.assert_array_equal(run(lambda x: x.astype(np.float32), narrow), wide)
        ties = wide[:-1] / 2 + wide[1:] / 2
        x = np.concatenate([wide, ties, np.nextafter(ties, 0), ties * 1.0001, np.float32([65520])])
        expected = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(run(lambda x: x.astype(dtype), x).astype(np.float32), expected)


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("exp", np.exp),
        ("expm1", np.expm1),
        ("log", np.log),
        ("log1p", np.log1p),
        ("tanh", np.tanh),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("erf", np.vectorize(math.erf)),
    ],
)
def test_float32_functions_are_right_to_a_few_last_places(name, exact):
    rng = np.random.default_rng(0)
    sizes = np.concatenate([10 ** rng.uniform(-37, 38, 20000), rng.uniform(0, 100, 40000)])
    x = np.float32([*sizes, *-sizes, 0, 1, -1, 88.72, 88.73, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(run(getattr(functions, name), x), expected, 4e-7, 1.2e-38)


def test_denormals_count_as_zero():
    tiny = np.float32([1e-20])
    assert run(lambda x: functions.log(x * x), tiny)[0] == -np.inf
    assert (tiny * tiny)[0] > 0  # the caller's own mode is left alone


def test_integer_division_rounds_down_and_never_traps():
    x = np.int32([7, -7, 7, -7, -(2**31), 5])
    y = np.int32([2, 2, -2, -2, -1, 0])
    assert run(operator.floordiv, x, y)[:5].tolist() == [3, -4, -4, 3, -(2**31)]
    assert run(operator.mod, x, y)[:5].tolist() == [1, 1, -1, -1, 0]


def test_checks_stop_the_program_only_on_bad_data():
    indices, flags, program = np.int32([0, 4]), np.array([True, True]), Program()
    require_in_range(program, indices, 5, IndexError)
    require_all(program, flags, KeyError)
    program.run()
    flags[1] = False
    with pytest.raises(KeyError):
        program.run()
    indices[0] = -1
    with pytest.raises(IndexError):
        program.run()
