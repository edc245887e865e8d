"""Hydra's overrides, as a profile keeps them."""

import re
from collections.abc import Iterable

from kerasprof.remote.urls import shown

_SECRET = re.compile(r"passw|secret|credential|apikey|(^|[._])(token|key)$")


def overrides_by_key(typed: Iterable[object]) -> dict[str, str]:
    """A profile gets passed around, so the value of what is named like a secret is left out."""
    found = {}
    for override in map(str, typed):
        key, _, value = override.lstrip("+~").partition("=")
        value = "***" if _SECRET.search(key.lower()) else shown(value)
        found[key] = "(removed)" if override.startswith("~") else value
    return found
