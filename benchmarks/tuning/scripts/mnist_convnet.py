"""A first convnet, on images of MNIST's shape."""

import keras
import numpy as np
from keras import layers

x = np.random.rand(20_000, 28, 28, 1).astype("float32")
y = keras.utils.to_categorical(np.random.randint(10, size=len(x)))

model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.5),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile(loss="categorical_crossentropy", optimizer="adam", metrics=["accuracy"])
model.fit(x, y, epochs=3, validation_split=0.1)
print(model.evaluate(x, y, verbose=0))
