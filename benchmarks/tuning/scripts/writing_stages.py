"""It keeps the last run's folder as a backup, and saves the model after each of two stages."""

import shutil
from pathlib import Path

import keras
import numpy as np
from keras import layers

rng = np.random.default_rng(0)
x = rng.normal(size=(16_384, 16)).astype("float32")
y = (x.sum(1, keepdims=True) + rng.normal(size=(len(x), 1))).astype("float32")

if Path("run").exists():
    shutil.rmtree("backup", ignore_errors=True)
    Path("run").rename("backup")
Path("run").mkdir()

model = keras.Sequential([keras.Input((16,)), layers.Dense(32, "relu"), layers.Dense(1)])
model.compile("adam", "mse")
model.fit(x, y, epochs=15, callbacks=[keras.callbacks.BackupAndRestore("run/state")], verbose=2)
model.save("run/first.keras")

model = keras.saving.load_model("run/first.keras")
model.layers[0].trainable = False
model.compile(keras.optimizers.Adam(1e-4), "mse")
model.fit(x, y, epochs=10, verbose=2)
model.save("run/second.keras")
np.save("run/predictions.npy", model.predict(x, verbose=0))
