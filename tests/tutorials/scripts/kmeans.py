"""Lloyd's algorithm, with the centres in a variable."""

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn.datasets import make_blobs

tf.disable_v2_behavior()

K = 3
data, truth = make_blobs(300, centers=[[0, 0], [5, 5], [-4, 6]], random_state=1)

points = tf.constant(data)
centroids = tf.Variable(tf.slice(tf.random_shuffle(points, seed=2), [0, 0], [K, -1]))
assignments = tf.Variable(tf.zeros([len(data)], dtype=tf.int64))

differences = tf.subtract(tf.expand_dims(points, 0), tf.expand_dims(centroids, 1))
distances = tf.reduce_sum(tf.square(differences), 2)
nearest = tf.argmin(distances, 0)
changed = tf.reduce_any(tf.not_equal(nearest, assignments))

totals = tf.unsorted_segment_sum(points, nearest, K)
means = totals / tf.unsorted_segment_sum(tf.ones_like(points), nearest, K)
parts = tf.dynamic_partition(points, tf.to_int32(nearest), K)
spreads = tf.stack([tf.reduce_mean(tf.norm(p - centroids[k], axis=1)) for k, p in enumerate(parts)])
first = tf.gather(points, tf.reshape(tf.where(tf.equal(assignments, 0)), [1, -1]))

with tf.control_dependencies([changed, means]):
    update = tf.group(centroids.assign(means), assignments.assign(nearest))

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(30):
        if not sess.run([changed, update])[0]:
            break
    print("Centres:", sess.run(centroids), "spreads:", sess.run(spreads))
    print("Mean of the first cluster:", sess.run(tf.reduce_mean(first, reduction_indices=[1])))
    table = sess.run(tf.confusion_matrix(truth, assignments))
    print("Share in the wrong cluster:", 1 - np.max(table, 1).sum() / len(data))
