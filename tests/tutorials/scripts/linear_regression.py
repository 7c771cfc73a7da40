"""Fits petal width to sepal length: by gradient descent with an elastic net, then exactly."""

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn import datasets

tf.disable_v2_behavior()
np.random.seed(0)

iris = datasets.load_iris()
x_vals = np.array([x[3] for x in iris.data])
y_vals = np.array([y[0] for y in iris.data])

x_data = tf.placeholder(shape=[None, 1], dtype=tf.float32)
y_target = tf.placeholder(shape=[None, 1], dtype=tf.float32)
A = tf.Variable(tf.random_normal(shape=[1, 1], seed=1), name="slope")
b = tf.Variable(np.random.randn(), name="intercept")

model_output = tf.add(tf.matmul(x_data, A), b)
penalty = tf.multiply(0.001, tf.reduce_mean(tf.abs(A)) + tf.reduce_mean(tf.square(A)))
loss = tf.expand_dims(tf.reduce_mean(tf.pow(y_target - model_output, 2)) + penalty, 0)
train_step = tf.train.GradientDescentOptimizer(0.1).minimize(loss)

sess = tf.Session()
sess.run(tf.initialize_all_variables())
for i in range(200):
    rand_index = np.random.choice(len(x_vals), size=25)
    feed = {x_data: np.transpose([x_vals[rand_index]]), y_target: y_vals[rand_index, None]}
    sess.run(train_step, feed_dict=feed)
    if i % 50 == 0:
        print("Step", i, "A =", sess.run(A), "b =", b.eval(session=sess), sess.run(loss, feed))

X = tf.constant(np.column_stack((x_vals, np.ones((150, 1)))))
y = tf.constant(np.transpose([y_vals]))
exact = tf.matmul(tf.matmul(tf.matrix_inverse(tf.matmul(tf.transpose(X), X)), tf.transpose(X)), y)
[[slope], [intercept]] = sess.run(exact)
print("Exact line:", slope, intercept)
print("Error of the slope:", abs(slope - sess.run(A)[0][0]))
