"""A GAN, scored by how near its samples' quantiles are to the data's."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
real = np.random.normal([2, -1], [0.5, 0.8], (2000, 2)).astype("float32")

generator = keras.Sequential(
    [
        keras.Input((4,)),
        layers.Dense(16, activation="relu"),
        layers.Dense(2),
    ]
)
critic = keras.Sequential(
    [
        keras.Input((2,)),
        layers.Dense(32, activation="relu"),
        layers.Dense(1),
    ]
)
loss_fn = keras.losses.BinaryCrossentropy(from_logits=True)
critic_optimizer = keras.optimizers.Adam(0.006, beta_1=0.5)
generator_optimizer = keras.optimizers.Adam(0.002, beta_1=0.5)


@tf.function
def train_step(points):
    with tf.GradientTape(persistent=True) as tape:
        on_real, on_fake = critic(points), critic(generator(tf.random.normal([64, 4])))
        critic_loss = loss_fn(tf.ones_like(on_real), on_real)
        critic_loss += loss_fn(tf.zeros_like(on_fake), on_fake)
        generator_loss = loss_fn(tf.ones_like(on_fake), on_fake)
    gradients = tape.gradient(critic_loss, critic.trainable_variables)
    critic_optimizer.apply_gradients(zip(gradients, critic.trainable_variables))
    gradients = tape.gradient(generator_loss, generator.trainable_variables)
    generator_optimizer.apply_gradients(zip(gradients, generator.trainable_variables))


for _ in range(350):
    train_step(real[np.random.choice(2000, 64)])

fake = generator(tf.random.normal([2000, 4]))
distance = np.mean((np.sort(fake, 0) - np.sort(real, 0)) ** 2)
score, trivial = float(1 - distance / np.mean(real**2)), 0.0
