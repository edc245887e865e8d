"""A convnet whose time is in its convolutions, behind a pipeline that prefetches."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

x, y = np.random.rand(4096, 16, 16, 32).astype("float32"), np.random.rand(4096, 1).astype("float32")
dataset = tf.data.Dataset.from_tensor_slices((x, y)).batch(64).prefetch(tf.data.AUTOTUNE)
convolutions = [layers.Conv2D(96, 3, activation="relu") for _ in range(3)]
model = keras.Sequential([*convolutions, layers.GlobalAveragePooling2D(), layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(dataset, epochs=8, verbose=2)
