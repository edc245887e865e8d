"""One adapter for each framework. Only these, `live_model` and `hooks` import a framework."""

import importlib
from functools import cache

from kerasprof.backends import untraceable
from kerasprof.backends.protocol import Backend

_TRACEABLE = ("tensorflow", "jax", "torch")


@cache
def current_backend() -> Backend:
    """The adapter for the backend that Keras runs on, which is fixed once Keras is imported."""
    import keras

    name = keras.backend.backend()
    if name not in _TRACEABLE:
        return untraceable.backend(name)
    return importlib.import_module(f"kerasprof.backends.{name}").backend()
