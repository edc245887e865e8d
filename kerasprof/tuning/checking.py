"""Hold each trial's evidence against the baseline's."""

from collections.abc import Callable

from kerasprof.results.records import Verdict
from kerasprof.settings.knob import Level, Place, Settings
from kerasprof.settings.knobs import KNOBS, at
from kerasprof.settings.situation import Situation
from kerasprof.trial_files import Evidence
from kerasprof.trials.run import Run
from kerasprof.tuning import sameness

Objection = tuple[Verdict, str]


def loader_settings(settings: Settings) -> Settings:
    return at(Place.LOADER, settings) | at(Place.PIPELINE, settings)


class Checker:
    """Decides whether a trial trains as the baseline does, as far as `allow` demands."""

    def __init__(
        self, first: Run, own: Situation, allow: Level, replay_again: Callable[[], Evidence | None]
    ) -> None:
        """`replay_again` gives the baseline's evidence from another process."""
        self._failed, self._own, self._allow = first.failed_jobs, own, allow
        reference = first.evidence or Evidence([], {})
        self._attempts, self._loaders = list(reference.attempts), reference.loaders
        self._replay_again = replay_again
        moved = (
            sameness.differences(self._attempts[0], reference.nudged) if reference.nudged else None
        )
        self._rounding = sameness.rounding_tolerance(own.has_gpu or "16" in own.dtype_policy, moved)
        self._sound_loaders: list[Settings] = [{}]
        self.leeway: dict[str, str] = {}
        """What only the level `training` let pass, by the settings in their `repr`."""

    def is_new_loader(self, settings: Settings) -> bool:
        return loader_settings(settings) not in self._sound_loaders

    def objection(self, settings: Settings, run: Run) -> Objection | None:
        assert run.situation is not None
        if why := self._why_call_differs(settings, run.situation):
            return Verdict.CHANGED_RESULTS, why
        if self.is_new_loader(settings):
            if objection := self._loader_objection(settings, run):
                return objection
            self._sound_loaders.append(loader_settings(settings))
        return self._numbers_objection(settings, run)

    def _why_call_differs(self, settings: Settings, seen: Situation) -> str:
        own = self._own
        if seen.epoch_batches != own.epoch_batches and "batch_size" not in settings:
            return f"an epoch has {seen.epoch_batches} batches in place of {own.epoch_batches}"
        if own.steered_attributes and seen.reads_python_once != own.reads_python_once:
            names = " and ".join(own.steered_attributes)
            return f"a callback sets {names}, which an eager step sees and a compiled one doesn't"
        return ""

    def _loader_objection(self, settings: Settings, run: Run) -> Objection | None:
        if why := self._failed.get("loader") or run.failed_jobs.get("loader"):
            return Verdict.SKIPPED, f"its batches could not be checked ({why})"
        assert run.evidence is not None
        has_workers = bool(at(Place.LOADER, settings))
        level = self._allow if has_workers else Level.ROUNDING
        for name, reference in self._loaders.items():
            steps = "validation_steps" if name == "validation_data" else "steps_per_epoch"
            is_whole = reference.is_stream and not self._own.fixed_steps.keys() & {steps, "steps"}
            if why := sameness.why_batches_differ(
                reference, run.evidence.loaders[name], level, is_whole
            ):
                return Verdict.CHANGED_RESULTS, why if name == "x" else f"in validation, {why}"
        return None

    def _numbers_objection(self, settings: Settings, run: Run) -> Objection | None:
        if not self._attempts:
            return (Verdict.SKIPPED, self._no_reference) if self._allow is Level.EXACT else None
        if not (run.evidence and run.evidence.attempts):
            return (
                Verdict.FAILED,
                f"its results could not be checked ({run.failed_jobs.get('replay')})",
            )
        attempts = run.evidence.attempts

        def why_at(level: Level) -> str:
            return sameness.why_numbers_differ(self._attempts, attempts, level, self._rounding)

        # A model with a constant that is drawn anew in each process differs from itself too.
        if why_at(self._allow) and len(self._attempts) == 2 and (again := self._replay_again()):
            self._attempts += again.attempts
        if self._allow is Level.EXACT and any(sameness.own_noise(self._attempts)):
            return Verdict.SKIPPED, "the baseline differs from itself, so no bit can be held equal"
        if why := why_at(self._allow):
            return Verdict.CHANGED_RESULTS, why
        if self._allow is Level.TRAINING and all(KNOBS[n].level < Level.TRAINING for n in settings):
            self.leeway[repr(settings)] = why_at(Level.ROUNDING).partition(", where")[0]
        return None

    @property
    def _no_reference(self) -> str:
        return f"the baseline's outputs and updates could not be had ({self._failed.get('replay')})"

    def doubt(self) -> str:
        """What keeps the check of the results from being a full one, if anything does."""
        if not self._attempts:
            return f"The results were not compared, as {self._no_reference}."
        noise = sameness.own_noise(self._attempts)
        if sameness.exceeds(noise, self._rounding):
            return (
                "The model has randomness or state that could not be fixed. The baseline differs "
                f"from itself by {max(noise):.2g} of its results, so only a larger change would show."
            )
        return ""
