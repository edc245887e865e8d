"""Call a function once somebody else has imported Keras."""

import contextlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Iterator
from typing import Any

# Each imports the other, so Keras is whole only when the outermost import has ended.
_PACKAGES = ("keras", "tensorflow")


class _Watcher(importlib.abc.MetaPathFinder):
    """An import hook that acts once a module has been imported."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action: Callable[[], None] | None = action
        self._depth = 0

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in _PACKAGES or self._action is None:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        loader: Any = spec and spec.loader
        if isinstance(loader, importlib.machinery.SourceFileLoader):
            execute = loader.exec_module
            loader.exec_module = lambda module: self._execute(execute, module)  # type: ignore[method-assign]
        return spec

    def _execute(self, execute: Callable[[Any], None], module: Any) -> None:
        self._depth += 1
        try:
            execute(module)
        finally:
            self._depth -= 1
        self.check()

    def check(self) -> None:
        if self._action and not self._depth and "keras" in sys.modules:
            action, self._action = self._action, None
            action()


@contextlib.contextmanager
def after_keras_import(action: Callable[[], None]) -> Iterator[None]:
    watcher = _Watcher(action)
    watcher.check()
    sys.meta_path.insert(0, watcher)
    try:
        yield
    finally:
        sys.meta_path.remove(watcher)
