"""`kerasprof doctor`: can this installation profile, and if not, what to do."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kerasprof.profile import Profile
from kerasprof.records.profile import accelerators
from kerasprof.tables.units import duration, share
from kerasprof.version import VERSION

_BACKENDS = {"tensorflow": "tensorflow", "jax": "'kerasprof[jax]'", "torch": "'kerasprof[torch]'"}
_PATIENCE_SECONDS = 300
_GOOD_COVERAGE = 0.8

# The probe runs in a process of its own, so that a framework that crashes can be reported.
PROBE_BATCH, PROBE_WIDTH = 64, 256
_PROBE = f"""
import json, sys
import numpy as np
import keras
import kerasprof

folder = sys.argv[1]
try:
    devices = keras.distribution.list_devices()
except Exception:
    devices = []
with open(folder + "/setting.json", "w") as file:
    json.dump({{"backend": keras.backend.backend(), "devices": list(map(str, devices))}}, file)
model = keras.Sequential([keras.Input(({PROBE_WIDTH},)), keras.layers.Dense({PROBE_WIDTH})])
model.compile("sgd", "mse")
data = np.ones((4 * {PROBE_BATCH}, {PROBE_WIDTH}), "float32")
profiler = kerasprof.KerasProfiler(steps=(2, 4), logdir=folder, outputs={{"console": False}})
model.fit(data, data, batch_size={PROBE_BATCH}, callbacks=[profiler], verbose=0)
"""


class Finding(NamedTuple):
    """The result of one check, and what to do if it failed."""

    what: str
    fix: str = ""
    """Empty if all is well."""


def add_to(commands: Any) -> None:
    summary = "check versions, backend, devices and the tracer with a tiny real profile"
    parser = commands.add_parser("doctor", help=summary, description=summary)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from kerasprof.outputs.console import new_console, print_lines
    from kerasprof.tables.terminal import sentence

    console, problems = new_console(), 0
    for check in (_versions, _probe):
        for what, fix in check():
            lines = sentence(
                f"{'FAIL' if fix else 'ok  '} {what}", console.width, "bold" * bool(fix)
            )
            print_lines(
                console, lines + (sentence(f"     Fix: {fix}", console.width) if fix else [])
            )
            problems += bool(fix)
    return 1 if problems else 0


def _versions() -> Iterator[Finding]:
    from importlib import metadata

    from packaging.requirements import Requirement

    yield Finding(f"kerasprof {VERSION} on Python {platform.python_version()}")
    try:
        required = [Requirement(line) for line in metadata.requires("kerasprof") or ()]
    except metadata.PackageNotFoundError:
        required = []
    good = {}
    for need in required:
        is_optional = bool(need.marker) and not need.marker.evaluate({"extra": ""})  # type: ignore[union-attr]
        if is_optional and need.name not in _BACKENDS:
            continue
        install = f"pip install '{need.name}{need.specifier}'"
        try:
            version = metadata.version(need.name)
        except metadata.PackageNotFoundError:
            # A framework may be there under another name, such as tensorflow-cpu.
            if not is_optional and need.name not in _BACKENDS:
                yield Finding(f"{need.name} is not installed", install)
            continue
        if need.specifier.contains(version, prereleases=True):
            good[need.name] = version
        else:
            yield Finding(f"{need.name} {version} is not {need.specifier}", install)
    if shown := [name for name in good if name in ("keras", "tensorboard", *_BACKENDS)]:
        yield Finding(f"Versions: {', '.join(f'{name} {good[name]}' for name in shown)}")


def _probe() -> Iterator[Finding]:
    from kerasprof.loading import load

    with tempfile.TemporaryDirectory(prefix="kerasprof-") as folder:
        try:
            done = subprocess.run(
                [sys.executable, "-c", _PROBE, folder],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE_SECONDS,
                env={"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ},
            )
        except subprocess.TimeoutExpired:
            yield Finding("A tiny model didn't train in five minutes", "Check the GPU's driver.")
            return
        last_words = (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1][
            :300
        ]
        if not (written := Path(folder, "setting.json")).exists():
            name = os.environ.get("KERAS_BACKEND", "tensorflow")
            install = f"pip install {_BACKENDS[name]}, or set" if name in _BACKENDS else "Set"
            fix = f"{install} KERAS_BACKEND to one of {', '.join(_BACKENDS)} that is installed."
            yield Finding(f"Keras doesn't import: {last_words}", fix)
            return
        setting = json.loads(written.read_text())
        yield from check_setting(setting["backend"], setting["devices"], _has_nvidia_gpu())
        if done.returncode or not any(Path(folder).glob("*.kprof")):
            warnings = [line for line in done.stderr.splitlines() if "KerasProfWarning" in line]
            why = (
                last_words
                if done.returncode or not warnings
                else warnings[0].partition("Warning: ")[2]
            )
            fix = "Check that the model trains without kerasprof, and upgrade Keras and kerasprof."
            yield Finding(f"A tiny model gave no profile: {why}", fix)
        else:
            yield from check_profile(load(folder), setting["devices"])


def _has_nvidia_gpu() -> bool:
    if (program := shutil.which("nvidia-smi")) is None:
        return False
    try:
        return b"GPU 0" in subprocess.run([program, "-L"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False


def check_setting(backend: str, devices: list[str], has_gpu: bool) -> Iterator[Finding]:
    fix = f"Set KERAS_BACKEND to one of {', '.join(_BACKENDS)} to get times by layer."
    yield Finding(f"Backend: {backend}", "" if backend in _BACKENDS else fix)
    if has_gpu and devices and not _accelerators(devices):
        yield Finding(
            f"Devices: this machine has a GPU, and {backend} sees only {', '.join(devices)}",
            f"Install {backend}'s CUDA build, and check CUDA_VISIBLE_DEVICES.",
        )
    else:
        yield Finding(f"Devices: {', '.join(devices) or 'not listed by this backend'}")


def _accelerators(devices: list[str]) -> list[str]:
    return [device for device in devices if not device.lower().startswith("cpu")]


def check_profile(profile: Profile, devices: list[str]) -> Iterator[Finding]:
    why = "; ".join([*profile.unknown.values(), *profile.notes])
    upgrade = "Upgrade kerasprof: it may not know this version of the framework."
    if profile.coverage is None:
        yield Finding(
            f"Tracer: no op was recorded ({why})", "Stop any other profiler and try again."
        )
    else:
        yield Finding(
            f"Tracer: {len(profile.ops)} ops in a step of {duration(profile.step_ms)}, "
            f"{share(profile.coverage)} of their time with a known owner",
            upgrade * (profile.coverage < _GOOD_COVERAGE),
        )
    if _accelerators(devices) and not accelerators(profile):
        yield Finding(
            f"Tracer: no kernel of {_accelerators(devices)[0]} was recorded",
            "On NVIDIA, put the CUPTI library of your CUDA version on LD_LIBRARY_PATH. In a "
            "container, or where the driver restricts profiling, ask for that permission.",
        )
    expected = 2 * PROBE_BATCH * PROBE_WIDTH**2
    if profile.forward_flops == expected:
        yield Finding("FLOPs: a Dense layer's count is exact")
    else:
        counted = profile.forward_flops if profile.forward_flops is not None else f"none ({why})"
        yield Finding(f"FLOPs: a Dense layer has {expected}, and the count is {counted}", upgrade)
