"""A small classifier on a table of numbers."""

import keras
import numpy as np
from keras import layers

rng = np.random.default_rng(0)
x = rng.normal(size=(60_000, 40)).astype("float32")
y = (x[:, :5].sum(axis=1) > 0).astype("float32")

model = keras.Sequential(
    [
        keras.Input((40,)),
        layers.Dense(128, activation="relu"),
        layers.BatchNormalization(),
        layers.Dropout(0.3),
        layers.Dense(64, activation="relu"),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy", metrics=["accuracy", "AUC"])
model.fit(
    x,
    y,
    epochs=30,
    validation_split=0.2,
    callbacks=[
        keras.callbacks.EarlyStopping(patience=5),
        keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True),
    ],
)
model.save("final.keras")
