"""Profile inference: ten warm calls of `predict`, through the wrapper."""

import keras
import numpy as np

import kerasprof

model = keras.applications.MobileNetV2(weights=None, input_shape=(96, 96, 3), classes=10)
profiled = kerasprof.wrap(model, steps=(2, 11))

images = np.random.rand(4, 96, 96, 3).astype("float32")
for _ in range(30):
    profiled.predict(images, verbose=0)

print(profiled.profiler.profile.view("layers", order_by="flops", top=5))
