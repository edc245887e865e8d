"""What a profile says about where and how its model ran."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras

from kerasprof.analysis.build import forget_op_times
from kerasprof.backends.protocol import Backend
from kerasprof.profile import Profile
from kerasprof.records import unknowns
from kerasprof.records.profile import Device
from kerasprof.records.resources import HOST


def describe_setting(profile: Profile, backend: Backend, models: Sequence[Any]) -> None:
    profile.backend = backend.name
    profile.versions |= {"python": platform.python_version(), "keras": keras.__version__}
    profile.versions |= backend.versions()
    for model in models[:1]:
        if (optimizer := getattr(model, "optimizer", None)) is not None:
            profile.settings["optimizer"] = type(
                getattr(optimizer, "inner_optimizer", optimizer)
            ).__name__
        profile.settings["steps_per_execution"] = str(getattr(model, "steps_per_execution", 1))
        profile.settings["run_eagerly"] = str(bool(getattr(model, "run_eagerly", False))).lower()
    profile.settings["data_format"] = keras.config.image_data_format()
    accelerators = backend.accelerators()
    for name, device in profile.devices.items():
        profile.devices[name] = replace(
            device, description=accelerators.get(name, device.description)
        )
    used = [name for name in profile.devices if name != HOST]
    if accelerators and not used and profile.steps and backend.runs_on_accelerator(models):
        used = [next(iter(accelerators))]
        _without_accelerator_times(profile, used[0], accelerators[used[0]])
    profile.device = (
        ", ".join(used or (list(accelerators)[:1] if not profile.steps else [])) or HOST
    )


def _without_accelerator_times(profile: Profile, name: str, description: str) -> None:
    """The host's launches are no measure of what the device did."""
    profile.unknown[unknowns.TIME_BY_LAYER] = (
        f"{name} is in use, but its tracer gave nothing. Install CUPTI (it comes with the "
        "framework's CUDA packages), allow GPU profiling (the driver's "
        "NVreg_RestrictProfilingToAdminUsers=0), and close other GPU profilers"
    )
    forget_op_times(profile)
    profile.devices = {name: Device(None, None, None, description=description)}
