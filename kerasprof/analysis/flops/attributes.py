"""An op's attributes as plain data for a capture, and as the framework's own for a user's formula."""

import numbers
import secrets
import weakref
from collections.abc import Mapping
from typing import Any

_TOKEN = "kerasprof:original"


class _Attributes(dict[Any, Any]):
    """Plain attributes that keep the framework's own alive for as long as their capture lives."""

    original: Mapping[Any, Any]


_captured: weakref.WeakValueDictionary[str, _Attributes] = weakref.WeakValueDictionary()


def plain(value: Any) -> Any:
    """Numbers, text and collections of them. Any other object becomes its name, or `None`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    name = getattr(value, "name", None)
    return name if isinstance(name, str) else None


def with_original(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    captured = _Attributes(plain(attrs), **{_TOKEN: secrets.token_hex(8)})
    captured.original = attrs
    _captured[captured[_TOKEN]] = captured
    return captured


def original_of(attrs: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """The framework's own attributes, if this is the process that captured them."""
    captured = _captured.get(attrs.get(_TOKEN, ""))
    return attrs if captured is None else captured.original
