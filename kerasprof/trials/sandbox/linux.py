"""The calls of the Linux kernel that Python 3.11 has no function for."""

import ctypes
import os
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: Any) -> int:
    """Call a function of the C library, and raise its error as an `OSError`."""
    result = getattr(_libc, name)(*map(_for_c, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return int(result)


def _for_c(value: Any) -> Any:
    if isinstance(value, int):
        return ctypes.c_long(value)
    return os.fsencode(value) if isinstance(value, str | os.PathLike) else value
