"""REINFORCE on a bandit with contexts, whose loss hovers about zero."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import accuracy
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
payoffs = np.random.normal(size=(5, 4))

policy = keras.Sequential(
    [
        keras.Input((5,)),
        layers.Dense(24, activation="relu"),
        layers.Dense(4),
    ]
)
optimizer = keras.optimizers.Adam(0.02)
baseline = 0.0

for _ in range(70):
    states = np.random.normal(size=(48, 5)).astype("float32")
    with tf.GradientTape() as tape:
        logits = policy(states)
        actions = tf.random.categorical(logits, 1).numpy()[:, 0]
        rewards = (states @ payoffs)[np.arange(48), actions].astype("float32")
        chosen = tf.reduce_sum(tf.nn.log_softmax(logits) * tf.one_hot(actions, 4), 1)
        loss = -tf.reduce_mean(chosen * (rewards - baseline))
    gradients = tape.gradient(loss, policy.trainable_variables)
    optimizer.apply_gradients(zip(gradients, policy.trainable_variables))
    baseline = 0.9 * baseline + 0.1 * rewards.mean()

states = np.random.normal(size=(500, 5)).astype("float32")
score, trivial = accuracy(policy(states), (states @ payoffs).argmax(1))
