"""The models that the benchmarks share, each compiled and with one batch of data."""

import importlib.util
import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
from keras import layers

QUIET = {"outputs": {"console": False, "tensorboard": False, "profile": False}}
MODES = {"tensorflow": ["graph", "xla", "eager"], "jax": ["xla"], "torch": ["eager"]}[
    keras.backend.backend()
]

_spec = importlib.util.spec_from_file_location(
    "example_models", Path(__file__).parents[1] / "examples/models.py"
)
examples = sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(examples)


def tiny_mlp(shape=(32,)):
    return keras.Sequential(
        [keras.Input(shape), layers.Dense(16, "relu"), layers.Dense(10)], name="mlp"
    )


def conv_lstm(shape):
    stack = [
        layers.Conv2D(32, 3, activation="relu"),
        layers.Reshape((shape[0] - 2, -1)),
        layers.LSTM(128),
    ]
    return keras.Sequential([keras.Input(shape), *stack, layers.Dense(10)], name="conv_lstm")


def long_lstm():
    return keras.Sequential(
        [keras.Input((1000, 8)), layers.LSTM(32), layers.Dense(10)], name="lstm"
    )


def deep_mlp():
    """2,000 layers, in blocks because Keras can't wire that many in a row."""
    blocks = [keras.Sequential([layers.Dense(16) for _ in range(50)]) for _ in range(40)]
    return keras.Sequential([keras.Input((16,)), *blocks], name="deep")


def gpt2(tokens):
    import keras_hub

    backbone = keras_hub.models.GPT2Backbone.from_preset("hf://openai-community/gpt2")
    ids = keras.Input((tokens,), dtype="int32")
    hidden = backbone({"token_ids": ids, "padding_mask": keras.ops.ones_like(ids)})
    return keras.Model(ids, layers.Dense(10)(hidden[:, -1]), name="gpt2")


def build(name, mode=MODES[0], batch_size=None, **options):
    """The model, and a function from a number of steps to that many batches as `fit` takes them."""
    builders = {**examples.MODELS, "conv_lstm": conv_lstm}
    shaped = {"gpt2": lambda: gpt2(32), "mlp": tiny_mlp, "lstm": long_lstm, "deep": deep_mlp}
    model = shaped[name]() if name in shaped else builders[name]((32, 32, 3))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, jit_compile=mode == "xla", run_eagerly=mode == "eager", **options)
    batch_size = batch_size or {"gpt2": 1, "resnet50": 8}.get(name, 32)

    def data(steps):
        random = np.random.default_rng(0)
        shape = (steps * batch_size, *model.input_shape[1:])
        x = random.integers(1000, size=shape) if name == "gpt2" else random.random(shape, "float32")
        return {
            "x": x,
            "y": random.integers(10, size=len(x)),
            "batch_size": batch_size,
            "verbose": 0,
        }

    return model, data
