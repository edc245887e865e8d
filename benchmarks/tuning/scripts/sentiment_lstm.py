"""A bidirectional LSTM on padded reviews."""

import keras
import numpy as np
from keras import layers

reviews = np.random.randint(1, 5000, size=(20_000, 80))
labels = np.random.randint(2, size=len(reviews))

inputs = keras.Input((80,), dtype="int32")
x = layers.Embedding(5000, 32)(inputs)
x = layers.Bidirectional(layers.LSTM(32))(x)
model = keras.Model(inputs, layers.Dense(1, activation="sigmoid")(x))
model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
model.fit(reviews, labels, epochs=3, callbacks=[keras.callbacks.CSVLogger("history.csv")])
