"""An LSTM that has JAX already."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from keras import layers

x, y = np.random.rand(16_384, 50, 16).astype("float32"), np.random.rand(16_384, 1).astype("float32")
model = keras.Sequential([layers.LSTM(64), layers.Dense(1)])
model.compile("adam", "mse", steps_per_execution=8)
model.fit(x, y, batch_size=64, epochs=12, verbose=2)
