"""A bidirectional GRU tells rising sequences of any length from random ones."""

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
rng = np.random.RandomState(0)


def next_batch(size):
    lengths, labels = rng.randint(3, 8, size), rng.randint(2, size=size)
    data = rng.rand(size, 7, 1)
    for row, length, label in zip(data, lengths, labels):
        row[length:] = 0
        if label:
            row[:length] = np.sort(row[:length], axis=0)
    return data, labels


class Model:
    def __init__(self):
        self.data = tf.placeholder(tf.float32, [None, 7, 1])
        self.target = tf.placeholder(tf.float32, [None])
        used = tf.sign(tf.reduce_max(tf.abs(self.data), reduction_indices=2))
        length = tf.cast(tf.reduce_sum(used, 1), tf.int32)
        fw, bw = tf.nn.rnn_cell.GRUCell(8), tf.nn.rnn_cell.GRUCell(num_units=8)
        outputs, states = tf.nn.bidirectional_dynamic_rnn(
            fw, bw, 4 * self.data - 2, sequence_length=length, dtype=tf.float32
        )
        index = tf.range(0, tf.shape(self.data)[0]) * int(self.data.get_shape()[1]) + (length - 1)
        last = tf.gather(tf.reshape(outputs[0], [-1, 8]), index)
        logit = tf.layers.dense(tf.concat([last, states[1]], axis=-1), 1)[:, 0]
        self.loss = tf.losses.sigmoid_cross_entropy(self.target, logit)
        optimizer = tf.train.RMSPropOptimizer(0.03)
        clipped = [(tf.clip_by_norm(g, 1.0), v) for g, v in optimizer.compute_gradients(self.loss)]
        self.optimize = optimizer.apply_gradients(clipped)
        self.auc, self.update_auc = tf.metrics.auc(self.target, tf.sigmoid(logit))


graph = tf.Graph()
with graph.as_default():
    with tf.variable_scope("model", initializer=tf.glorot_uniform_initializer(seed=2)):
        model = Model()
    init = tf.group(tf.global_variables_initializer(), tf.local_variables_initializer())
graph.finalize()

with tf.Session(graph=graph) as sess:
    sess.run(init)
    for step in range(90):
        feed = dict(zip([model.data, model.target], next_batch(48)))
        loss, _ = sess.run([model.loss, model.optimize], feed)
        if step % 20 == 0:
            print(f"Step {step} loss {loss:.3f}")
    sess.run(model.update_auc, dict(zip([model.data, model.target], next_batch(300))))
    print("Area above the ROC curve:", 1 - sess.run(model.auc))
