"""Random sequences that begin before the recording, and must go on through it and after it."""

import functools

import tensorflow as tf
from differential.library import keras
from differential.program import add, program
from differential.programs.common import INEXACT, floats, jitter_in_a_loop, throughout

IMAGE = (6, 6, 3)


def picture():
    return tf.reshape(tf.range(108.0), IMAGE) / 108


def candidates(sampler, **keywords):
    classes = tf.constant([[1], [7]], tf.int64)
    return lambda seed: sampler(classes, 1, 4, True, 20, seed=seed, **keywords).sampled_candidates


def pooled(pool):
    return lambda seed: pool(picture()[None], [1, 1.4, 1.4, 1], seed=seed or 1)[0]


# From an op's seed, a draw. Each has a kernel that holds its own place in the sequence.
DRAWS = {
    "uniform": lambda seed: tf.random.uniform([3], seed=seed),
    "uniform_integers": lambda seed: tf.random.uniform([3], 0, 999, tf.int32, seed=seed),
    "normal": lambda seed: tf.random.normal([3], seed=seed),
    "truncated_normal": lambda seed: tf.random.truncated_normal([3], seed=seed),
    "parameterized_truncated_normal": lambda seed: tf.raw_ops.ParameterizedTruncatedNormal(
        shape=[3], means=0.0, stdevs=1.0, minvals=-1.0, maxvals=2.0, seed=1, seed2=seed or 1
    ),
    "gamma": lambda seed: tf.random.gamma([3], 2.0, seed=seed),
    "poisson": lambda seed: tf.random.poisson([6], 50.0, seed=seed),
    "categorical": lambda seed: tf.random.categorical(tf.zeros([1, 50]), 4, seed=seed),
    "shuffle": lambda seed: tf.random.shuffle(tf.range(9), seed=seed),
    "dropout": lambda seed: tf.nn.dropout(tf.ones([40]), 0.5, seed=seed),
    "crop": lambda seed: tf.image.random_crop(picture(), [2, 2, 1], seed=seed),
    "distorted_box": lambda seed: tf.image.sample_distorted_bounding_box(
        [99, 99, 3], tf.zeros([1, 0, 4]), seed=seed or 1, use_image_if_no_bounding_boxes=True
    )[0],
    "fractional_max_pool": pooled(tf.nn.fractional_max_pool),
    "fractional_avg_pool": pooled(tf.nn.fractional_avg_pool),
    "uniform_candidates": lambda seed: candidates(tf.random.uniform_candidate_sampler)(seed),
    "log_uniform_candidates": lambda seed: candidates(tf.random.log_uniform_candidate_sampler)(
        seed
    ),
    "learned_candidates": lambda seed: candidates(tf.random.learned_unigram_candidate_sampler)(
        seed
    ),
    "fixed_candidates": lambda seed: candidates(
        tf.random.fixed_unigram_candidate_sampler, unigrams=list(range(1, 21))
    )(seed),
}


def accumulate(trial, draw, **options):
    @tf.function(**options)
    def step():
        drawn = tf.cast(draw(), tf.float32)
        return drawn, total.assign_add(tf.reduce_mean(drawn))

    total = trial.keep(tf.Variable(0.0))
    throughout(trial, step)


def draw_with_both_seeds(draw, trial):
    """One op has a seed of its own, and one takes it from the global seed."""
    accumulate(trial, lambda: tf.stack([draw(3), draw(None)]))


for name, draw in DRAWS.items():
    add(f"randomness/{name}", functools.partial(draw_with_both_seeds, draw), caveat=INEXACT)


@program(caveat=INEXACT)
def op_seed_alone(trial):
    tf.random.set_seed(None)
    accumulate(trial, lambda: tf.random.normal([3], seed=5))
    tf.random.set_seed(0)


@program(caveat=INEXACT)
def in_a_loop(trial):
    accumulate(trial, lambda: jitter_in_a_loop(tf.zeros([3])))


@program(caveat=INEXACT)
def in_a_nested_function(trial):
    accumulate(trial, tf.function(lambda: tf.random.normal([3])))


@program(caveat=INEXACT)
def beside_an_iterator(trial):
    """Keeping the iterator's result would take a new trace, which restarts the random op."""
    iterator = iter(tf.data.Dataset.from_tensor_slices(floats(3)))
    accumulate(trial, lambda: next(iterator) + tf.random.normal([3]))


@program(caveat=INEXACT)
def same_seed_eagerly_and_in_a_function(trial):
    """Eager ops with one seed share a kernel, which a replay of the function's op must not use."""

    def draw():
        return tf.random.uniform([3], seed=3)

    traced = tf.function(draw)
    throughout(trial, lambda: [draw(), traced()])


@program
def seed_set_again(trial):
    draw = tf.function(lambda: tf.random.normal([3]))
    with trial.record():
        trial.keep([draw(), draw(), tf.random.set_seed(1), draw()])
    trial.keep(draw())


@program(caveat=INEXACT)
def shuffling_queue(trial):
    waiting = tf.queue.RandomShuffleQueue(20, 0, tf.float32, shapes=[()], seed=3)
    waiting.enqueue_many([floats()])
    accumulate(trial, waiting.dequeue)


def draw_from(generator):
    draws = [generator.normal([3]), generator.uniform([3]), generator.truncated_normal([3])]
    return tf.stack([*draws, generator.binomial([3], 9.0, 0.5, tf.float32)])


@program
def generator(trial):
    source = trial.keep(tf.random.Generator.from_seed(3))
    accumulate(trial, lambda: draw_from(source))


@program
def global_generator(trial):
    accumulate(trial, lambda: draw_from(tf.random.get_global_generator()))


# XLA's normal numbers are not those of TensorFlow's kernel, on which a step is recomputed.
@program(caveat=INEXACT)
def generator_under_xla(trial):
    source = trial.keep(tf.random.Generator.from_seed(3, "philox"))
    accumulate(trial, lambda: source.normal([3]), jit_compile=True)


@program
def stateless(trial):
    seed = trial.keep(tf.Variable([1, 2]))
    accumulate(trial, lambda: tf.random.stateless_normal([3], seed.assign_add([0, 1])))


@program(needs_keras_3=True)
def keras_seed_generator(trial):
    seeds = keras.random.SeedGenerator(3)
    accumulate(trial, lambda: keras.random.gamma([3], 2.0, seed=seeds))
    trial.keep(seeds.state)
