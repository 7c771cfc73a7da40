"""Skip-gram embeddings by noise-contrastive estimation, on sentences from three topics."""

import math
import random

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
random.seed(0)

topics = ["cat dog horse cow sheep", "red green blue pink grey", "one two three four five"]
words = " ".join(topics).split()
dictionary = {word: i for i, word in enumerate(words)}
vocabulary_size, embedding_size, batch_size = len(words), 8, 64


def generate_batch():
    pairs = [random.sample(random.choice(topics).split(), 2) for _ in range(batch_size)]
    return [dictionary[a] for a, _ in pairs], [[dictionary[b]] for _, b in pairs]


train_inputs = tf.placeholder(tf.int32, shape=[batch_size])
train_labels = tf.placeholder(tf.int64, shape=[batch_size, 1])
embeddings = tf.Variable(tf.random_uniform([vocabulary_size, embedding_size], -1.0, 1.0, seed=1))
embed = tf.nn.embedding_lookup(embeddings, train_inputs)
nce_weights = tf.Variable(
    tf.truncated_normal(
        [vocabulary_size, embedding_size], stddev=1.0 / math.sqrt(embedding_size), seed=2
    )
)
nce_biases = tf.Variable(tf.zeros([vocabulary_size]))
noise = tf.nn.log_uniform_candidate_sampler(train_labels, 1, 5, True, vocabulary_size, seed=3)
loss = tf.reduce_mean(
    tf.nn.nce_loss(
        weights=nce_weights,
        biases=nce_biases,
        labels=train_labels,
        inputs=embed,
        num_sampled=5,
        num_classes=vocabulary_size,
        sampled_values=noise,
    )
)
optimizer = tf.train.AdagradOptimizer(0.5).minimize(loss)

norm = tf.sqrt(tf.reduce_sum(tf.square(embeddings), 1, keep_dims=True))
normalized = embeddings / norm
valid = tf.nn.embedding_lookup(normalized, tf.constant(np.arange(15), dtype=tf.int32))
similarity = tf.matmul(valid, normalized, transpose_b=True)

with tf.Session() as session:
    tf.global_variables_initializer().run()
    average_loss = 0
    for step in range(1, 301):
        inputs, labels = generate_batch()
        average_loss += session.run(
            [optimizer, loss], {train_inputs: inputs, train_labels: labels}
        )[1]
        if step % 100 == 0:
            print("Average loss at step", step, ":", average_loss / 100)
            average_loss = 0
    nearest = (-similarity.eval()).argsort()[:, 1]
    print("Share of neighbours from another topic:", np.mean(nearest // 5 != np.arange(15) // 5))
