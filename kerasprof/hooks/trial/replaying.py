"""Run a model from the baseline's weights on the baseline's batches, with nothing random on."""

import contextlib
import inspect
import sys
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from kerasprof.hooks.trial.call import TrialCall
from kerasprof.patches import Patches
from kerasprof.trial_files import Attempt

_RATES = ("rate", "dropout", "recurrent_dropout")
_NUDGE = 1e-6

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
    return np.array(value if isinstance(value, np.ndarray) else keras.ops.convert_to_numpy(value))


def replay(call: TrialCall, start: Start) -> list[Attempt]:
    """Two attempts. The model is of no use afterwards."""
    _turn_randomness_off(call.model)
    call.model.train_function = call.model.predict_function = None
    if keras.backend.backend() == "jax":
        sys.modules["jax"].clear_caches()
    call.model.steps_per_execution = 1
    return [_attempt(call, start) for _ in range(2)]


def nudged_replay(call: TrialCall, start: Start) -> Attempt:
    """After `replay`. In a deep model, a rounding error can switch a ReLU and move many gradients."""
    noise = np.random.default_rng(0).standard_normal
    weights = [
        (value * (1 + _NUDGE * noise(value.shape))).astype(value.dtype)
        if value.dtype.kind == "f"
        else value
        for value in start.values[0]
    ]
    return _attempt(call, Start([weights, *start.values[1:]], start.batches))


def _attempt(call: TrialCall, start: Start) -> Attempt:
    """Each batch makes one update from the same start, so no rounding error grows from step to step."""
    model, attempt, trains = call.model, Attempt([], [], {}), call.method == "fit"
    _restore(model, start)
    # A model with a `train_step` of its own needn't have a `call`.
    with contextlib.suppress(*[NotImplementedError] * trains):
        outputs = model.predict_on_batch(keras.utils.unpack_x_y_sample_weight(start.batches[0])[0])
        attempt.outputs = [*map(_floats, keras.tree.flatten(outputs))]
    for batch in start.batches if trains else ():
        _restore(model, start)
        logs = call.fit_one_batch(batch)
        attempt.losses += [float(logs[name][0]) for name in sorted(logs) if name.endswith("loss")]
        for number, (weight, before) in enumerate(zip(model.weights, start.values[0], strict=True)):
            key = number, weight.path
            attempt.updates[key] = attempt.updates.get(key, 0) + (_floats(weight) - _floats(before))
    return attempt


def _restore(model: Any, start: Start) -> None:
    for variables, values in zip(_state(model), start.values, strict=True):
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()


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
