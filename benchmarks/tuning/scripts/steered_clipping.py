"""Callbacks clip the weights after each epoch, and lower the rate once the loss has levelled off."""

import keras
import numpy as np
from keras import layers

rng = np.random.default_rng(0)
x = rng.normal(size=(16_384, 16)).astype("float32")
y = (x.sum(1, keepdims=True) + rng.normal(size=(len(x), 1))).astype("float32")

model = keras.Sequential([keras.Input((16,)), layers.Dense(32, "relu"), layers.Dense(1)])
model.compile("adam", "mse")


class Clip(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.set_weights([np.clip(each, -0.3, 0.3) for each in self.model.get_weights()])


callbacks = [Clip(), keras.callbacks.ReduceLROnPlateau(patience=1)]
history = model.fit(x, y, epochs=25, validation_split=0.1, callbacks=callbacks, verbose=2)
print("final loss", history.history["loss"][-1])
