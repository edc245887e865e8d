"""The typed config, checked in full before training starts."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from kerasprof.config.peaks import PeaksConfig, parse_peaks
from kerasprof.config.presets import hydra_run_directory
from kerasprof.config.sources import merge, plain, read_source
from kerasprof.config.windows import WINDOW_KEYS, Window, check_apart, parse_window
from kerasprof.errors import KerasProfError, unknown_name
from kerasprof.outputs.catalog import OutputOptions, parse_outputs
from kerasprof.views.parse import parse_query
from kerasprof.views.parts.query import Query

KEYS = (*WINDOW_KEYS, "windows", "views", "outputs", "peaks", "python", "logdir")


@dataclass(frozen=True)
class Config:
    """A profiler's config, checked and with every default filled in."""

    windows: tuple[Window, ...]
    views: tuple[Query, ...]
    outputs: Mapping[str, OutputOptions]
    """The outputs that are switched on, by name."""
    logdir: Path
    peaks: PeaksConfig | None
    samples_python: bool


def load_config(source: Any = None, **overrides: Any) -> Config:
    """`overrides` win over `source`, which wins over the `default` preset."""
    settings = merge(read_source("default"), read_source(source))
    overrides = plain(overrides)
    if overrides.get("windows") is not None:
        settings.update(dict.fromkeys(WINDOW_KEYS))
    elif overrides.get("steps") is not None or overrides.get("at") is not None:
        settings.update(steps=None, at=None)
    settings = merge(settings, {k: v for k, v in overrides.items() if v is not None})
    for key in (*settings, *overrides):
        if key not in KEYS:
            raise unknown_name("key", key, KEYS, "the profiler's config")
    if settings["outputs"] is False:
        settings["outputs"] = {}
    views = tuple(
        parse_query(raw, f"views[{i}]") for i, raw in enumerate(as_list(settings["views"]))
    )
    return Config(
        windows=_windows(settings),
        views=views,
        outputs=parse_outputs(settings["outputs"], views),
        logdir=parse_logdir(settings["logdir"]),
        peaks=parse_peaks(settings["peaks"]),
        samples_python=_switch(settings["python"], "python"),
    )


def _switch(value: Any, key: str) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false", "none"):
        raise KerasProfError(f"{key} must be true or false, not {value!r}.")
    return word != "false"


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _windows(settings: Mapping[str, Any]) -> tuple[Window, ...]:
    listed = as_list(settings["windows"])
    windows = [parse_window(raw, f"windows[{i}].") for i, raw in enumerate(listed)]
    short = {key: settings[key] for key in WINDOW_KEYS if settings[key] is not None}
    if short.keys() == {"phase"} and windows:
        phase = parse_window(short, "").phase
        windows = [replace(window, phase=phase) for window in windows]
    elif short:
        phases = {window.phase for window in windows}
        kept: dict[str, Any] = {"phase": phases.pop()} if len(phases) == 1 else {}
        if len(windows) == 1 and not short.keys() & {"steps", "at"}:
            kept = vars(windows[0])
        windows = [parse_window({**kept, **short}, "")]
    check_apart(windows)
    return tuple(windows) or (Window(),)


def parse_logdir(value: Any, prefix: str = "") -> Path:
    """Left out, it is Hydra's folder, or a new one under `logs` whose name begins with `prefix`."""
    if value is None:
        stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")[:-3]
        return hydra_run_directory() or Path.cwd() / "logs" / f"{prefix}{stamp}"
    if isinstance(value, bool) or not isinstance(value, str | int | os.PathLike):
        raise KerasProfError(f"logdir must be a folder's path, not {value!r}.")
    text = str(value) if isinstance(value, int) else os.fspath(value)
    if "://" in text or "\0" in text:
        raise KerasProfError(f"logdir is {text!r}, but it must be a folder on this machine.")
    # Absolute, so that a later change of directory can't scatter one run's files.
    return Path(text).expanduser().absolute()
