"""It adds each epoch to a SQLite database, and has a child process pack its results."""

import os
import sqlite3
import subprocess

import keras
import numpy as np
from keras import layers

rng = np.random.default_rng(0)
x = rng.normal(size=(16_384, 16)).astype("float32")
y = (x.sum(1, keepdims=True) + rng.normal(size=(len(x), 1))).astype("float32")

database = sqlite3.connect("runs.db", isolation_level=None)
database.execute("create table if not exists epochs (epoch, loss)")


def note(epoch, logs):
    database.execute("insert into epochs values (?, ?)", (epoch, logs["loss"]))


model = keras.Sequential([keras.Input((16,)), layers.Dense(32, "relu"), layers.Dense(1)])
model.compile("adam", "mse")
model.fit(x, y, epochs=25, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=note)], verbose=2)
model.save("draft.keras")
os.replace("draft.keras", "model.keras")  # noqa: PTH105
subprocess.run(["tar", "cf", "results.tar", "model.keras", "runs.db"], check=True)
