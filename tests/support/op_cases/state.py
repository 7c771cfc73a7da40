"""Variables, optimizers, schedules, random ops, callbacks and checks."""

from functools import partial

import numpy as np
from support.oracle import Case, awkward, normal

KINDS = {"reference": False, "resource": True}
TABLE = np.linspace(-1, 2, 15).reshape(5, 3)


def _variable(tf, resource, dtype=np.float32):
    return tf.Variable(TABLE.astype(dtype), use_resource=resource)


def _no_inputs(rng):
    return [[]]


def _assignments(resource, tf, x):
    a, b, c, d = (_variable(tf, resource, x.dtype.as_numpy_dtype) for _ in range(4))
    counter = tf.Variable(3, use_resource=resource)
    unset = tf.Variable(1.0, use_resource=resource, collections=[])
    written = [tf.assign(b, x), tf.assign_add(c, x), tf.assign_sub(d, x)]
    flags = [tf.is_variable_initialized(v) for v in (a, unset)]
    return [tf.identity(t) for t in written] + [a * x, tf.count_up_to(counter, 5), *flags]


def _scatters(resource, tf, indices, updates):
    kinds = ["update", "add", "sub", "mul", "div"]
    writers = [getattr(tf, f"scatter_{kind}") for kind in kinds]
    return [tf.identity(write(_variable(tf, resource), indices, updates)) for write in writers]


def _extreme_scatters(resource, tf, indices, updates):
    writers = tf.scatter_min, tf.scatter_max
    return [tf.identity(write(_variable(tf, resource), indices, updates)) for write in writers]


def _scatter_inputs(values, rng):
    return [
        [np.int32([4, 0, 2]), values(rng, 3, 3)],
        [np.int32([4, 0, 4]), normal(rng, 3, 3)],
        [np.int64([[1, 1], [3, 1]]), np.float32(1.5)],
        [np.int32([]), values(rng, 0, 3)],
        [np.int32([0, 5]), values(rng, 2, 3)],
        [np.int32([0, 1]), values(rng, 3, 3)],
    ]


def _scatters_nd(resource, tf, indices, updates):
    writers = tf.scatter_nd_update, tf.scatter_nd_add, tf.scatter_nd_sub
    return [tf.identity(write(_variable(tf, resource), indices, updates)) for write in writers]


def _scatter_nd_inputs(rng):
    return [
        [np.int32([[4, 0], [1, 2]]), awkward(rng, 2)],
        [np.int64([[3], [0]]), awkward(rng, 2, 3)],
        [np.int32([[0, 3]]), normal(rng, 1)],
    ]


def _lookup(tf, indices):
    table = _variable(tf, True)
    rows = table.sparse_read(indices)
    (grad,) = tf.gradients(rows * rows, table)
    return rows, tf.convert_to_tensor(grad), tf.raw_ops.VariableShape(input=table.handle)


def _oldest_variable(tf):
    variable = tf.raw_ops.Variable(shape=[2], dtype=tf.float32)
    return tf.identity(tf.assign(variable, [1.0, 2.0]))


OPTIMIZERS = {
    "gradient_descent": lambda train: train.GradientDescentOptimizer(0.1),
    "momentum": lambda train: train.MomentumOptimizer(0.1, 0.9),
    "nesterov": lambda train: train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
    "adam": lambda train: train.AdamOptimizer(0.1),
    "rms_prop": lambda train: train.RMSPropOptimizer(0.1, momentum=0.5),
    "centered_rms_prop": lambda train: train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
    "adagrad": lambda train: train.AdagradOptimizer(0.1),
    "adadelta": lambda train: train.AdadeltaOptimizer(0.5, epsilon=1e-3),
    "ftrl": lambda train: train.FtrlOptimizer(0.1, -0.5, 0.1, 0.2, 0.3, beta=0.1),
    "ftrl_with_shrinkage": lambda train: train.FtrlOptimizer(
        0.1, -0.7, l2_shrinkage_regularization_strength=0.2
    ),
}
# TensorFlow's take only float32.
PROXIMAL_OPTIMIZERS = {
    "proximal": lambda train: train.ProximalGradientDescentOptimizer(0.1, 2.0, 0.3),
    "proximal_adagrad": lambda train: train.ProximalAdagradOptimizer(0.1, 0.2, 1.5, 0.3),
}


def _two_steps(make, tf, grad, indices):
    """Every slot is compared too, since the oracle fetches all variables afterwards."""
    optimizer, dtype = make(tf.train), grad.dtype.as_numpy_dtype
    variables = [_variable(tf, resource, dtype) for resource in (False, False, True, True)]
    done = tf.no_op()
    for scale in (1, -0.5):
        with tf.control_dependencies([done]):
            dense = tf.reshape(grad, TABLE.shape) * scale
            grads = [dense, tf.IndexedSlices(dense, indices)] * 2
            done = optimizer.apply_gradients(zip(grads, variables))
    with tf.control_dependencies([done]):
        return tf.constant(0)


def _step_inputs(rng):
    return [[normal(rng, 5, 3), np.int32(rows)] for rows in ([3, 0, 3, 4, 3], [4, 3, 2, 1, 0])]


def _dense_step(make, tf, grad):
    variable = _variable(tf, True, grad.dtype.as_numpy_dtype)
    with tf.control_dependencies([make(tf.train).apply_gradients([(grad, variable)])]):
        return tf.constant(0)


def _awkward_gradients(rng):
    half = np.float16([[0, 1e-4, 0.5], [300, -2, 1]] + [[0.25, -0.125, 3]] * 3)
    return [[awkward(rng, 5, 3, share=0.5)], [half]]


def _schedules(tf, step):
    train = tf.train
    stepped = train.exponential_decay, train.natural_exp_decay, train.inverse_time_decay
    return [decay(0.1, step, 10, 0.5, stairs) for decay in stepped for stairs in (False, True)] + [
        train.polynomial_decay(0.1, step, 10, 0.01, 2.0),
        train.polynomial_decay(0.1, step, 10, 0.01, 0.5, cycle=True),
        train.cosine_decay(0.1, step, 20, 0.1),
        train.cosine_decay_restarts(0.1, step, 4, 2.0, 0.8, 0.1),
        train.cosine_decay_restarts(0.1, step, 4, 1.0, 0.8),
        train.linear_cosine_decay(0.1, step, 20, 1.5, 0.1),
        train.piecewise_constant(step, [3, 10], [1.0, 0.5, 0.1]),
    ]


def _moving_averages(tf, x):
    variable, value = _variable(tf, True), tf.reshape(x, TABLE.shape)
    plain = tf.train.ExponentialMovingAverage(0.9, num_updates=3)
    debiased = tf.train.ExponentialMovingAverage(0.9, zero_debias=True, name="debiased")
    with tf.control_dependencies([variable.assign(value)]):
        updates = [plain.apply([variable, value]), debiased.apply([value])]
    with tf.control_dependencies(updates):
        averages = plain.average(variable), plain.average(value), debiased.average(value)
        return [average.read_value() for average in averages]


def _seeded(dtype, tf, shape):
    tf.set_random_seed(7)
    return [
        tf.random_uniform(shape, dtype=dtype, seed=1),
        tf.random_uniform(shape, -2, 3, dtype=dtype, seed=2),
        tf.random_normal(shape, 1, 2, dtype=dtype, seed=3),
        tf.truncated_normal(shape, dtype=dtype, seed=4),
    ]


def _stateless(dtype, tf, shape, seed):
    samplers = ["uniform", "normal", "truncated_normal"]
    older = ["RandomUniform", "RandomNormal", "TruncatedNormal"]
    return [getattr(tf.random, f"stateless_{s}")(shape, seed, dtype=dtype) for s in samplers] + [
        getattr(tf.raw_ops, f"Stateless{name}")(shape=shape, seed=seed, dtype=dtype)
        for name in older
    ]


def _integers(tf, shape):
    low, high = np.int64(-5), np.int64(2**40)
    return [
        tf.random_uniform(shape, -3, 10, tf.int32, seed=1),
        tf.random_uniform(shape, low, high, tf.int64, seed=2),
        tf.random.stateless_uniform(shape, [1, 2], -3, 10, tf.int32),
        tf.raw_ops.StatelessRandomUniformInt(shape=shape, seed=[1, 2], minval=low, maxval=high),
    ]


SHAPES = [np.int32(shape) for shape in ([3, 7], [0, 2], [5, 1], [2, -1])]
SEEDS = [np.int32([1, -2]), np.int64([2**40, 5]), np.int32([0, 0]), np.int32([1, 2])]


def _choices(tf, logits):
    return [
        tf.multinomial(logits, 6, seed=1),
        tf.random.stateless_categorical(logits, 3, [4, 5], tf.int32),
        tf.random_shuffle(logits, seed=2),
        tf.random_crop(logits, [2, 3], seed=3),
    ]


def _initializers(tf):
    kinds = tf.initializers
    names = "glorot_normal glorot_uniform he_normal he_uniform lecun_normal lecun_uniform"
    names += " random_normal random_uniform truncated_normal uniform_unit_scaling"
    chosen = [getattr(kinds, name)(seed=5) for name in names.split()]
    chosen += [kinds.variance_scaling(3.0, "fan_out", "untruncated_normal", seed=1)]
    chosen += [kinds.zeros(), kinds.ones(), kinds.constant(2.5)]
    values = [make(shape) for make in chosen for shape in ([], [4], [3, 4], [2, 2, 3, 4])]
    return [*values, kinds.identity(2.0)([2, 3]), kinds.constant([1, 2, 3])([2, 3])]


def _orthogonal(tf):
    make = tf.orthogonal_initializer(2.0, seed=3)
    return [make(shape) for shape in ([3, 5], [2, 3, 2])]


def _root_and_count(x):
    if x.size == 0:
        raise StopIteration
    if x[0] == 0:
        raise KeyError("zero")
    return np.sqrt(abs(x)), x.size, b"text"


def _callbacks(tf, x):
    results = tf.py_func(_root_and_count, [x], [tf.float32, tf.int64, tf.string])
    return [*results, tf.py_func(np.negative, [x], tf.float32, stateful=False)]


def _printing(tf, x):
    text = tf.raw_ops.StringFormat(inputs=[x, x[0] > 0], template="a %s b %s", summarize=2)
    with tf.control_dependencies([tf.print(x)]):
        return tf.Print(x, [x]), text


def _assertions(tf, x):
    checks = [tf.assert_less(x, 2.0), tf.assert_non_negative(x), tf.assert_rank(x, 1)]
    checks += [tf.assert_near(x, x * x), tf.Assert(tf.size(x) < 3, ["too long", x])]
    with tf.control_dependencies(checks):
        return tf.identity(x)


def _vectors(*vectors):
    return lambda rng: [[np.float32(vector)] for vector in vectors]


CASES = [
    *(
        Case(f"variable_{name}_{kind}", partial(build, resource), inputs, gradients)
        for kind, resource in KINDS.items()
        for name, build, inputs, gradients in [
            ("assignments", _assignments, lambda rng: [[awkward(rng, 5, 3)]], False),
            ("scatters", _scatters, partial(_scatter_inputs, awkward), False),
            ("extreme_scatters", _extreme_scatters, partial(_scatter_inputs, normal), False),
            ("scatters_nd", _scatters_nd, _scatter_nd_inputs, False),
        ]
    ),
    Case("variable_lookup", _lookup, lambda rng: [[np.int32(i)] for i in ([[1, 4], [1, 0]], [5])]),
    Case("variable_of_the_oldest_kind", _oldest_variable, _no_inputs),
    *(
        Case(f"optimizer_{name}", partial(_two_steps, make), _step_inputs, False, tolerance=1e-5)
        for name, make in (OPTIMIZERS | PROXIMAL_OPTIMIZERS).items()
    ),
    *(
        Case(f"optimizer_{name}_awkward", partial(_dense_step, make), _awkward_gradients, False)
        for name, make in OPTIMIZERS.items()
    ),
    Case(
        "optimizer_schedules", _schedules, lambda rng: [[np.int64(i)] for i in (0, 3, 10, 11, 37)]
    ),
    Case(
        "optimizer_adam_float64",
        partial(_dense_step, OPTIMIZERS["adam"]),
        lambda rng: [[awkward(rng, 5, 3, dtype=np.float64)]],
        gradients=False,
    ),
    Case("variable_moving_averages", _moving_averages, lambda rng: [[normal(rng, 5, 3)]], False),
    *(
        Case(f"random_{dtype}", partial(_seeded, dtype), lambda rng: [[s] for s in SHAPES])
        for dtype in ("float16", "float32", "float64")
    ),
    *(
        Case(f"random_stateless_{t}", partial(_stateless, t), lambda rng: zip(SHAPES, SEEDS))
        for t in ("float32", "float64")
    ),
    Case("random_integers", _integers, lambda rng: [[shape] for shape in SHAPES]),
    Case(
        "random_choices",
        _choices,
        lambda rng: [[normal(rng, 7, 5)], [awkward(rng, 4, 6)], [normal(rng, 1, 5)]],
        gradients=False,
    ),
    Case("random_initializers", _initializers, _no_inputs),
    Case("random_orthogonal", _orthogonal, _no_inputs),
    Case("diagnostic_callbacks", _callbacks, _vectors([4, -9, np.nan], [], [0]), False),
    Case("diagnostic_printing", _printing, lambda rng: [[normal(rng, 5, 2, 6)], [np.int32([7])]]),
    Case("diagnostic_assertions", _assertions, _vectors([0, 1], [], [0.5], [np.nan], [1, 1, 1])),
    Case(
        "diagnostic_check_numerics",
        lambda tf, x: [tf.check_numerics(x, "x"), tf.raw_ops.CheckNumericsV2(tensor=x, message="")],
        _vectors([1, 1e-40], [], [1, np.nan], [-np.inf]),
    ),
]
