"""Each update is really run, and its diagnosis is asked about the NaN or Inf that it made."""

import numpy as np
import pytest
from support.advice import advice_of

from nbtfdbg import tf
from nbtfdbg.graph.faults import Fault

train = tf.train


def _explain(variable, update, op_type):
    op = next(op for op in variable.graph.get_operations() if op_type in op.type)
    by_handle = {v.handle: v for v in tf.global_variables()}
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        inputs = [np.asarray(x) for x in session.run([by_handle.get(t, t) for t in op.inputs])]
        session.run(update)
        written = session.run([by_handle[t] for t in op.inputs if t in by_handle])
    result = next(value for value in written if not np.isfinite(value).all())
    position = tuple(np.argwhere(~np.isfinite(result))[0].tolist())
    return op.definition.explain(Fault(op, inputs, result, position))


@pytest.mark.parametrize(
    ("optimizer", "grad", "reason", "fix", "overflow"),
    [
        (train.AdamOptimizer(), np.float16(0), "float16 rounds", "epsilon to 1e-4", False),
        (train.AdamOptimizer(), np.float16(1e-4), "too small to square", "epsilon to 1e-4", False),
        (train.AdamOptimizer(epsilon=0.0), np.float32(0), "epsilon", "positive epsilon", False),
        (train.AdamOptimizer(beta1=1.0), np.float32(1), "1 - beta1", "beta1", False),
        (train.AdamOptimizer(beta2=1.5), np.float32(1), "1 - beta2", "beta2", False),
        (train.AdamOptimizer(epsilon=1e-3), np.float16(300), "squares the gradient", "32", True),
        (train.AdagradOptimizer(0.1), np.float32(1e20), "squares the gradient", "clip", True),
        (train.AdagradOptimizer(0.1, 1e-9), np.float16(0), "is 0", "initial_accumulator", False),
        (train.AdadeltaOptimizer(), np.float16(0), "float16 rounds", "epsilon", False),
        (train.FtrlOptimizer(0.0), np.float32(1), "divides by the learning", "above 0", False),
        (train.GradientDescentOptimizer(1e9), np.float32(1e30), "too large", "Lower", True),
        (train.MomentumOptimizer(1e9, 0.9), np.float32(1e30), "too large", "Lower", True),
    ],
)
def test_dense_updates(optimizer, grad, reason, fix, overflow):
    variable = tf.Variable(np.ones(2, grad.dtype))
    update = optimizer.apply_gradients([(np.array([1, grad], grad.dtype), variable)])
    explanation = _explain(variable, update, "Apply")
    assert reason in explanation.reason
    assert fix in advice_of(explanation)
    assert explanation.overflow == overflow
    assert explanation.evidence


@pytest.mark.parametrize(
    ("optimizer", "op_type"),
    [(train.AdagradOptimizer(0.1), "SparseApply"), (train.GradientDescentOptimizer(1), "Scatter")],
)
def test_a_sparse_update_quotes_its_own_row_of_the_gradient(optimizer, op_type):
    variable = tf.Variable(np.full((4, 2), -3e38, np.float32))
    grad = tf.IndexedSlices(tf.constant([[1, 1], [1, 3.1e38]]), tf.constant([0, 3]))
    explanation = _explain(variable, optimizer.apply_gradients([(grad, variable)]), op_type)
    assert explanation.evidence[0].position == (1, 1)
    assert explanation.overflow


def test_scatter_div_by_zero():
    variable = tf.Variable([1.0, 2.0], use_resource=False)
    explanation = _explain(variable, tf.scatter_div(variable, [1, 0], [0.0, 1.0]), "ScatterDiv")
    assert explanation.evidence == [(0, (1,)), (2, (0,))]
