"""A small convolutional network for digits, with batch normalisation and dropout."""

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn.datasets import load_digits

tf.disable_v2_behavior()
tf.logging.set_verbosity(tf.logging.ERROR)

digits = load_digits()
images, labels = (digits.data / 16).astype(np.float32), digits.target


def conv_net(x, is_training, reuse):
    initializer = tf.variance_scaling_initializer(2.0, seed=1)
    with tf.variable_scope("ConvNet", reuse=reuse, initializer=initializer):
        x = tf.reshape(x, shape=[-1, 8, 8, 1])
        net = tf.layers.conv2d(x, 8, 3, padding="same", use_bias=False)
        net = tf.nn.relu(tf.layers.batch_normalization(net, momentum=0.8, training=is_training))
        net = tf.layers.max_pooling2d(net, 2, 2)
        kernel = tf.get_variable("kernel", [3, 3, net.get_shape()[-1], 16])
        bias = tf.get_variable("bias", [16], initializer=tf.constant_initializer(0.1))
        net = tf.nn.conv2d(net, kernel, strides=[1, 1, 1, 1], padding="SAME")
        net = tf.nn.lrn(tf.nn.elu(tf.nn.bias_add(net, bias)), 2, bias=1.0, alpha=1e-3, beta=0.75)
        net = tf.nn.avg_pool(net, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME")
        net = tf.reshape(net, [-1, np.prod(net.get_shape().as_list()[1:])])
        net = tf.layers.dropout(net, rate=0.1, seed=5, training=is_training)
        return tf.layers.dense(
            inputs=net, units=10, kernel_regularizer=lambda w: 1e-4 * tf.nn.l2_loss(w)
        )


X = tf.placeholder(tf.float32, [None, 64])
Y = tf.placeholder(tf.int32, [None])
with tf.device("/cpu:0"):
    logits_train, logits_test = conv_net(X, True, False), conv_net(X, False, True)
tf.losses.sparse_softmax_cross_entropy(labels=Y, logits=logits_train)
loss = tf.losses.get_total_loss()
with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
    train_op = tf.train.AdamOptimizer(0.02).minimize(loss, tf.train.get_or_create_global_step())
accuracy = tf.reduce_mean(tf.cast(tf.nn.in_top_k(logits_test, Y, 1), tf.float32))

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    print("Parameters:", sum(v.get_shape().num_elements() for v in tf.trainable_variables()))
    for step in range(60):
        rows = slice(step % 24 * 64, step % 24 * 64 + 64)
        _, value = sess.run([train_op, loss], {X: images[rows], Y: labels[rows]})
        if step % 15 == 0:
            print(f"Step {step}, loss {value:.4f}")
    print("Test error:", 1 - sess.run(accuracy, {X: images[1536:], Y: labels[1536:]}))
