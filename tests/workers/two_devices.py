"""`fit` on two virtual CPU devices.

python two_devices.py LOGDIR
"""

import os
import sys

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import contextlib

import keras
import numpy as np

from kerasprof import KerasProfiler

scope = contextlib.nullcontext()
if keras.backend.backend() == "jax":
    keras.distribution.set_distribution(keras.distribution.DataParallel())
else:
    import tensorflow as tf

    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope()

with scope:
    stack = [
        keras.Input((32,)),
        keras.layers.Dense(16, name="bar"),
        keras.layers.Dense(8, name="baz"),
    ]
    model = keras.Sequential(stack)
    model.compile("adam", "mse")
profiler = KerasProfiler(steps=(3, 4), logdir=sys.argv[1], peaks=False)
model.fit(np.ones((32, 32)), np.ones((32, 8)), batch_size=8, callbacks=[profiler], verbose=0)
