"""How many steps of each phase the example runs, so that it stops soon after the last window."""

import math
from dataclasses import dataclass

from omegaconf import OmegaConf

SPARE_STEPS = 5  # Untraced, for the report to compare the traced ones with.
STEPS_WITHOUT_A_PROFILER = 30
STEPS_IF_ENDLESS = 300
STEPS_PER_EPOCH = 100  # Only where a window is given by its epoch.
MAX_BATCHES = 1000  # In memory. A longer run goes over them again.


@dataclass
class Plan:
    steps: dict[str, int]
    """For each phase to run, the steps that its windows need."""
    steps_per_epoch: int | None
    epochs: int | None

    @property
    def batches(self):
        """How much data that takes."""
        return self.steps_per_epoch or min(max(self.steps.values()) + SPARE_STEPS, MAX_BATCHES)

    def of(self, phase, available):
        """The batches in one pass over the data, and the number of passes."""
        wanted = self.steps[phase] + SPARE_STEPS
        if phase == "train" and (self.steps_per_epoch or self.epochs):
            wanted = self.steps_per_epoch or available
        batches = min(wanted, available)
        epochs = self.epochs if phase == "train" else None
        return batches, epochs or math.ceil(self.steps[phase] / batches)


def plan_run(cfg, profiler):
    # The profiler's own keys spell one window too.
    listed = [cfg.get("profiler"), *(OmegaConf.select(cfg, "profiler.windows") or [])]
    windows = [window for window in listed if OmegaConf.is_dict(window)]
    by_epoch = any(window.get("epoch") for window in windows)
    steps_per_epoch = cfg.steps_per_epoch or (STEPS_PER_EPOCH if by_epoch else None)

    # A window with no phase of its own is met by training.
    phases = {"train", *(window.get("phase") for window in windows)}
    steps = {}
    for phase in ("train", "evaluate", "predict"):
        last = profiler.last_step(phase, steps_per_epoch) if phase in phases else 0
        if last != 0:
            steps[phase] = last or STEPS_IF_ENDLESS
    if "train" not in steps and (cfg.epochs or not steps):
        steps = {"train": STEPS_WITHOUT_A_PROFILER - SPARE_STEPS, **steps}
    return Plan(steps, steps_per_epoch, cfg.epochs)
