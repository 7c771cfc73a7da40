"""A generator learns to imitate a normal distribution around 3."""

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
np.random.seed(1)


def linear(x, size, scope, seed):
    with tf.variable_scope(scope):
        normal = tf.random_normal_initializer(stddev=0.5, seed=seed)
        w = tf.get_variable("w", [x.get_shape()[1], size], initializer=normal)
        b = tf.get_variable("b", [size], initializer=tf.zeros_initializer)
        return tf.matmul(x, w) + b


def generator(z):
    return linear(tf.nn.softplus(linear(z, 8, "g0", 1)), 1, "g1", 2)


def discriminator(x):
    h = linear(x, 16, "d0", 3)
    return linear(tf.maximum(0.2 * tf.tanh(h), tf.tanh(h)), 1, "d1", 4)


def cross_entropy(logits, labels):
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(logits=logits, labels=labels))


Z = tf.placeholder(tf.float32, shape=(None, 2))
X = tf.placeholder(tf.float32, shape=(None, 1))
with tf.variable_scope("G"):
    fake = generator(Z)
with tf.variable_scope("D") as scope:
    D_real = discriminator(X)
    scope.reuse_variables()
    D_fake = discriminator(fake)
    slope = tf.gradients(D_real, [X])[0]

D_loss = cross_entropy(D_real, tf.ones_like(D_real)) + cross_entropy(D_fake, tf.zeros_like(D_fake))
D_loss += tf.reduce_mean(slope**2)
G_loss = cross_entropy(D_fake, tf.ones_like(D_fake))

d_vars = [v for v in tf.trainable_variables() if v.name.startswith("D/")]
g_vars = tf.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES, scope="G")
D_solver = tf.train.AdamOptimizer(0.02, beta1=0.5).minimize(D_loss, var_list=d_vars)
G_solver = tf.train.AdamOptimizer(0.005, beta1=0.5).minimize(G_loss, var_list=g_vars)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for it in range(250):
        real, noise = np.random.normal(3, 0.5, (64, 1)), np.random.uniform(-1, 1, (64, 2))
        _, d = sess.run([D_solver, D_loss], {X: real, Z: noise})
        _, g = sess.run([G_solver, G_loss], {Z: noise})
        if it % 50 == 0:
            print(f"Iter: {it} D loss: {d:.4} G loss: {g:.4}")
    samples = sess.run(fake, {Z: np.random.uniform(-1, 1, (500, 2))})
    print("Error of the mean:", abs(samples.mean() - 3))
