"""Put settings into a model, its loader and the arguments of each of its calls."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from kerasprof.errors import warn
from kerasprof.patches import Patches
from kerasprof.settings.grouping import why_grouping_changes
from kerasprof.settings.knob import Place, Settings
from kerasprof.settings.knobs import at
from kerasprof.settings.situation import Situation

METHODS = {"fit": "train", "evaluate": "test", "predict": "predict"}
"""Keras's calls, each with the word that its hooks and its step's function have in their names."""

_STEP_ARGUMENTS = ("steps_per_epoch", "validation_steps", "steps")
_UNGROUPED = "_kerasprof_ungrouped_functions"
_OWN_GROUP = "_kerasprof_own_steps_per_execution"

_patches = Patches()


def override_calls(keras: Any, settings: Settings) -> None:
    """From now on, each model runs with what `settings` holds at the time of the call."""
    _patches.around(keras.Model, "compile", functools.partial(_compile, settings))
    for method, kind in METHODS.items():
        _patches.around(keras.Model, method, functools.partial(_call, settings, kind))
        _patches.around(keras.Model, f"{kind}_on_batch", functools.partial(_batch, settings, kind))


def named_arguments(method: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The arguments of a call of a model's method, all by name, and without the model."""
    named = dict(inspect.signature(method).bind(*args, **kwargs).arguments)
    del named["self"]
    return {**named.pop("kwargs", {}), **named}


def fixed_steps(arguments: dict[str, Any]) -> dict[str, int]:
    return {name: int(arguments[name]) for name in _STEP_ARGUMENTS if arguments.get(name)}


def _compile(settings: Settings, original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(model, *args, **kwargs)
    vars(model).pop(_UNGROUPED, None)
    vars(model).pop(_OWN_GROUP, None)
    _configure(model, settings)
    return result


def _configure(model: Any, settings: Settings) -> None:
    """Set what `compile` takes. A model that only predicts may never be compiled."""
    vars(model).setdefault(_OWN_GROUP, model.steps_per_execution)
    wanted = at(Place.COMPILE, settings)
    if wanted.get("jit_compile"):
        wanted.setdefault("run_eagerly", False)
        for layer in model._flatten_layers():
            layer.supports_jit = True
    if wanted.get("run_eagerly"):
        wanted["jit_compile"] = False
    elif "run_eagerly" in wanted and model.run_eagerly:
        wanted.setdefault("jit_compile", model._resolve_auto_jit_compile())
    for name, value in wanted.items():
        before = getattr(model, name)
        if before != value:
            setattr(model, name, value)
        if getattr(model, name) != before:
            model.train_function = model.test_function = model.predict_function = None


def _call(settings: Settings, kind: str, original: Any, *args: Any, **kwargs: Any) -> Any:
    model, arguments = args[0], named_arguments(original, *args, **kwargs)
    if arguments.get("_use_cached_eval_dataset"):
        return original(model, **arguments)
    _configure(model, settings)
    if group := settings.get("steps_per_execution"):
        _warn_of_grouping(group, model, kind, arguments)
    if "batch_size" in settings and is_arrays(arguments.get("x")):
        arguments["batch_size"] = settings["batch_size"]
    with contextlib.ExitStack() as stack:
        for name in {"x", "validation_data"} & arguments.keys():
            arguments[name] = stack.enter_context(_loader_with(settings, arguments[name]))
        return original(model, **arguments)


def _warn_of_grouping(group: int, model: Any, kind: str, arguments: dict[str, Any]) -> None:
    from kerasprof.live_model.callbacks import acting_on_batches

    situation = Situation(
        steps_per_execution=vars(model)[_OWN_GROUP],
        fixed_steps=fixed_steps(arguments),
        batch_callbacks=acting_on_batches(arguments.get("callbacks"), kind),
    )
    if why := why_grouping_changes(group, situation):
        warn(f"the setting steps_per_execution={group} changes this call: {why}.")


def _batch(settings: Settings, kind: str, original: Any, model: Any, *a: Any, **k: Any) -> Any:
    """With `steps_per_execution`, JAX's `train_on_batch` would take each sample for a batch."""
    _configure(model, settings)
    if "steps_per_execution" not in settings:
        return original(model, *a, **k)
    name, ungrouped = f"{kind}_function", vars(model).setdefault(_UNGROUPED, {})
    grouped = getattr(model, name)
    model.steps_per_execution = 1
    setattr(model, name, ungrouped.get(name))
    try:
        return original(model, *a, **k)
    finally:
        ungrouped[name] = getattr(model, name)
        model.steps_per_execution = settings["steps_per_execution"]
        setattr(model, name, grouped)


def is_arrays(x: Any) -> bool:
    from keras.src.trainers.data_adapters.array_data_adapter import can_convert_arrays

    return x is not None and bool(can_convert_arrays(x))


@contextlib.contextmanager
def _loader_with(settings: Settings, loader: Any) -> Iterator[Any]:
    from kerasprof.live_model.loaders import describe_loader

    source = describe_loader(loader).get("source")
    if source == "PyDataset":
        # The script's callbacks may hold this very object, so it isn't copied.
        before = {name: getattr(loader, name) for name in ("workers", "use_multiprocessing")}
        try:
            for name, value in before.items():
                setattr(loader, name, settings.get(name, value))
            yield loader
        finally:
            for name, value in before.items():
                setattr(loader, name, value)
    elif source == "DataLoader" and settings.keys() & {"num_workers", "persistent_workers"}:
        workers = settings.get("num_workers", loader.num_workers)
        persists = settings.get("persistent_workers", loader.persistent_workers)
        yield data_loader_with(
            loader,
            num_workers=workers,
            persistent_workers=persists and workers > 0,
            prefetch_factor=(loader.prefetch_factor or 2) if workers else None,
        )
    elif source == "tf.data" and settings.get("prefetch"):
        yield loader.prefetch(-1)  # tf.data.AUTOTUNE
    else:
        yield loader


def data_loader_with(loader: Any, **attributes: Any) -> Any:
    """A copy of a `DataLoader`, which refuses most changes once it is made."""
    changed = copy.copy(loader)
    vars(changed).update(attributes, _iterator=None)
    return changed
