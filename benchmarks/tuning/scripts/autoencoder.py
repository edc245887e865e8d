"""A dense autoencoder with a schedule for its learning rate."""

import keras
import numpy as np
from keras import layers

x = np.random.rand(30_000, 784).astype("float32")

model = keras.Sequential([layers.Dense(width, "relu") for width in (128, 32, 128)])
model.add(layers.Dense(784, "sigmoid"))
model.compile("adam", "binary_crossentropy")
schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 1e-3 * 0.95**epoch)
model.fit(x, x, epochs=18, callbacks=[schedule])
