"""A model that overrides `train_step`."""

import keras
import tensorflow as tf
from corpus.tasks import r_squared, standardize, yields
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = yields(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)


class Regressor(keras.Model):
    def train_step(self, batch):
        features, targets = batch
        with tf.GradientTape() as tape:
            predictions = tf.squeeze(self(features, training=True), 1)
            loss = tf.reduce_mean(tf.square(predictions - targets))
        variables = self.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
        return {"loss": loss}


inputs = keras.Input((6,))
hidden = layers.Dense(40, activation="relu")(inputs)
model = Regressor(inputs, layers.Dense(1)(hidden))
model.compile(optimizer=keras.optimizers.Adam(0.008))
model.fit(x, y, epochs=7, verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
