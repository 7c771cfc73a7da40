"""A project in the style of 2017. With --blank_step, one batch has an image that is all zeros."""

import data
import tensorflow as tf
from net import Classifier
from tensorflow.python.client import device_lib

flags = tf.app.flags
flags.DEFINE_integer("steps", 30, "How many batches to train on.")
flags.DEFINE_integer("blank_step", -1, "The step that gets a blank image.")
FLAGS = flags.FLAGS


def main(_):
    assert tf.__version__.startswith("1."), "This needs TensorFlow 1."
    print("devices:", *(device.device_type for device in device_lib.list_local_devices()))
    tf.set_random_seed(1)
    model = Classifier(data.SIZE, classes=2)
    with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as sess:
        sess.run(tf.global_variables_initializer())
        for step in range(FLAGS.steps):
            model.step(sess, *data.batch(step, has_blank=step == FLAGS.blank_step))
        print("accuracy:", model.score(sess, *data.batch(1000)))


if __name__ == "__main__":
    tf.app.run()
