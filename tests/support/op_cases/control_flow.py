"""Sources, conds, loops and their gradients."""

import collections

import numpy as np
from support.oracle import Case, awkward, normal

State = collections.namedtuple("State", "hidden extras")


def rows_and_count(rng):
    """Rows, a square matrix and a number of passes, which is none in one trial."""
    return [[normal(rng, 4, 3), normal(rng, 3, 3) / 2, np.int32(n)] for n in (3, 0, 4, 1)]


def either_way(rng):
    return [
        [make(rng, *shape), make(rng, *shape), np.bool_(taken)]
        for taken in (True, False)
        for make, shape in ((normal, (2, 3)), (awkward, (5, 4)), (normal, (0, 3)))
    ]


def sources(tf, x, y, flag):
    first, second = tf.identity_n([x, y])
    defaulted = tf.placeholder_with_default(second, [None, None])
    with tf.control_dependencies([tf.no_op()]):
        total = tf.identity(first) * tf.stop_gradient(y) + defaulted * tf.constant(2.0)
    return total, tf.tuple([x * y, flag])


def truth_values(tf, x, y, flag):
    values = (x, flag, tf.size(x), tf.reduce_sum(y), "", "no", [0])
    return [tf.raw_ops.ToBool(input=value) for value in values]


def prevented_gradient(tf, x, y, flag):
    guarded = tf.raw_ops.PreventGradient(input=x, message="on purpose")
    try:
        tf.gradients(guarded, x)
    except LookupError:
        return guarded
    return guarded + 1


def bare_switch(tf, x, y, flag):
    if_false, if_true = tf.raw_ops.Switch(data=x, pred=flag)
    merged, index = tf.raw_ops.Merge(inputs=[if_false * if_false, tf.sin(if_true)])
    with tf.control_dependencies([if_true * 2]):
        trigger = tf.raw_ops.ControlTrigger()
    with tf.control_dependencies([trigger]):
        return merged * y, tf.identity(index)


def bare_references(tf, x, y, flag):
    """A loop that passes a reference variable round, and adds to it three times."""
    raw = tf.raw_ops
    variable = tf.Variable(1.0, use_resource=False)
    reference = raw.RefIdentity(input=variable.op.outputs[0])
    entered = raw.RefEnter(data=reference, frame_name="counting")
    limit, step = (raw.Enter(data=c, frame_name="counting", is_constant=True) for c in (4.0, 1.0))
    merged, _ = raw.RefMerge(inputs=[entered, entered])
    leaving, staying = raw.RefSwitch(data=merged, pred=raw.LoopCond(input=merged < limit))
    again = raw.RefNextIteration(data=raw.AssignAdd(ref=staying, value=step))
    (getattr(merged.op, "replace_input", None) or merged.op._update_input)(1, again)
    return tf.identity(raw.RefExit(data=leaving))


def bare_references_gradient(tf, x, y, flag):
    raw = tf.raw_ops
    variable = tf.Variable(3.0, use_resource=False).op.outputs[0]
    sides = raw.RefSwitch(data=raw.RefIdentity(input=variable), pred=flag)
    merged, _ = raw.RefMerge(inputs=sides)
    return tf.gradients(merged * merged, variable)


def cond_plain(tf, x, y, flag):
    return tf.cond(flag, lambda: (x * y, {"a": x}), lambda: (tf.sin(y), {"a": y * 3}))


def cond_nested(tf, x, y, flag):
    def inner():
        return tf.cond(tf.size(x) > 10, lambda: x * x, lambda: tf.zeros_like(y))

    return tf.cond(flag, inner, lambda: x * y) * x


def cond_second_derivative(tf, x, y, flag):
    return tf.gradients(tf.cond(flag, lambda: tf.sin(x * y), lambda: x * x * x), x)


def cond_assigns(tf, x, y, flag):
    counts = [tf.Variable(0.0, use_resource=kind) for kind in (True, False)]
    return tf.cond(
        flag,
        lambda: [tf.identity(tf.assign_add(count, 1.0)) for count in counts],
        lambda: [tf.identity(tf.assign_sub(count, 2.0)) for count in counts],
    )


def cases(tf, x, w, n):
    pairs = [(n > 3, lambda: x * x), (n > 2, lambda: tf.matmul(x, w))]
    return tf.case(pairs, default=lambda: -x)


def exclusive_cases(tf, x, w, n):
    pairs = [(n > 3, lambda: x * x), (n > 2, lambda: -x), (n > 0, lambda: x * 3)]
    return tf.case(pairs, exclusive=True)


def switch_cases(tf, x, w, n):
    return tf.switch_case(n - 1, [lambda: x * x, lambda: tf.matmul(x, w), lambda: -x])


def recurrence(tf, x, w, n):
    def body(t, h):
        return t + 1, tf.tanh(tf.matmul(h, w) + x[t])

    return tf.while_loop(lambda t, h: t < n, body, [0, x * 2])


def swapping(tf, x, w, n):
    def body(t, state):
        a, b = state.hidden, state.extras["b"]
        return t + 1, State(b, {"b": a * b + 1, "fixed": w})

    return tf.while_loop(lambda t, _: t < n, body, (0, State(x, {"b": x + 1, "fixed": w * 2})))


def growing(tf, x, w, n):
    def body(t, h):
        return t + 1, tf.concat([h, tf.matmul(h, w)], 0)

    shapes = [tf.TensorShape([]), tf.TensorShape([None, None])]
    return tf.while_loop(lambda t, h: t < n, body, [0, x[:1]], shapes)


def limited(tf, x, w, n):
    return tf.while_loop(lambda h: True, lambda h: tf.sin(h) * x, [x], maximum_iterations=n)


def nested_loops(tf, x, w, n):
    def outer(t, h):
        def inner(s, g):
            return s + 1, tf.sin(tf.matmul(g, w) + h * x[s])

        return t + 1, tf.while_loop(lambda s, g: s < t, inner, [0, h])[1] * h

    return tf.while_loop(lambda t, h: t < n, outer, [0, x])[1]


def cond_in_loop(tf, x, w, n):
    def body(t, h):
        def odd():
            return tf.cond(t > 2, lambda: tf.cos(h * x), lambda: tf.exp(-h * h))

        return t + 1, tf.cond(tf.equal(t % 2, 0), lambda: tf.tanh(tf.matmul(h, w)), odd)

    return tf.while_loop(lambda t, h: t < n, body, [0, x])[1]


def loop_in_cond(tf, x, w, n):
    return tf.cond(n > 1, lambda: recurrence(tf, x, w, n)[1], lambda: x * x)


def loop_in_cond_in_loop(tf, x, w, n):
    def body(t, h):
        return t + 1, loop_in_cond(tf, tf.sin(h), w, t)

    return tf.while_loop(lambda t, h: t < n, body, [0, x])[1]


def _training(use_resource):
    def build(tf, x, w, n):
        table = tf.Variable(
            np.linspace(-1, 1, 15, dtype="f").reshape(5, 3), use_resource=use_resource
        )
        gain = tf.Variable([0.5, 1.0, 1.5], use_resource=use_resource)

        def body(t, h):
            rows = tf.gather(table, [t, 0])
            return t + 1, tf.tanh(h * gain + rows[0] * rows[1])

        _, h = tf.while_loop(lambda t, h: t < n, body, [0, x])
        loss = tf.cond(n > 1, lambda: h * tf.gather(table, 4), lambda: h * gain)
        return [tf.convert_to_tensor(grad) for grad in tf.gradients(loss, [table, gain])]

    return build


def gradient_inside_loop(tf, x, w, n):
    def body(t, h):
        (grad,) = tf.gradients(tf.square(tf.matmul(h, w)), h)
        return t + 1, h - 0.1 * grad

    return tf.while_loop(lambda t, h: t < n, body, [0, x])[1]


def mapped(tf, x, w, n):
    def both(pair):
        return {"product": tf.sin(pair[0]) * pair[1] * w[0], "signs": pair[0] > 0}

    x, w = tf.reshape(x, [-1, 3]), tf.reshape(w, [3, 3])
    return tf.map_fn(both, (x[: n + 1], x[: n + 1] * 2), {"product": tf.float32, "signs": tf.bool})


def nested_maps(tf, x, w, n):
    return tf.map_fn(lambda row: tf.map_fn(lambda a: tf.sin(a * w[0, 0]) * row[0], row), x)


def scans(tf, x, w, n):
    def step(a, row):
        return tf.tanh(a * w[0] + row)

    return tf.scan(step, x), tf.scan(step, x, w[1], reverse=True), tf.scan(step, x, reverse=True)


def folds(tf, x, w, n):
    def step(a, row):
        return tf.tanh(a * w[0] + row)

    return tf.foldl(step, x), tf.foldr(step, x), tf.foldl(step, x, w[1]), tf.foldr(step, x, w[1])


def hessian(tf, x, w, n):
    return tf.hessians(tf.reduce_sum(tf.sin(tf.matmul(x, w))), [x, w])


def custom_gradients(tf, x, w, n):
    @tf.custom_gradient
    def scaled(a, b):
        product = a * b
        return product, lambda grad: (grad * product, 3 * grad)

    return tf.while_loop(lambda t, h: t < n, lambda t, h: (t + 1, scaled(h, x)), [0, x])[1]


# Those that TensorFlow also builds for us to import.
LOOP_CASES = [
    Case(f"flow_{build.__name__}", build, rows_and_count, tolerance=1e-4)
    for build in (
        cases,
        exclusive_cases,
        recurrence,
        swapping,
        growing,
        limited,
        nested_loops,
        cond_in_loop,
        loop_in_cond,
        loop_in_cond_in_loop,
        gradient_inside_loop,
        mapped,
        nested_maps,
        scans,
        folds,
        custom_gradients,
    )
] + [
    Case("flow_resource_variables", _training(True), rows_and_count, gradients=False),
    Case("flow_reference_variables", _training(False), rows_and_count, gradients=False),
    Case("flow_hessian", hessian, rows_and_count, gradients=False),
]

CASES = [
    *LOOP_CASES,
    Case("flow_truth_values", truth_values, either_way, gradients=False),
    Case("flow_switch_case", switch_cases, rows_and_count),
    *(
        Case(f"flow_{build.__name__}", build, either_way)
        for build in (sources, bare_switch, cond_plain, cond_nested, cond_second_derivative)
    ),
    *(
        Case(f"flow_{build.__name__}", build, either_way, gradients=False)
        for build in (prevented_gradient, bare_references, bare_references_gradient, cond_assigns)
    ),
]
