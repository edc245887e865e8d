"""It clears its folder of outputs, and fills it with a history, checkpoints and the model."""

import shutil
from pathlib import Path

import keras
import numpy as np
from keras import layers

rng = np.random.default_rng(0)
x = rng.normal(size=(16_384, 16)).astype("float32")
y = (x.sum(1, keepdims=True) + rng.normal(size=(len(x), 1))).astype("float32")

outputs = Path("outputs").absolute()
shutil.rmtree(outputs, ignore_errors=True)
outputs.mkdir()

model = keras.Sequential([keras.Input((16,)), layers.Dense(32, "relu"), layers.Dense(1)])
model.compile("adam", "mse")
callbacks = [
    keras.callbacks.CSVLogger(outputs / "history.csv"),
    keras.callbacks.ModelCheckpoint(outputs / "best.weights.h5", save_weights_only=True),
]
model.fit(x, y, epochs=25, callbacks=callbacks, verbose=2)
model.load_weights(outputs / "best.weights.h5")
model.save(outputs / "model.keras")
