"""Matrix operations, then a low-rank model that fills in missing ratings."""

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
np.random.seed(0)
sess = tf.Session()

D = tf.convert_to_tensor(np.array([[4.0, 1.0, 2.0], [1.0, 3.0, 0.0], [2.0, 0.0, 5.0]]))
print(sess.run(tf.matrix_determinant(D)), sess.run(tf.cholesky(D)), sess.run(tf.trace(D)))
print(sess.run(tf.self_adjoint_eig(D))[0], sess.run(tf.svd(D, compute_uv=False)))
print(sess.run(tf.matrix_solve(D, tf.cast(tf.fill([3, 1], 5.0), tf.float64))))
print(sess.run(tf.cross([1.0, 0.0, 0.0], [0.0, 1.0, 0.0])), sess.run(tf.linspace(0.0, 1.0, 3)))
print(
    sess.run([tf.div(3, 4), tf.truediv(3, 4), tf.floordiv(3.0, 4.0), tf.mod(22.0, 5.0)])[1].item()
)
identity = tf.Variable(tf.diag([1.0, 1.0, 1.0]))
sess.run(identity.initializer)
print(sess.run(identity[0, 1:].assign([7.0, 8.0])), sess.run(tf.matrix_diag_part(identity)))

ratings = np.random.rand(30, 2) @ np.random.rand(2, 20) * 3
known = np.random.rand(30, 20) < 0.6
users, items = np.nonzero(known)

U = tf.Variable(initial_value=tf.truncated_normal([30, 2], 0.5, 0.1, seed=1), name="users")
P = tf.Variable(initial_value=tf.truncated_normal([2, 20], 0.5, 0.1, seed=2), name="items")
result = tf.matmul(U, P)
R = tf.gather(tf.reshape(result, [-1]), users * tf.shape(result)[1] + items, name="known")
cost = tf.reduce_sum(tf.squared_difference(R, ratings[known].astype("float32")))
cost += 0.01 * tf.add_n([tf.nn.l2_loss(v) for v in (U, P)])
train_step = tf.train.GradientDescentOptimizer(0.01).minimize(cost, var_list=[U, P])
clip = tf.group(*[v.assign(tf.maximum(tf.zeros_like(v), v)) for v in (U, P)])

sess.run(tf.variables_initializer([U, P]))
for i in range(300):
    sess.run(train_step)
    sess.run(clip)
    if i % 100 == 0:
        print("Cost:", sess.run(cost))
missing = tf.boolean_mask(result - ratings, ~known)
print("Error on the missing ratings:", sess.run(tf.sqrt(tf.reduce_mean(missing**2))))
