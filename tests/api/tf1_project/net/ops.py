import tensorflow as tf
from tensorflow.contrib import layers
from tensorflow.python.ops import math_ops


def whiten(images):
    mean, variance = tf.nn.moments(images, [1, 2, 3], keep_dims=True)
    return (images - mean) / math_ops.sqrt(variance)


def linear(x, size, scope):
    with tf.variable_scope(scope):
        shape = [x.get_shape()[1].value, size]
        weights = tf.get_variable("w", shape, initializer=layers.xavier_initializer())
        return tf.matmul(x, weights) + tf.get_variable("b", initializer=tf.zeros([size]))
