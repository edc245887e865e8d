"""A callback fades a penalty out through a plain number, which a compiled step would keep."""

import keras
import numpy as np
from keras import layers

rng = np.random.default_rng(0)
x = rng.normal(size=(16_384, 16)).astype("float32")
y = (x.sum(1, keepdims=True) + rng.normal(size=(len(x), 1))).astype("float32")

penalty = {"weight": 5.0}


def loss(true, predicted):
    error = keras.ops.mean((true - predicted) ** 2)
    return error + penalty["weight"] * keras.ops.mean(predicted**2)


def fade(epoch, logs):
    penalty["weight"] *= 0.2


model = keras.Sequential([keras.Input((16,)), layers.Dense(32, "relu"), layers.Dense(1)])
model.compile("adam", loss, run_eagerly=True)
fading = keras.callbacks.LambdaCallback(on_epoch_end=fade)
history = model.fit(x, y, batch_size=64, epochs=6, callbacks=[fading], verbose=2)
print("final loss", history.history["loss"][-1])
