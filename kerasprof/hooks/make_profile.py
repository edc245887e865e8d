"""From a window's takes and the live model to its `Profile`."""

import platform
from typing import Any

import keras

from kerasprof.analysis.build import build_profile
from kerasprof.analysis.plain_scopes import model_resolver
from kerasprof.analysis.recording import Recording
from kerasprof.backends.protocol import Backend
from kerasprof.config.schema import Config
from kerasprof.config.windows import describe_steps
from kerasprof.hooks.describe_model import describe_models
from kerasprof.hooks.marking import marking
from kerasprof.hooks.schedule import Target
from kerasprof.hooks.tracing import Take
from kerasprof.profile import Profile
from kerasprof.traces.records import HOST


def make_profile(
    phase: str,
    models: list[Any],
    takes: list[Take],
    target: Target,
    backend: Backend,
    config: Config,
) -> Profile:
    optimizers = [
        *marking.optimizers,
        *filter(None, (getattr(m, "optimizer", None) for m in models)),
    ]
    tree = describe_models(models, optimizers)
    resolve = model_resolver(tree, {optimizer.name for optimizer in optimizers})
    segments = [take.tracer.read(take.executions, resolve) for take in takes]
    profile = build_profile(Recording(phase, tree, segments, hand_written=phase == "custom"))

    describe_setting(profile, backend)
    profile.worker, profile.workers = backend.worker(models)
    profile.replicas = backend.replicas(models)
    numbers = [step.number for step in profile.steps]
    profile.cold = numbers[:1] == [1]
    if set(numbers) - set(target.numbers):
        profile.notes.append(
            f"steps_per_execution runs several batches at once, so the window was widened from "
            f"{describe_steps(target.numbers)} to {describe_steps(numbers)}. Figures are per batch."
        )
    if marking.patches.missing:
        profile.notes.append(
            f"This version of the framework lacks {', '.join(marking.patches.missing)}, so some "
            "time may be unattributed. Upgrade kerasprof."
        )
    return profile


def describe_setting(profile: Profile, backend: Backend) -> None:
    profile.backend = backend.name
    profile.versions |= {"python": platform.python_version(), "keras": keras.__version__}
    profile.versions |= backend.versions()
    profile.device = ", ".join(name for name in profile.devices if name != HOST) or HOST
