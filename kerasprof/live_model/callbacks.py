"""What a call's callbacks do: which act on every batch, and which are sure to write nothing."""

from typing import Any

import keras

_WRITING_NOTHING = (
    "EarlyStopping",
    "History",
    "LearningRateScheduler",
    "ProgbarLogger",
    "ReduceLROnPlateau",
    "SwapEMAWeights",
    "TerminateOnNaN",
)
_FREQUENCIES = {
    "BackupAndRestore": "save_freq",
    "ModelCheckpoint": "save_freq",
    "OrbaxCheckpoint": "save_freq",
    "TensorBoard": "update_freq",
}
"""These have hooks for batches, which do nothing while this option is `epoch`."""


def members_of(callbacks: Any) -> list[Any]:
    """From anything that a call takes as `callbacks`."""
    if isinstance(callbacks, keras.callbacks.CallbackList):
        return list(callbacks.callbacks)
    return keras.tree.flatten(callbacks) if callbacks else []


def _name_in_keras(callback: Any) -> str | None:
    """`None` for a class of the user's, also for a subclass of one of Keras's."""
    name = type(callback).__name__
    return name if type(callback) is getattr(keras.callbacks, name, None) else None


def writes_nothing(callback: Any) -> bool:
    return _name_in_keras(callback) in _WRITING_NOTHING


def does_something(callback: Any, hook: str) -> bool:
    """Whether the callback has a hook of its own under this name or under its older one."""
    names = {hook, hook.replace("train_batch", "batch")}
    inherited = vars(keras.callbacks.Callback)
    return any(
        getattr(getattr(callback, n, None), "__func__", None) is not inherited[n] for n in names
    )


def acting_on_batches(callbacks: Any, kind: str) -> tuple[str, ...]:
    """The classes of the callbacks whose work depends on being called for every batch."""
    kinds = ("train", "test") if kind == "train" else (kind,)
    hooks = [f"on_{each}_batch_{moment}" for each in kinds for moment in ("begin", "end")]
    acting = (
        type(callback).__name__
        for callback in members_of(callbacks)
        if any(does_something(callback, hook) for hook in hooks) and not _is_indifferent(callback)
    )
    return tuple(dict.fromkeys(acting))


def _is_indifferent(callback: Any) -> bool:
    name = _name_in_keras(callback)
    if name in _FREQUENCIES:
        return bool(getattr(callback, _FREQUENCIES[name], None) == "epoch")
    return name == "ProgbarLogger" or type(callback).__module__.startswith("kerasprof.")
