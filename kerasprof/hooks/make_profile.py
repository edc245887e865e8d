"""From a window's takes and the live model to its `Profile`."""

import contextlib
from typing import TYPE_CHECKING, Any

import keras

from kerasprof.analysis.build import build_profile
from kerasprof.analysis.plain_scopes import model_resolver
from kerasprof.analysis.recording import Recording, Segment
from kerasprof.backends.protocol import Backend
from kerasprof.config.schema import Config
from kerasprof.hooks.analyze import static_program
from kerasprof.hooks.marking import marking
from kerasprof.hooks.peaks import add_peaks
from kerasprof.hooks.schedule import Target
from kerasprof.hooks.setting import describe_setting
from kerasprof.hooks.tracing import Take
from kerasprof.live_model.describe_model import describe_models
from kerasprof.profile import Profile
from kerasprof.records import unknowns
from kerasprof.records.step_numbers import describe_steps
from kerasprof.traces.program import Program

if TYPE_CHECKING:
    from kerasprof.hooks.engine import Phase


def make_profile(
    phase: "Phase",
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
    if phase.inputs:
        _count_apart(segments, phase, models[0])
    hand_written = phase.name == "custom"
    profile = Profile.of(
        build_profile(Recording(phase.name, tree, segments, hand_written, backend.name))
    )

    profile.settings |= phase.loader
    profile.input_source = profile.settings.pop("source", None)
    describe_setting(profile, backend, models)
    add_peaks(profile, backend, config.peaks)
    profile.worker, profile.workers = backend.worker(models)
    profile.replicas = backend.replicas(models)
    if profile.replicas > 1:
        profile.figures_for = backend.figures_for(profile.workers, profile.replicas)
    if backend.asynchronous and not phase.step_times.count and not phase.loader:
        profile.unknown[unknowns.UNTRACED_TIMES] = (
            "a call returns before the device is done, and kerasprof doesn't wait outside a window. "
            "So the run's steps may count only the time to queue them"
        )
    numbers = [step.number for step in profile.steps]
    profile.cold = numbers[:1] == [1]
    if set(numbers) - set(target.numbers):
        profile.notes.append(
            f"steps_per_execution runs several batches at once, so the window was widened from "
            f"{describe_steps(target.numbers)} to {describe_steps(numbers)}. Figures are per batch."
        )
    if marking.missing:
        profile.notes.append(
            f"This version of the framework lacks {', '.join(marking.missing)}, so some "
            "time may be unattributed. Upgrade kerasprof."
        )
    return profile


def _count_apart(segments: list[Segment], phase: "Phase", model: Any) -> None:
    """A compiler that hides its ops: list them from the model's definition, at the batches' shapes."""
    listed: dict[str, Program] = {}

    def program(specs: Any) -> Program:
        key = str(
            [(spec.shape, spec.dtype) for spec in keras.tree.flatten(specs) if spec is not None]
        )
        if key not in listed:
            listed[key] = static_program(model, specs, training=phase.name == "train")
        return listed[key]

    for segment in segments:
        for number in segment.programs.keys() & phase.inputs.keys():
            with contextlib.suppress(Exception):  # Its FLOPs stay unknown.
                segment.programs[number] = [*map(program, phase.inputs[number])]
