"""Temporary replacements of other people's functions."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

_ABSENT = object()


@dataclass(slots=True)
class _Patch:
    replaced: Any
    active: bool = True


def _patch_of(function: Any) -> _Patch | None:
    # `functools.wraps` copies attributes, so another's wrapper around ours has this one too.
    owner, patch = getattr(function, "_kerasprof_patch", (None, None))
    return patch if owner == id(function) else None


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []
        self.missing: list[str] = []
        """What a framework no longer has. What needed it is unknown, and the rest still works."""

    def around(self, holder: Any, name: str, hook: Callable[..., Any]) -> None:
        """Have `hook(original, *args, **kwargs)` stand for `holder.name` until `undo`."""
        original = getattr(holder, name, None)
        if original is None:
            self.missing.append(f"{getattr(holder, '__name__', type(holder).__name__)}.{name}")
            return
        patch = _Patch(vars(holder).get(name, _ABSENT))

        def patched(*args: Any, **kwargs: Any) -> Any:
            # Whoever patched on top of this, or kept a reference, gets the original's behaviour.
            return hook(original, *args, **kwargs) if patch.active else original(*args, **kwargs)

        # With the original's module name, AutoGraph treats it as it treats the original.
        functools.update_wrapper(patched, original)
        patched._kerasprof_patch = id(patched), patch  # type: ignore[attr-defined]

        def undo() -> None:
            patch.active = False
            # Patches that lie on each other may end in any order.
            while (top := _patch_of(vars(holder).get(name))) and not top.active:
                _put(holder, name, top.replaced)

        _put(holder, name, patched)
        self._undo.append(undo)

    def around_all(self, base: type, name: str, hook: Callable[..., Any]) -> None:
        """`around`, on `base` and on each subclass that has its own plain method `name`."""
        for cls in dict.fromkeys(_family(base)):
            method = vars(cls).get(name)
            if callable(method) and type(method).__name__ == "function":
                self.around(cls, name, hook)

    def on_undo(self, undo: Callable[[], None]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()


def _put(holder: Any, name: str, value: Any) -> None:
    if isinstance(holder, type):
        delattr(holder, name) if value is _ABSENT else setattr(holder, name, value)
    elif value is _ABSENT:
        del vars(holder)[name]
    else:
        # Past `__setattr__`, where a Keras model would track the value.
        vars(holder)[name] = value


def _family(cls: Any) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _family(subclass)
