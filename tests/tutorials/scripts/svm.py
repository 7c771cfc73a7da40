"""A support vector machine with a Gaussian kernel, trained on its dual, for two rings."""

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn import datasets

tf.disable_v2_behavior()
sess = tf.InteractiveSession()

n = 120
x_vals, y_vals = datasets.make_circles(n_samples=n, factor=0.5, noise=0.08, random_state=0)
y_vals = np.array([1 if y == 1 else -1 for y in y_vals])

x_data = tf.placeholder(shape=[None, 2], dtype=tf.float32)
y_target = tf.placeholder(shape=[None, 1], dtype=tf.float32)
alpha = tf.Variable(tf.random_uniform([1, n], 0, 0.1, seed=3))

gamma = tf.constant(-10.0)
norms = tf.reshape(tf.reduce_sum(tf.square(x_data), 1), [-1, 1])
sq_dists = tf.add(
    tf.subtract(norms, 2.0 * tf.matmul(x_data, x_data, transpose_b=True)), tf.transpose(norms)
)
kernel = tf.exp(tf.multiply(gamma, tf.abs(sq_dists)))

pairs = tf.matmul(tf.transpose(alpha), alpha) * tf.matmul(y_target, tf.transpose(y_target))
loss = tf.negative(tf.reduce_sum(alpha) - tf.div(tf.reduce_sum(kernel * pairs), 2))
step = tf.train.MomentumOptimizer(0.01, momentum=0.5).minimize(loss)
with tf.control_dependencies([step]):
    train = alpha.assign(tf.clip_by_value(alpha.read_value(), 0, 5))

scores = tf.matmul(tf.multiply(tf.transpose(y_target), alpha), kernel)
prediction = tf.sign(scores - tf.reduce_mean(scores))
accuracy = tf.reduce_mean(tf.to_float(tf.equal(tf.squeeze(prediction), tf.squeeze(y_target))))

tf.global_variables_initializer().run()
feed = {x_data: x_vals, y_target: np.transpose([y_vals])}
for i in range(100):
    train.op.run(feed)
    if i % 25 == 0:
        print("Loss =", loss.eval(feed))
print("Training error:", 1 - accuracy.eval(feed))
sess.close()
