"""One of two data-parallel workers on loopback. Worker 1 has a slow layer.

python worker.py RANK PORT_0 PORT_1 LOGDIR
"""

import json
import os
import sys
import time

import keras
import numpy as np

import kerasprof

rank, *ports = map(int, sys.argv[1:4])
DELAY = 0.1 * rank
X, Y = np.ones((8, 32), "float32"), np.zeros((8, 8), "float32")


def build(wait):
    class Waits(keras.layers.Layer):
        def call(self, x):
            return wait(x)

        def compute_output_shape(self, shape):
            return shape

    stack = [keras.Input((32,)), Waits(name="waits"), keras.layers.Dense(8, name="dense")]
    return keras.Sequential(stack, name="model")


def on_tensorflow():
    import tensorflow as tf

    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    os.environ["TF_CONFIG"] = json.dumps(
        {"cluster": cluster, "task": {"type": "worker", "index": rank}}
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy()

    def wait(x):
        return tf.ensure_shape(
            tf.numpy_function(lambda x: time.sleep(DELAY) or x, [x], x.dtype), x.shape
        )

    with strategy.scope():
        model, optimizer = build(wait), keras.optimizers.SGD()
        optimizer.build(model.trainable_weights)

    def replica_step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(tf.constant(X)) - Y) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    return model, tf.function(lambda: strategy.run(replica_step))


def on_torch():
    import torch

    torch.distributed.init_process_group(
        "gloo", f"tcp://127.0.0.1:{ports[0]}", rank=rank, world_size=2
    )
    model = build(lambda x: time.sleep(DELAY) or x)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(parallel.parameters(), lr=0.01)

    def step():
        optimizer.zero_grad()
        ((parallel(torch.tensor(X)) - torch.tensor(Y)) ** 2).mean().backward()
        optimizer.step()

    return model, step


model, step = on_torch() if keras.backend.backend() == "torch" else on_tensorflow()
with kerasprof.record(model, steps=(4, 8), logdir=sys.argv[4], peaks=False) as profiler:
    for _ in profiler.iterate(range(9)):
        step()
