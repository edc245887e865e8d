"""A small model that has JAX and grouped steps already."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from keras import layers

x, y = np.random.rand(131_072, 64).astype("float32"), np.random.rand(131_072, 1).astype("float32")
model = keras.Sequential([layers.Dense(256, "relu"), layers.Dense(256, "relu"), layers.Dense(1)])
model.compile("adam", "mse", steps_per_execution=32)
model.fit(x, y, batch_size=128, epochs=30, verbose=2)
