"""Matches misspelt words by edit distance, and sorts reviews by a hashed bag of words."""

import itertools

import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
sess = tf.Session()


def create_sparse_vec(word_list):
    indices = [[i, 0, j] for i, word in enumerate(word_list) for j in range(len(word))]
    shape = [len(word_list), 1, max(map(len, word_list))]
    return tf.SparseTensorValue(indices, list("".join(word_list)), shape)


hypothesis = tf.sparse_placeholder(dtype=tf.string)
truth = tf.sparse_placeholder(dtype=tf.string)
distance = tf.edit_distance(hypothesis, truth, normalize=True)
streets = ["abbey", "baker", "canal", "donner"]
for typo in ["bakr", "cannal"]:
    feed = {hypothesis: create_sparse_vec([typo] * 4), truth: create_sparse_vec(streets)}
    values, best = sess.run([distance, tf.argmin(distance, 0)], feed)
    print(typo, "->", streets[best[0]], values.ravel())

subjects, verbs = ["the film", "this old book", "it"], ["was", "seems very"]
opinions = {"good": 1, "great fun": 1, "lovely": 1, "bad": 0, "a bore": 0, "awful": 0}
reviews = list(itertools.product(subjects, verbs, opinions))
texts, targets = [" ".join(r) for r in reviews], [opinions[r[2]] for r in reviews]

sentences = tf.placeholder(tf.string, [None])
y = tf.placeholder(tf.float32, [None])
words = tf.string_split(sentences, " ")
ids = tf.string_to_hash_bucket_fast(words.values, 97)
weights = tf.Variable(tf.zeros([97]))
logits = tf.segment_sum(tf.gather(weights, ids), words.indices[:, 0])
loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(logits=logits, labels=y))
train = tf.train.FtrlOptimizer(1.0, l1_regularization_strength=0.001).minimize(loss)
verdict = tf.where(logits > 0, sentences + ": yes", tf.string_join([sentences, "no"], ": "))

sess.run(tf.global_variables_initializer())
for _ in range(40):
    sess.run(train, {sentences: texts, y: targets})
print(sess.run(tf.sparse_tensor_to_dense(words, default_value=""), {sentences: ["a b", "c"]}))
print(sess.run(verdict, {sentences: ["what great fun", "a bad film"]}))
print("Loss:", sess.run(loss, {sentences: texts, y: targets}))
