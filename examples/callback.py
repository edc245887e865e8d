"""The smallest use: one more callback."""

import keras
import numpy as np

from kerasprof import KerasProfiler

model = keras.Sequential(
    [
        keras.Input((784,)),
        keras.layers.Dense(512, activation="relu", name="hidden"),
        keras.layers.Dense(10, name="logits"),
    ],
    name="mlp",
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

profiler = KerasProfiler()
x, y = np.random.rand(6400, 784).astype("float32"), np.random.randint(10, size=6400)
model.fit(x, y, batch_size=128, callbacks=[profiler])

hidden = profiler.profile.layer("hidden")
print(f"hidden: {hidden.time_ms:.2f} ms and {hidden.forward_flops:,} forward FLOPs in each step")
