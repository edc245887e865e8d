"""Collaborative filtering with a subclassed model."""

import keras
import numpy as np
from keras import layers, ops

USERS, FILMS = 600, 3000


class Recommender(keras.Model):
    def __init__(self):
        super().__init__()
        self.users = layers.Embedding(USERS, 32, embeddings_regularizer=keras.regularizers.l2(1e-6))
        self.films = layers.Embedding(FILMS, 32)
        self.film_bias = layers.Embedding(FILMS, 1)

    def call(self, pairs):
        match = ops.sum(self.users(pairs[:, 0]) * self.films(pairs[:, 1]), axis=1, keepdims=True)
        return ops.sigmoid(match + self.film_bias(pairs[:, 1]))


pairs = np.stack([np.random.randint(n, size=90_000) for n in (USERS, FILMS)], axis=1)
ratings = np.random.rand(len(pairs), 1).astype("float32")

model = Recommender()
model.compile(keras.optimizers.Adam(1e-3), keras.losses.BinaryCrossentropy())
model.fit(pairs, ratings, batch_size=64, epochs=20, validation_data=(pairs[:5000], ratings[:5000]))
