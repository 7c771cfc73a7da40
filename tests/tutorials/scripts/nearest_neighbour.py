"""Classifies wines by a vote of the nearest five, weighted by distance."""

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

tf.disable_v2_behavior()

Xtr, Xte, Ytr, Yte = train_test_split(*load_wine(return_X_y=True), random_state=0)

xtr = tf.placeholder(tf.float32, [None, 13])
ytr = tf.placeholder(tf.uint8, [None])
xte = tf.placeholder(tf.float32, [None, 13])

mean, variance = tf.nn.moments(xtr, axes=[0])
scale = tf.diag(tf.rsqrt(variance))
train, test = tf.matmul(xtr - mean, scale), tf.matmul(xte - mean, scale)
distance = tf.reduce_sum(tf.abs(tf.add(train, tf.negative(test[:, tf.newaxis]))), axis=2)
values, indices = tf.nn.top_k(tf.negative(distance), k=5)
votes = tf.gather(tf.one_hot(ytr, depth=3), indices)
weights = tf.expand_dims(tf.truediv(1.0, 1e-3 - values), 1)
prediction = tf.argmax(tf.squeeze(tf.matmul(weights, votes), squeeze_dims=[1]), dimension=1)

labels = tf.placeholder(tf.int64, [None])
accuracy, update = tf.metrics.accuracy(labels, prediction)

with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as sess:
    sess.run(tf.local_variables_initializer())
    for rows in np.array_split(np.arange(len(Xte)), 3):
        feed = {xtr: Xtr, ytr: Ytr, xte: Xte[rows], labels: Yte[rows]}
        print("Predictions:", *sess.run([prediction, update], feed))
    print("Test error:", 1 - sess.run(accuracy))
