"""A forecast from windows of sensor readings."""

import keras
import numpy as np
from keras import layers

readings = np.random.randn(30_000, 7).astype("float32")
windows = keras.utils.timeseries_dataset_from_array(
    readings[:-48], readings[48:, 0], sequence_length=48, batch_size=64, shuffle=True
)

model = keras.Sequential([keras.Input((48, 7)), layers.GRU(32), layers.Dense(1)])
model.compile("rmsprop", "mse", metrics=["mae"])
model.fit(windows, epochs=7, callbacks=[keras.callbacks.ReduceLROnPlateau("loss")])
