"""Ops that apply one formula to each element."""

import itertools
import operator

import numpy as np
from support.oracle import Case, awkward, normal, special_values

from nbtfdbg import tf as our_tf


def function(path):
    return lambda tf, *inputs: operator.attrgetter(path)(tf)(*inputs)


def raw(op_type, *names, **attrs):
    return lambda tf, *inputs: getattr(tf.raw_ops, op_type)(**dict(zip(names, inputs)), **attrs)


def spelled_out(build, formula):
    """For an op that TensorFlow cannot differentiate, its side of the case is a formula."""
    return lambda tf, *inputs: (build if tf is our_tf else formula)(tf, *inputs)


def one_float(rng):
    return [
        [3 * normal(rng, 5, 16)],
        [np.resize(special_values(), (2, 16))],
        [normal(rng, 0, 3)],
        [normal(rng, 2, 9, dtype=np.float64)],
    ]


def two_floats(rng):
    pairs = np.array(list(itertools.product([*special_values(), 2.5, -3], repeat=2)), np.float32)
    return [
        [normal(rng, 3, 1, 5), normal(rng, 4, 5)],
        [normal(rng, 3, 0, 5), normal(rng, 1, 5)],
        list(np.resize(pairs, (128, 2)).T),
        [normal(rng, 3, 4, 5), normal(rng, 2, 5)],
    ]


def without_denormals(rng):
    """What the C library makes of a denormal depends on its version."""
    return [
        [np.where(abs(x) < 1e-37, np.copysign(0, x), x) for x in trial] for trial in two_floats(rng)
    ]


def two_alike(rng):
    return [[normal(rng, 4, 16), normal(rng, 4, 16)], [awkward(rng, 8, 16), awkward(rng, 8, 16)]]


def two_ordinary(rng):
    return two_alike(rng)[:1]


def two_integers(rng):
    x, y = rng.integers(-9, 10, (2, 4, 7), dtype=np.int32)
    return [[x, np.where(y == 0, 3, y)[:1]], [x, np.abs(y)], [x[:0], 0 * y[:1]]]


def two_bools(rng):
    return [[rng.random((3, 1)) < 0.5, rng.random((3, 9)) < 0.5]]


def both(*makers):
    return lambda rng: [trial for make in makers for trial in make(rng)]


UNARY = """
    abs negative sign reciprocal floor ceil rint round square sqrt rsqrt exp expm1 log log1p sin cos
    tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid log_sigmoid erf erfc is_nan is_inf
    is_finite math.reciprocal_no_nan nn.relu nn.relu6 nn.leaky_relu nn.crelu nn.elu nn.selu
    nn.softplus nn.softsign
"""
BINARY = """
    add subtract multiply divide div_no_nan floordiv truncatediv
    squared_difference maximum minimum equal not_equal less less_equal greater greater_equal
    math.multiply_no_nan math.xdivy math.xlogy math.xlog1py
"""
ON_INTEGERS = """
    add subtract multiply div truediv floordiv floormod pow maximum less
    squared_difference
"""
FROM_OUTPUT = "SqrtGrad RsqrtGrad ReciprocalGrad InvGrad TanhGrad"
FROM_FEATURES = "ReluGrad Relu6Grad LeakyReluGrad SoftplusGrad"


def ordinary(rng):
    return [[3 * normal(rng, 5, 7)], [3 * normal(rng, 5, 7, dtype=np.float64)]]


def away_from_poles(rng):
    x = rng.integers(-6, 30, 40) + rng.uniform(0.2, 0.8, 40)
    return [[x], [x.astype(np.float32)], [np.float32([0, -1, np.nan, np.inf])]]


def halves(rng):
    return [[(4 * normal(rng, 3, 16)).astype(np.float16)]]


def casts(tf, x):
    return [tf.cast(x, t) for t in (tf.float16, tf.bfloat16, tf.float64, tf.int32, tf.bool)]


def operators(tf, x, y):
    return [x + 1, 2 - x, x * y, x / y, x // y, x % y, abs(x) ** y, -x, (x < y) ^ ~(x >= 0)]


def clips(tf, x, y):
    clipped, norm = tf.clip_by_global_norm([x, None, y], 2.0)
    return [tf.clip_by_value(x, -0.5, 1), tf.clip_by_norm(x, 1.5, [1]), *clipped[::2], norm]


def choices(rng):
    t, e = awkward(rng, 4, 3), awkward(rng, 4, 3)
    return [[rng.random(shape) < 0.5, t, e] for shape in [(4, 3), (4,), (3,), (), (4, 1)]]


CASES = [
    *(Case(f"unary {name}", function(name), one_float) for name in UNARY.split()),
    *(Case(f"binary {name}", function(name), two_floats) for name in BINARY.split()),
    *(
        Case(f"binary {name} of integers", function(name), two_integers, gradients=False)
        for name in ON_INTEGERS.split()
    ),
    *(
        Case(f"binary logical_{name}", function(f"logical_{name}"), two_bools)
        for name in ("and", "or", "xor")
    ),
    *(Case(f"binary {op}", raw(op, "y", "dy"), two_alike) for op in FROM_OUTPUT.split()),
    *(
        Case(f"binary {op}", raw(op, "gradients", "features"), two_alike)
        for op in FROM_FEATURES.split()
    ),
    Case("binary EluGrad", raw("EluGrad", "gradients", "outputs"), two_ordinary),
    Case("binary SeluGrad", raw("SeluGrad", "gradients", "outputs"), two_alike),
    Case("binary SigmoidGrad", raw("SigmoidGrad", "y", "dy"), two_ordinary),
    *(
        Case(f"binary {name}", function(name), without_denormals)
        for name in ("floormod", "pow", "atan2")
    ),
    Case("binary truncatemod", function("truncatemod"), without_denormals, gradients=False),
    Case(
        "binary truncation of integers",
        lambda tf, x, y: [tf.truncatediv(x, y), tf.truncatemod(x, y)],
        lambda rng: two_integers(rng)[:1],
    ),
    Case(
        "binary SoftsignGrad",
        raw("SoftsignGrad", "gradients", "features"),
        two_alike,
        gradients=False,
    ),
    Case("binary Add", raw("Add", "x", "y"), two_floats),
    Case("binary Div", raw("Div", "x", "y"), both(two_floats, two_integers)),
    Case("binary Mod", raw("Mod", "x", "y"), two_integers),
    Case("binary ApproximateEqual", raw("ApproximateEqual", "x", "y", tolerance=0.5), two_alike),
    Case("binary bitwise", lambda tf, x, y: [x & y, x | y, x ^ y, ~x], two_integers),
    Case(
        "binary Equal of any shapes",
        raw("Equal", "x", "y", incompatible_shape_error=False),
        two_floats,
        static_shapes=True,
    ),
    Case("binary operators", operators, two_ordinary),
    Case("binary add_n", lambda tf, x, y: tf.add_n([x, y, x, y, y, x]), two_alike),
    Case("binary clipping", clips, two_alike),
    Case(
        "binary ClipByValue",
        lambda tf, x, y: tf.raw_ops.ClipByValue(t=x, clip_value_min=y, clip_value_max=y + 1),
        two_ordinary,
        gradients=False,
    ),
    Case(
        "binary gradient of SoftsignGrad",
        spelled_out(
            raw("SoftsignGrad", "gradients", "features"), lambda tf, g, x: g / (1 + abs(x)) ** 2
        ),
        two_ordinary,
    ),
    Case(
        "binary gradient of ClipByValue",
        spelled_out(
            raw("ClipByValue", "t", "clip_value_min", "clip_value_max"), function("clip_by_value")
        ),
        lambda rng: [[normal(rng, 4, 9), -abs(normal(rng, 4, 9)), abs(normal(rng, 4, 9))]],
    ),
    Case("unary Inv", raw("Inv", "x"), one_float),
    Case("unary lgamma", function("lgamma"), away_from_poles),
    Case("unary digamma", function("digamma"), lambda rng: [[rng.uniform(0.01, 30, 40)]]),
    Case("unary lbeta", function("lbeta"), lambda rng: [[rng.uniform(0.1, 5, (4, 3))]]),
    Case("unary swish", function("nn.swish"), ordinary),
    Case("unary cast", casts, lambda rng: [[100 * awkward(rng, 4, 16)], [normal(rng, 0, 1)]]),
    Case(
        "unary saturate_cast",
        lambda tf, x: [tf.saturate_cast(x, t) for t in (tf.uint8, tf.int16, tf.float16)],
        lambda rng: [[np.float32([-1e9, -3.5, 0, 200.7, 4e4, 1e9])]],
        gradients=False,
    ),
    Case(
        "unary float16",
        lambda tf, x: [tf.nn.relu(x), tf.tanh(x), tf.sigmoid(x), tf.exp(x), tf.nn.softplus(x)],
        halves,
        tolerance=1e-2,
    ),
    Case("choice Select", function("where"), choices),
    Case("choice SelectV2", raw("SelectV2", "condition", "t", "e"), choices),
]
