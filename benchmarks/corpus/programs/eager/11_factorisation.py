"""Two tables with sparse gradients, on the whole data at each step."""

import keras
import tensorflow as tf
from corpus.tasks import r_squared, ratings

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = ratings(SEED)

users = tf.Variable(tf.random.normal([40, 4], stddev=0.1))
films = tf.Variable(tf.random.normal([30, 4], stddev=0.1))
variables = [users, films]
optimizer = keras.optimizers.Adam(0.04)


def predict(pairs):
    return 3 + tf.reduce_sum(tf.gather(users, pairs[:, 0]) * tf.gather(films, pairs[:, 1]), 1)


for _ in range(60):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(predict(x) - y))
        loss += 1e-4 * (tf.nn.l2_loss(users) + tf.nn.l2_loss(films))
    optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))

score, trivial = r_squared(predict(x_val), y_val)
