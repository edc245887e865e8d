"""A callback raises the learning rate batch by batch, in a way that JAX's `fit` doesn't see."""

import keras
import numpy as np
from keras import layers

rng = np.random.default_rng(0)
x = rng.normal(size=(16_384, 16)).astype("float32")
y = (x.sum(1, keepdims=True) + rng.normal(size=(len(x), 1))).astype("float32")

model = keras.Sequential([keras.Input((16,)), layers.Dense(32, "relu"), layers.Dense(1)])
optimizer = keras.optimizers.Adam(1e-7)
model.compile(optimizer, "mse")


class WarmUp(keras.callbacks.Callback):
    steps = 0

    def on_train_batch_begin(self, batch, logs=None):
        self.steps += 1
        if self.steps <= 200:
            optimizer.learning_rate = 1e-3 * self.steps / 200


history = model.fit(x, y, epochs=20, callbacks=[WarmUp()], verbose=2)
print("final loss", history.history["loss"][-1])
