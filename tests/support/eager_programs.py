"""Healthy eager programs. Each takes TensorFlow and Keras, and gives what it trained."""

import concurrent.futures

import numpy as np

PROGRAMS = {}
STEPS = 24


def program(function):
    return PROGRAMS.setdefault(function.__name__, function)


def network(keras, *sizes, activation="tanh"):
    hidden = [keras.layers.Dense(size, activation) for size in sizes[1:-1]]
    return keras.Sequential([keras.Input(sizes[:1]), *hidden, keras.layers.Dense(sizes[-1])])


def regression(size=32):
    x = np.random.standard_normal((size, 4)).astype("f")
    return x, x[:, :1] - x[:, 1:2]


def update(tape, loss, model, optimizer):
    weights = model.trainable_weights
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))


@program
def by_hand(tf, keras):
    w, b = tf.Variable(tf.random.normal([4, 1]) * 0.1), tf.Variable(0.0)
    for _ in range(STEPS):
        x, y = regression()
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.add(x @ w, b) - y))
        for variable, gradient in zip((w, b), tape.gradient(loss, [w, b])):
            variable.assign_sub(0.1 * gradient)
    return w, b


@program
def classifier_with_metrics(tf, keras):
    layers = [keras.layers.Dense(16), keras.layers.BatchNormalization(), keras.layers.ReLU()]
    model = keras.Sequential(
        [keras.Input((4,)), *layers, keras.layers.Dropout(0.1), keras.layers.Dense(2)]
    )
    optimizer, accuracy = keras.optimizers.Adam(0.03), keras.metrics.SparseCategoricalAccuracy()
    error = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    x, y = regression(100)
    batches = tf.data.Dataset.from_tensor_slices((x, (y[:, 0] > 0).astype("i"))).batch(32)
    for _ in range(STEPS // 4):
        accuracy.reset_state()
        for features, labels in batches:
            with tf.GradientTape() as tape:
                logits = model(features, training=True)
                loss = error(labels, logits)
            update(tape, loss, model, optimizer)
            accuracy.update_state(labels, logits)
    return model, float(accuracy.result())


@program
def gan(tf, keras):
    maker, critic = network(keras, 4, 8, 4), network(keras, 4, 8, 1)
    optimizers = keras.optimizers.Adam(), keras.optimizers.Adam()
    error = keras.losses.BinaryCrossentropy(from_logits=True)
    for _ in range(STEPS):
        with tf.GradientTape() as first, tf.GradientTape() as second:
            fake, real = critic(maker(tf.random.normal([32, 4]))), critic(regression()[0] + 1)
            fooling = error(tf.ones_like(fake), fake)
            telling = error(tf.ones_like(real), real) + error(tf.zeros_like(fake), fake)
        pairs = ((first, fooling, maker), (second, telling, critic))
        gradients = [tape.gradient(loss, model.weights) for tape, loss, model in pairs]
        for optimizer, own, model in zip(optimizers, gradients, (maker, critic)):
            optimizer.apply_gradients(zip(own, model.weights))
    return maker, critic


@program
def gradient_penalty(tf, keras):
    critic, optimizer = network(keras, 4, 8, 1), keras.optimizers.Adam(0.01)
    for _ in range(STEPS):
        x = tf.constant(regression()[0])
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(x)
                score = critic(x)
            slopes = tf.sqrt(tf.reduce_sum(tf.square(inner.gradient(score, x)), 1) + 1e-8)
            loss = tf.reduce_mean(critic(x + 1) - score) + tf.reduce_mean(tf.square(slopes - 1))
        update(outer, loss, critic, optimizer)
    return critic


@program
def second_derivative(tf, keras):
    model, optimizer = network(keras, 1, 8, 1), keras.optimizers.Adam(0.02)
    x = tf.linspace(0.0, 1.0, 16)[:, None]
    for _ in range(STEPS):
        with tf.GradientTape() as tape:
            with tf.GradientTape(persistent=True) as inner:
                inner.watch(x)
                u = model(x)
                slope = inner.gradient(u, x)
            loss = tf.reduce_mean(tf.square(inner.gradient(slope, x) + u)) + tf.square(u[0, 0] - 1)
        update(tape, loss, model, optimizer)
    return model


@program
def reinforce(tf, keras):
    policy, optimizer = network(keras, 4, 8, 2), keras.optimizers.Adam(0.03)
    for episode in range(STEPS):
        states, actions = regression(4 + episode % 3)[0], []
        for state in states:
            actions.append(int(tf.random.categorical(policy(state[None]), 1)[0, 0]))
        rewards = (np.array(actions) == (states[:, 0] > 0)).astype("f") - 0.5
        with tf.GradientTape() as tape:
            surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(actions, policy(states))
            loss = tf.reduce_mean(surprise * rewards)
        update(tape, loss, policy, optimizer)
    return policy


@program
def q_learning_with_a_target_network(tf, keras):
    model, target, optimizer = (
        network(keras, 4, 8, 2),
        network(keras, 4, 8, 2),
        keras.optimizers.Adam(0.02),
    )
    for step in range(STEPS):
        states, rewards = regression()
        wanted = rewards[:, 0] + 0.5 * tf.reduce_max(target(regression()[0]), 1)
        with tf.GradientTape() as tape:
            taken = tf.reduce_sum(model(states) * tf.one_hot(np.arange(32) % 2, 2), 1)
            loss = keras.losses.Huber()(wanted, taken)
        update(tape, loss, model, optimizer)
        if step % 5 == 0:
            target.set_weights(model.get_weights())
    return model, target


@program
def masked_attention(tf, keras):
    model, optimizer = network(keras, 4, 8, 4), keras.optimizers.Adam(0.02)
    for _ in range(STEPS):
        x = regression()[0]
        with tf.GradientTape() as tape:
            scores = tf.where(np.arange(4) < 3, model(x), -np.inf)
            loss = tf.reduce_mean(tf.square(tf.reduce_sum(tf.nn.softmax(scores) * x, 1) - x[:, 0]))
        update(tape, loss, model, optimizer)
    return model, scores.numpy()


@program
def missing_targets(tf, keras):
    model, optimizer = network(keras, 4, 8, 1), keras.optimizers.Adam(0.03)
    for _ in range(STEPS):
        x, y = regression()
        y[::5] = np.nan
        is_known = tf.math.is_finite(y)
        with tf.GradientTape() as tape:
            errors = tf.boolean_mask(model(x), is_known) - tf.boolean_mask(y, is_known)
            loss = tf.reduce_mean(tf.square(errors))
        update(tape, loss, model, optimizer)
    return model


@program
def variational(tf, keras):
    encoder, decoder, optimizer = (
        network(keras, 4, 8, 4),
        network(keras, 2, 8, 4),
        keras.optimizers.Adam(0.02),
    )
    weights = [*encoder.weights, *decoder.weights]
    for _ in range(STEPS):
        x = regression()[0] * np.float32([2, 2, 0.1, 0.1])
        with tf.GradientTape() as tape:
            mean, log_variance = tf.split(encoder(x), 2, 1)
            z = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
            prior = tf.reduce_mean(tf.square(mean) + tf.exp(log_variance) - log_variance - 1)
            loss = tf.reduce_mean(tf.square(decoder(z) - x)) + 0.01 * prior
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
    return encoder, decoder


@program
def embedding_and_accumulation(tf, keras):
    layers = [keras.layers.Embedding(10, 4), keras.layers.GRU(4), keras.layers.Dense(1)]
    model, optimizer = keras.Sequential([keras.Input((3,)), *layers]), keras.optimizers.Adam(0.05)
    for _ in range(STEPS // 2):
        totals = [tf.zeros(weight.shape) for weight in model.trainable_weights]
        for _ in range(2):
            ids = np.random.randint(0, 10, (32, 3))
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(ids) - (ids[:, -1:] % 2).astype("f")))
            gradients = tape.gradient(loss, model.trainable_weights)
            totals = [total + tf.convert_to_tensor(each) for total, each in zip(totals, gradients)]
        optimizer.apply_gradients(zip(totals, model.trainable_weights))
    return model


@program
def around_a_compiled_model(tf, keras):
    model, optimizer = network(keras, 4, 8, 1), keras.optimizers.SGD(0.1)
    compiled = tf.function(model)
    for _ in range(STEPS):
        x, y = regression()
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(compiled(x) - y))
        update(tape, loss, model, optimizer)
    return model


@program
def masked_inside_a_function(tf, keras):
    mean_of_finite = tf.function(lambda x: tf.reduce_mean(tf.where(tf.math.is_finite(x), x, 0.0)))
    return [float(mean_of_finite(tf.math.log(tf.nn.relu(regression()[0])))) for _ in range(4)]


@program
def saliency(tf, keras):
    model, x = network(keras, 4, 8, 1), tf.constant(regression()[0])
    for _ in range(STEPS):
        with tf.GradientTape() as tape:
            tape.watch(x)
            score = model(x)
        x += 0.01 * tf.sign(tape.gradient(score, x))
    return x


@program
def in_a_thread(tf, keras):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(by_hand, tf, keras).result()


@program
def fit_eagerly(tf, keras):
    model = network(keras, 4, 8, 1)
    model.compile(keras.optimizers.Adam(0.03), "mse", metrics=["mae"], run_eagerly=True)
    model.fit(*regression(100), epochs=4, validation_split=0.2, verbose=0)
    return model, model.predict(regression()[0], verbose=0), model.train_on_batch(*regression())
