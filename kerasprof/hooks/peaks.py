"""The device's peak FLOP/s and memory bandwidth: measured once, outside any window, and cached."""

import contextlib
import os
import platform
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import msgspec
import numpy as np

from kerasprof.backends.protocol import Backend
from kerasprof.config.peaks import ANY_DTYPE, PeaksConfig
from kerasprof.errors import one_line
from kerasprof.files import write_whole
from kerasprof.profile import Profile
from kerasprof.records import unknowns
from kerasprof.records.resources import Peaks

_BANDWIDTH = "bytes"
_MEASURED_DTYPES = ("float64", "float32", "float16", "bfloat16")
_SECONDS_EACH = 0.4
_known: dict[Path, dict[str, dict[str, float]]] = {}


def add_peaks(profile: Profile, backend: Backend, config: PeaksConfig | None) -> None:
    if config is None:
        profile.unknown[unknowns.DEVICE_PEAKS] = "the config has `peaks: false`"
        return
    if not profile.counted_ops:
        return
    used = {op.dtype for op in profile.counted_ops if op.flops or op.elementwise_flops}
    dtypes = sorted({"float32", *used.intersection(_MEASURED_DTYPES)})
    given = dict(config.flops_per_second)
    if (rate := given.pop(ANY_DTYPE, None)) is not None:
        given = dict.fromkeys([*dtypes, *used], rate) | given
    # Another machine's rates are never filled up with this one's.
    wanted = [*([] if given else dtypes), *([] if config.bytes_per_second else [_BANDWIDTH])]
    here = next(iter(backend.accelerators().values()), None) or _processor()
    try:
        measured = _rates(
            f"{here}, {backend.name} {backend.versions().get(backend.name)}", wanted, backend
        )
    except Exception as error:
        profile.unknown[unknowns.DEVICE_PEAKS] = f"measuring them failed ({one_line(error)})"
        return
    is_given = bool(given or config.bytes_per_second)
    profile.peaks = Peaks(
        config.device or (here if wanted else "the config's device"),
        given or {dtype: measured[dtype] for dtype in dtypes},
        config.bytes_per_second or measured[_BANDWIDTH],
        "config" if is_given else "measured",
    )
    if is_given and wanted:
        other = "memory bandwidth" if given else "peak FLOP/s"
        profile.notes.append(f"The config gives no {other}, so this machine's was measured.")


def cache_file() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home) / "kerasprof" / "peaks.json"


def _processor() -> str:
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as info:
        name = (
            next(line for line in info if line.startswith("model name")).partition(":")[2].strip()
        )
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name}, {cores} cores"


def _rates(device: str, wanted: list[str], backend: Backend) -> dict[str, float]:
    path = cache_file()
    try:
        devices = msgspec.json.decode(path.read_bytes(), type=dict[str, dict[str, float]])
    except (OSError, msgspec.MsgspecError):
        devices = _known.get(path, {})  # Where the cache can't be written, this process remembers.
    rates = devices[device] = {
        k: rate for k, rate in devices.get(device, {}).items() if rate >= 1e6
    }
    if missing := [name for name in wanted if name not in rates]:
        with backend.outside_compilation():
            rates |= {
                n: _bandwidth(backend) if n == _BANDWIDTH else _flops(n, backend) for n in missing
            }
        try:
            write_whole(path, msgspec.json.format(msgspec.json.encode(devices)))
        except OSError:
            _known[path] = devices
    return rates


def _best_seconds(run: Callable[[], Any], backend: Backend, budget: float) -> float:
    """Of one run. A device gets several at a time, so that launching them is hidden."""
    queued = 8 if backend.accelerators() else 1
    backend.wait(run())
    times: list[float] = []
    while len(times) < 2 or sum(times) < budget:
        start = time.perf_counter()
        for _ in range(queued):
            result = run()
        backend.wait(result)
        times.append(time.perf_counter() - start)
    return min(times) / queued


def _flops(dtype: str, backend: Backend) -> float:
    """Square products, larger each time, until one is slow enough to tell."""
    best = 0.0
    for size in (256, 512, 1024, 2048, 4096):
        # A generator of its own, so that the user's random numbers stay as they were.
        values = np.random.default_rng(0).random((size, size), "float32") - 0.5
        matrix = keras.ops.cast(keras.ops.convert_to_tensor(values), dtype)
        seconds = _best_seconds(
            partial(keras.ops.matmul, matrix, matrix), backend, _SECONDS_EACH / 3
        )
        best = max(best, 2 * size**3 / seconds)
        if seconds > 0.02:
            break
    return best


def _bandwidth(backend: Backend) -> float:
    """Over an array that no cache holds. A copy pays for fresh pages and a sum doesn't: take the better."""
    size = 1 << (27 if backend.accelerators() else 26)
    array = keras.ops.ones((size // 1024, 1024), "float32")
    reading = _best_seconds(partial(keras.ops.sum, array, axis=1), backend, _SECONDS_EACH / 2)
    copying = _best_seconds(partial(keras.ops.negative, array), backend, _SECONDS_EACH / 2)
    return 4 * size * max(1 / reading, 2 / copying)
