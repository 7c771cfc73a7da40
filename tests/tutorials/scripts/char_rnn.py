"""A two-layer LSTM learns a sentence, then writes it a character at a time."""

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()

text = "hello tensor world "
chars = sorted(set(text))
data = np.array([chars.index(c) for c in text * 2])
x_batch = np.array([data[i : i + 8] for i in range(len(text))])
y_batch = np.array([data[i + 1 : i + 9] for i in range(len(text))])

x = tf.placeholder(tf.int32, [None, None])
y = tf.placeholder(tf.int32, [None, None])
keep_prob = tf.placeholder_with_default(1.0, shape=())
tf.get_variable_scope().set_initializer(tf.random_uniform_initializer(-0.3, 0.3, seed=4))


def lstm_cell():
    cell = tf.nn.rnn_cell.BasicLSTMCell(24, forget_bias=1.0, state_is_tuple=True)
    return tf.nn.rnn_cell.DropoutWrapper(cell, output_keep_prob=keep_prob)


cell = tf.nn.rnn_cell.MultiRNNCell([lstm_cell() for _ in range(2)])
initial_state = cell.zero_state(tf.shape(x)[0], tf.float32)
inputs = tf.nn.embedding_lookup(tf.get_variable("embedding", [len(chars), 12]), x)
outputs, final_state = tf.nn.dynamic_rnn(cell, inputs, initial_state=initial_state)
softmax_w = tf.get_variable("softmax_w", [cell.output_size, len(chars)])
softmax_b = tf.get_variable("softmax_b", [len(chars)])
logits = tf.nn.xw_plus_b(tf.reshape(tf.concat(outputs, 1), [-1, 24]), softmax_w, softmax_b)
targets = tf.reshape(tf.one_hot(y, len(chars)), [-1, len(chars)])
loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits_v2(logits=logits, labels=targets))

tvars = tf.trainable_variables()
grads, norm = tf.clip_by_global_norm(tf.gradients(loss, tvars), 5)
lr = tf.Variable(0.0, trainable=False)
train_op = tf.train.AdamOptimizer(lr).apply_gradients(zip(grads, tvars))

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    sess.run(tf.assign(lr, 0.03))
    for step in range(50):
        _, value, size = sess.run([train_op, loss, norm], {x: x_batch, y: y_batch})
        if step % 10 == 0:
            print("step", step, "loss", value, "gradient norm", size)

    state, written = sess.run(cell.zero_state(1, tf.float32)), "hel"
    for i in range(17):
        feed = {x: [[chars.index(written[i])]], initial_state: state}
        scores, state = sess.run([logits, final_state], feed)
        if i + 1 == len(written):
            written += chars[scores.argmax()]
    print(written)
    print("Share of wrong characters:", np.mean([a != b for a, b in zip(written, text)]))
