"""Softmax regression on digits, with a decaying rate, a checkpoint and summaries."""

import tempfile

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn.datasets import load_digits

tf.disable_eager_execution()

images, labels = load_digits(return_X_y=True)
images, labels = images / 16.0, np.eye(10)[labels]

with tf.name_scope("input"):
    x = tf.placeholder("float", [None, 64], name="x")
    y_ = tf.placeholder("float", [None, 10], name="y")
W = tf.Variable(tf.zeros([64, 10]))
b = tf.Variable(tf.zeros([10]))
y = tf.nn.softmax(tf.matmul(x, W) + b)
cost = tf.reduce_mean(-tf.reduce_sum(y_ * tf.log(y + 1e-10), reduction_indices=1))
accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(y, 1), tf.arg_max(y_, 1)), "float"))
tf.summary.scalar("cost", cost)
tf.summary.histogram("weights", W)
merged = tf.summary.merge_all()

global_step = tf.Variable(0, trainable=False)
rate = tf.train.exponential_decay(1.0, global_step, 50, 0.8, staircase=True)
optimizer = tf.train.GradientDescentOptimizer(rate).minimize(cost, global_step=global_step)
saver = tf.train.Saver()

with tempfile.TemporaryDirectory() as logs:
    with tf.Session() as sess:
        tf.global_variables_initializer().run()
        writer = tf.summary.FileWriter(logs, graph=tf.get_default_graph())
        for epoch in range(8):
            for start in range(0, 1500, 100):
                batch = {x: images[start : start + 100], y_: labels[start : start + 100]}
                _, c, summary = sess.run([optimizer, cost, merged], feed_dict=batch)
            writer.add_summary(summary, epoch)
            print("Epoch", epoch + 1, "cost", c, "rate", rate.eval())
        writer.close()
        saver.save(sess, logs + "/model.ckpt", global_step=global_step)

    with tf.Session() as sess:
        saver.restore(sess, tf.train.latest_checkpoint(logs))
        print("Test error:", 1 - accuracy.eval({x: images[1500:], y_: labels[1500:]}))
