"""Cross-entropy written by hand, with validation along the way."""

from corpus.tasks import accuracy, standardize, wines

from nbtfdbg import tf

SEED = 0
tf.set_random_seed(SEED)
x, y, x_val, y_val = wines(SEED)
x, x_val = standardize(x, x_val)

features = tf.placeholder(tf.float32, [None, 13])
labels = tf.placeholder(tf.int32, [None])
hidden = tf.layers.dense(features, 12, activation=tf.nn.tanh)
probabilities = tf.layers.dense(hidden, 3, activation=tf.nn.softmax)
loss = -tf.reduce_mean(tf.reduce_sum(tf.one_hot(labels, 3) * tf.log(probabilities + 1e-8), 1))
train = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
history = []

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for step in range(150):
        sess.run(train, {features: x, labels: y})
        if step % 25 == 0:
            history.append(sess.run(loss, {features: x_val, labels: y_val}))
    score, trivial = accuracy(sess.run(probabilities, {features: x_val}), y_val)
