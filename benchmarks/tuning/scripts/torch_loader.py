"""Keras on PyTorch, with a `DataLoader` that scales each row."""

import os

os.environ["KERAS_BACKEND"] = "torch"

import keras
import numpy as np
import torch
from keras import layers


class Houses(torch.utils.data.Dataset):
    def __init__(self):
        self.rows = np.random.lognormal(size=(20_000, 30))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = np.log(self.rows[index]).astype("float32")
        return torch.from_numpy(row[1:]), torch.from_numpy(row[:1])


model = keras.Sequential([layers.Dense(64, "relu"), layers.Dense(64, "relu"), layers.Dense(1)])
model.compile("adam", "mse", metrics=["mae"])
model.fit(torch.utils.data.DataLoader(Houses(), batch_size=32, shuffle=True), epochs=15)
