"""A variational autoencoder, with a training step that is written for TensorFlow."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


class VAE(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = keras.Sequential(
            [keras.Input((256,)), layers.Dense(128, "relu"), layers.Dense(16)]
        )
        self.decoder = keras.Sequential(
            [keras.Input((8,)), layers.Dense(128, "relu"), layers.Dense(256)]
        )
        self.seeds = keras.random.SeedGenerator(1)
        self.total = keras.metrics.Mean(name="total_loss")

    def train_step(self, x):
        with tf.GradientTape() as tape:
            mean, log_variance = ops.split(self.encoder(x), 2, axis=1)
            noise = keras.random.normal(ops.shape(mean), seed=self.seeds)
            decoded = self.decoder(mean + ops.exp(log_variance / 2) * noise)
            divergence = ops.square(mean) + ops.exp(log_variance) - log_variance - 1
            loss = ops.mean(ops.sum((x - decoded) ** 2, 1) + ops.sum(divergence, 1) / 2)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        self.total.update_state(loss)
        return {"total_loss": self.total.result()}


vae = VAE()
vae.compile(optimizer="adam")
vae.fit(np.random.rand(50_000, 256).astype("float32"), epochs=16)
