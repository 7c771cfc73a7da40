"""Functions of tables, strings, ragged and sparse tensors, iterators and queues."""

import numpy as np
import tensorflow as tf
from differential.library import keras, layers
from differential.program import program
from differential.programs.common import (
    BATCH,
    INEXACT,
    batches,
    compiled,
    fit,
    floats,
    integers,
    regression,
    throughout,
    train,
    untuned,
    words,
)

lookup = tf.lookup


def learn(trial, loss, *arguments):
    """Descends on `loss`, which takes a table of 6 by 2 weights and the arguments."""

    @tf.function
    def step(*arguments):
        with tf.GradientTape() as tape:
            value = tf.reduce_mean(loss(weights, *arguments) ** 2)
        weights.assign_sub(0.1 * tf.convert_to_tensor(tape.gradient(value, weights)))
        return value

    weights = trial.keep(tf.Variable(floats(2)[:6]))
    throughout(trial, lambda: step(*arguments))


def learn_through(trial, table):
    learn(trial, lambda weights, keys: tf.gather(weights, table.lookup(keys)), tf.constant(words()))


def pairs():
    return lookup.KeyValueTensorInitializer(["ant", "bee"], tf.constant([0, 1], tf.int64))


@program
def static_table(trial):
    learn_through(trial, lookup.StaticHashTable(pairs(), 2))


@program
def table_with_buckets(trial):
    learn_through(trial, lookup.StaticVocabularyTable(pairs(), 3))


@program
def table_from_a_file(trial):
    (path := trial.folder / "words.txt").write_text("ant\nbee\ncat\n")
    columns = (
        tf.string,
        lookup.TextFileIndex.WHOLE_LINE,
        tf.int64,
        lookup.TextFileIndex.LINE_NUMBER,
    )
    learn_through(trial, lookup.StaticHashTable(lookup.TextFileInitializer(str(path), *columns), 3))


def count_in(trial, table):
    """A replay that wrote to the program's table would count twice."""

    @tf.function
    def count(keys):
        table.insert(keys, table.lookup(keys) + 1)
        table.remove(keys[:1])
        return table.lookup(keys)

    keys = tf.constant(["ant", "bee", "cat"])
    throughout(trial, lambda: count(keys))
    trial.keep(table.size())


@program
def mutable_table(trial):
    count_in(trial, lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0))


@program
def dense_mutable_table(trial):
    count_in(trial, lookup.experimental.DenseHashTable(tf.string, tf.float32, 0.0, "", "-"))


@program
def table_changed_between_calls(trial):
    table, key = lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0), tf.constant("a")
    read = tf.function(lambda: table.lookup(key) * 2)

    def step():
        table.insert(key, np.float32(np.random.rand()))
        return read()

    throughout(trial, step)


@program
def strings(trial):
    @tf.function
    def parse(lines):
        name, number = tf.io.decode_csv(lines, ["", ""])
        seen.assign(tf.strings.reduce_join([seen, tf.strings.upper(name[0], "utf-8")]))
        return tf.strings.to_number(number), tf.strings.bytes_split(name), seen.read_value()

    seen, lines = trial.keep(tf.Variable("")), tf.constant([b"d\xc3\xb6g,1.5", b"\xff\x00,-2"])
    throughout(trial, lambda: parse(lines))


@program
def serialized_examples(trial):
    def loss(weights, records):
        features = {"ids": tf.io.VarLenFeature(tf.int64)}
        ids = tf.io.parse_example(records, features)["ids"]
        return tf.nn.safe_embedding_lookup_sparse(weights, ids)

    examples = [tf.train.Example() for _ in range(3)]
    for count, example in enumerate(examples):
        example.features.feature["ids"].int64_list.value.extend(range(count))
    learn(trial, loss, tf.constant([each.SerializeToString() for each in examples]))


@program
def ragged(trial):
    rows = tf.ragged.constant([[0, 1, 2], [], [5]])
    learn(trial, lambda weights, ids: tf.reduce_sum(tf.gather(weights, ids), axis=1), rows)


@program
def sparse(trial):
    matrix = tf.sparse.from_dense(np.maximum(floats(6), 0))
    learn(trial, lambda weights, x: tf.sparse.sparse_dense_matmul(x, weights), matrix)


@program
def composite_results(trial):
    @tf.function
    def convert(rows):
        slices = tf.IndexedSlices(rows.flat_values, tf.constant([0, 2, 4]), tf.constant([5]))
        return rows * 2, rows.to_sparse(), slices

    rows = tf.ragged.constant([[1.0, 2.0], [], [3.0]])
    throughout(trial, lambda: convert(rows))


@program(caveat="optional")
def optional_argument(trial):
    @tf.function
    def double(maybe):
        return tf.experimental.Optional.from_value(maybe.get_value() * 2)

    maybe = tf.experimental.Optional.from_value(floats(2))
    throughout(trial, lambda: double(maybe).get_value())


def numbers():
    return untuned(tf.data.Dataset.from_tensor_slices(floats(2)))


@program
def iterator_in_a_function(trial):
    learn(trial, lambda weights, iterator: weights * next(iterator), iter(numbers().shuffle(9)))


@program(caveat=INEXACT)
def iterator_in_a_loop(trial):
    @tf.function
    def add_two():
        for _ in tf.range(2):
            total.assign_add(next(iterator))
        return total * 1

    total, iterator = trial.keep(tf.Variable([0.0, 0.0])), iter(numbers())
    throughout(trial, add_two)
    trial.keep(next(iterator))


@program(caveat=INEXACT)
def dataset_in_a_function(trial):
    @tf.function
    def add_all(dataset):
        for row in dataset:
            total.assign(total / 2 + row)
        return total * 1

    total, shuffled = trial.keep(tf.Variable([0.0, 0.0])), numbers().shuffle(9)
    throughout(trial, lambda: add_all(shuffled))


@program
def end_of_the_data(trial):
    total, iterator = trial.keep(tf.Variable([0.0, 0.0])), iter(numbers().take(2))
    step = tf.function(lambda: total.assign_add(next(iterator)))
    with trial.record(), trial.catching(tf.errors.OutOfRangeError):
        while True:
            step()


@program
def queue(trial):
    @tf.function
    def rotate():
        waiting.enqueue((value := waiting.dequeue()) + 0.5)
        return value

    waiting = tf.queue.FIFOQueue(9, tf.float32, shapes=[()])
    waiting.enqueue_many([[1.0, 2.0, 3.0]])
    throughout(trial, rotate)
    trial.keep(waiting.dequeue_many(3))


@program
def pipeline_made_while_recording(trial):
    model, augment = trial.keep(compiled()), tf.function(lambda x: x + tf.random.normal([3]) / 9)
    with trial.record():
        examples = tf.data.Dataset.from_tensor_slices(regression()).cache().shuffle(9)
        data = untuned(examples.map(lambda x, y: (augment(x), y)).batch(BATCH).prefetch(1))
        fit(trial, model, data, epochs=2)
    fit(trial, model, data)


@program
def function_called_by_a_generator(trial):
    def generate():
        for x, y in zip(*examples):
            yield squash(x[None]), y[None]

    examples, squash = regression(), tf.function(tf.tanh)
    signature = (tf.TensorSpec([1, 3]), tf.TensorSpec([1, 1]))
    data = untuned(tf.data.Dataset.from_generator(generate, output_signature=signature))
    train(trial, compiled(), data)


@program
def text_model(trial):
    texts = words(1) + " " + words(1) + " " + words(1)
    texts[::3] = "bee"
    vectorize = layers.TextVectorization(vocabulary=["ant", "bee"], output_sequence_length=3)
    stack = [layers.Embedding(4, 2, mask_zero=True), layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input([1], dtype="string"), vectorize, *stack, layers.Dense(1)])
    train(trial, compiled(model, "adam"), batches(texts, floats(1)))


@program
def feature_space(trial):
    features = {"age": "float_normalized", "town": "string_categorical", "id": "integer_hashed"}
    space = keras.utils.FeatureSpace(features, crosses=[("town", "id")])
    columns = {"age": floats(), "town": words(), "id": integers(5)}
    space.adapt(batches(columns).map(lambda x: x), verbose=0)
    model = keras.Model(space.get_inputs(), layers.Dense(1)(space.get_encoded_features()))
    train(trial, compiled(model), batches(columns, floats(1)))
