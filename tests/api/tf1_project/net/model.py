import tensorflow as tf

from . import ops


class Classifier:
    def __init__(self, size, classes):
        self.images = tf.placeholder(tf.float32, [None, size, size, 1], "images")
        self.labels = tf.placeholder(tf.int64, [None], "labels")
        maps = tf.contrib.layers.conv2d(ops.whiten(self.images), 4, 3)
        logits = ops.linear(tf.contrib.layers.flatten(maps), classes, "output")
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=self.labels, logits=logits)
        self.loss = tf.reduce_mean(losses)
        self.accuracy = tf.reduce_mean(tf.to_float(tf.equal(tf.argmax(logits, 1), self.labels)))
        step = tf.contrib.framework.get_or_create_global_step()
        self.update = tf.train.AdamOptimizer(0.01).minimize(self.loss, step)

    def step(self, sess, images, labels):
        return sess.run([self.loss, self.update], {self.images: images, self.labels: labels})[0]

    def score(self, sess, images, labels):
        return sess.run(self.accuracy, {self.images: images, self.labels: labels})
