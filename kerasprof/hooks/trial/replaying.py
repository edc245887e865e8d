"""Run a model from the baseline's weights on the baseline's batches, with nothing random on."""

import contextlib
import inspect
import sys
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from kerasprof.patches import Patches
from kerasprof.trial_files import Attempt

_RATES = ("rate", "dropout", "recurrent_dropout")

_patches = Patches()


@dataclass
class Start:
    """Where every replay begins."""

    values: list[list[np.ndarray]]
    """Those of the model's weights, and then those of each optimizer's variables."""
    batches: list[Any]


class Snapshot(keras.callbacks.Callback):
    """Copies the model's state after one step, by when every backend has built all of it."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[list[np.ndarray]] = []
        self._steps = 0

    def _begin_batch(self, batch: int, logs: Any = None) -> None:
        self._steps += 1
        if self._steps == 2:
            self.values = [[*map(_array, group)] for group in _state(self.model)]

    on_train_batch_begin = on_test_batch_begin = on_predict_batch_begin = _begin_batch


def _state(model: Any) -> list[list[Any]]:
    """A GAN has several optimizers."""
    held = (value for _, value in sorted(vars(model).items()))
    optimizers = [each for each in held if isinstance(each, keras.optimizers.Optimizer)]
    inner = (getattr(each, "inner_optimizer", each) for each in optimizers)
    return [model.weights, *(each.variables for each in inner)]


def _array(value: Any) -> np.ndarray:
    return np.array(keras.ops.convert_to_numpy(value))


def replay(model: Any, start: Start, trains: bool) -> list[Attempt]:
    """Two attempts. The model is of no use afterwards."""
    _turn_randomness_off(model)
    model.train_function = model.predict_function = None
    if keras.backend.backend() == "jax":
        sys.modules["jax"].clear_caches()
    model.steps_per_execution = 1
    return [_attempt(model, start, trains) for _ in range(2)]


def _attempt(model: Any, start: Start, trains: bool) -> Attempt:
    for variables, values in zip(_state(model), start.values, strict=True):
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    batches = [keras.utils.unpack_x_y_sample_weight(batch) for batch in start.batches]
    outputs = []
    # A model with a `train_step` of its own needn't have a `call`.
    with contextlib.suppress(*[NotImplementedError] * trains):
        outputs = keras.tree.flatten(model.predict_on_batch(batches[0][0]))
    logs = [model.train_on_batch(*batch, return_dict=True) for batch in batches if trains]
    changes = (
        (f"{number} {weight.path}", _floats(weight) - before.astype("float32"))
        for number, (weight, before) in enumerate(zip(model.weights, start.values[0], strict=True))
    )
    return Attempt(
        outputs=[*map(_floats, outputs)],
        losses=[float(log[name]) for log in logs for name in sorted(log) if name.endswith("loss")],
        updates=dict(changes) if trains else {},
    )


def _floats(value: Any) -> np.ndarray:
    array = _array(value)
    return array if array.dtype == np.float64 else array.astype("float32")


def _turn_randomness_off(model: Any) -> None:
    """Backends have different random streams, so the same seed would not be enough."""
    for layer in model._flatten_layers():
        if not any(isinstance(each, keras.random.SeedGenerator) for each in vars(layer).values()):
            continue
        for name in _RATES:
            if isinstance(vars(layer).get(name), float):
                setattr(layer, name, 0.0)
        if "training" in inspect.signature(layer.call).parameters and not layer.weights:
            _patches.around(layer, "call", _as_in_inference)
    _patches.around(keras.random, "dropout", lambda original, inputs, *args, **kwargs: inputs)
    for name in ("normal", "truncated_normal", "uniform"):
        _patches.around(keras.random, name, _constant_draw)


def _as_in_inference(call: Any, *args: Any, **kwargs: Any) -> Any:
    bound = inspect.signature(call).bind(*args, **kwargs)
    bound.arguments["training"] = False
    return call(*bound.args, **bound.kwargs)


def _constant_draw(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Half a deviation above the mean, so that a learned deviation still has a gradient."""
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    if "stddev" in given:
        value = given["mean"] + given["stddev"] / 2
    else:
        value = (given["minval"] + given["maxval"]) / 2
    return keras.ops.zeros(given["shape"], given["dtype"]) + value
