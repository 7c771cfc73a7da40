"""A variational autoencoder for digits, with a transposed convolution in its decoder."""

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn.datasets import load_digits

tf.disable_v2_behavior()
tf.reset_default_graph()
tf.set_random_seed(0)

digits = load_digits().images[..., np.newaxis] / 16.0


def xavier_init(fan_in, fan_out):
    limit = np.sqrt(6.0 / (fan_in + fan_out))
    return tf.random_uniform(
        (fan_in, fan_out), minval=-limit, maxval=limit, dtype=tf.float32, seed=fan_in
    )


weights = {"hidden": tf.Variable(xavier_init(64, 32)), "code": tf.Variable(xavier_init(32, 12))}
biases = {name: tf.Variable(tf.zeros([w.shape[1]])) for name, w in weights.items()}

X = tf.placeholder(dtype=tf.float32, shape=[None, 8, 8, 1], name="X")
flat = tf.layers.flatten(X)
hidden = tf.nn.softplus(tf.add(tf.matmul(flat, weights["hidden"]), biases["hidden"]))
mean, log_var = tf.split(hidden @ weights["code"] + biases["code"], num_or_size_splits=2, axis=1)
z = mean + tf.exp(log_var / 2) * tf.random_normal(tf.shape(mean), 0, 1, dtype=tf.float32, seed=7)

with tf.variable_scope("decoder", initializer=tf.truncated_normal_initializer(stddev=0.2, seed=8)):
    net = tf.reshape(tf.layers.dense(z, 4 * 4 * 4, activation=tf.nn.tanh), [-1, 4, 4, 4])
    logits = tf.layers.conv2d_transpose(net, filters=1, kernel_size=4, strides=2, padding="same")
decoded = tf.nn.sigmoid(logits)

pixel_loss = tf.nn.sigmoid_cross_entropy_with_logits(labels=X, logits=logits)
kl = -0.5 * tf.reduce_sum(1 + log_var - mean**2 - tf.exp(log_var), 1)
cost = tf.reduce_mean(tf.reduce_sum(pixel_loss, [1, 2, 3]) + 0.1 * kl)
optimizer = tf.train.AdamOptimizer(learning_rate=0.01).minimize(cost)

sess = tf.Session()
sess.run(tf.global_variables_initializer())
for i in range(150):
    _, value = sess.run((optimizer, cost), feed_dict={X: digits[i % 14 :: 14][:128]})
    if not i % 30:
        print(i, value)
print("Mean of the picture for z = 0:", sess.run(decoded, {z: np.zeros((1, 6))}).mean())
error = sess.run(tf.losses.mean_squared_error(X, decoded), {X: digits})
print("Share of the variance that is lost:", error / digits.var(axis=0).mean())
