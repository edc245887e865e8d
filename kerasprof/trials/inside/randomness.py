"""Turn a model's randomness off, since backends and compilers have different random streams."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import keras

from kerasprof.patches import Patches

_RATES = ("rate", "dropout", "recurrent_dropout")


@contextlib.contextmanager
def without_randomness(model: Any) -> Iterator[None]:
    """NumPy's and Python's draws stay on, because a compiler that freezes them must be caught."""
    patches = Patches()
    for layer in model._flatten_layers():
        if not any(isinstance(each, keras.random.SeedGenerator) for each in vars(layer).values()):
            continue
        for name in _RATES:
            if isinstance(rate := vars(layer).get(name), float):
                setattr(layer, name, 0.0)
                patches.on_undo(functools.partial(setattr, layer, name, rate))
        if "training" in inspect.signature(layer.call).parameters and not layer.weights:
            patches.around(layer, "call", _as_in_inference)
    patches.around(keras.random, "dropout", lambda original, inputs, *args, **kwargs: inputs)
    sources = [keras.random]
    if keras.backend.backend() == "tensorflow":
        sources.append(sys.modules["tensorflow"].random)
    for source in sources:
        for name in ("normal", "truncated_normal", "uniform"):
            patches.around(source, name, _constant_draw)
    _forget_compiled(model)
    try:
        yield
    finally:
        patches.undo()


def _forget_compiled(model: Any) -> None:
    model.train_function = model.test_function = model.predict_function = None
    if keras.backend.backend() == "jax":
        sys.modules["jax"].clear_caches()


def _as_in_inference(call: Any, *args: Any, **kwargs: Any) -> Any:
    bound = inspect.signature(call).bind(*args, **kwargs)
    bound.arguments["training"] = False
    return call(*bound.args, **bound.kwargs)


def _constant_draw(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Return half a deviation above the mean, so that a learned deviation still has a gradient."""
    drawn = original(*args, **kwargs)
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    if "stddev" in given:
        value = given["mean"] + given["stddev"] / 2
    else:
        value = (given["minval"] + (1 if given["maxval"] is None else given["maxval"])) / 2
    return keras.ops.zeros_like(drawn) + keras.ops.cast(value, drawn.dtype)
