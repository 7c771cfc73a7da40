"""A variational autoencoder, beside a variable that nothing uses."""

import numpy as np
from corpus.tasks import digits, r_squared

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, _, x_val, _ = digits(SEED)
x, x_val = x / 255, x_val / 255

images = tf.placeholder(tf.float32, [None, 64])
spare_prior = tf.get_variable("spare_prior", [5])
hidden = tf.layers.dense(images, 48, activation=tf.nn.softplus)
mean, log_variance = tf.split(tf.layers.dense(hidden, 10), 2, axis=1)
code = mean + tf.exp(log_variance / 2) * tf.random_normal(tf.shape(mean))
hidden = tf.layers.dense(code, 48, activation=tf.nn.softplus)
logits = tf.layers.dense(hidden, 64)
error = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(labels=images, logits=logits), 1)
divergence = 0.5 * tf.reduce_sum(tf.square(mean) + tf.exp(log_variance) - log_variance - 1, 1)
loss = tf.reduce_mean(error + 0.2 * divergence)
train = tf.train.AdamOptimizer(0.005).minimize(loss)
reconstruction = tf.sigmoid(logits)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(400):
        rows = np.random.choice(len(x), 48)
        sess.run([train, loss], {images: x[rows]})
    score, trivial = r_squared(sess.run(reconstruction, {images: x_val}), x_val)
