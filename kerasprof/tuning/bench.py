"""Try one combination of settings, and judge it against the baseline."""

import dataclasses
import importlib.util
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from kerasprof.host.limits import allowed_cores, cpu_quota
from kerasprof.settings.knob import Level, Place, Settings
from kerasprof.settings.knobs import KNOBS, at, in_order
from kerasprof.settings.situation import Situation
from kerasprof.trial_files import Jobs, Order
from kerasprof.trials.command import Command
from kerasprof.trials.rounds import profile_steps
from kerasprof.trials.run import Ending, Run
from kerasprof.trials.runner import Runner
from kerasprof.tuning import sameness
from kerasprof.tuning.config import TuneConfig
from kerasprof.tuning.result import Trial, Verdict

NOTICEABLE = 1.06
"""A smaller ratio between a few runs is taken for noise."""
_CLOSE_CALL = 1.3


@dataclass(eq=False)
class Candidate:
    """One combination of settings, with its runs."""

    settings: Settings
    runs: list[Run] = field(default_factory=list)
    batch_size: float = 1.0
    is_checked: bool = False
    """Whether it has been shown to train as the baseline does, as far as that can be shown."""
    rejection: Verdict | None = None
    reason: str = ""
    last_lines: list[str] = field(default_factory=list)

    @property
    def step_ms(self) -> float:
        return statistics.geometric_mean(run.step_ms for run in self.runs)

    @property
    def sample_ms(self) -> float:
        return self.step_ms / self.batch_size

    @property
    def run_seconds(self) -> float:
        return min(run.timed_after_seconds for run in self.runs)

    @property
    def is_usable(self) -> bool:
        return self.is_checked and self.rejection is None

    def reject(self, verdict: Verdict, reason: str) -> None:
        self.rejection, self.reason = verdict, reason


class Bench:
    """Runs the baseline when it is made, and then each candidate that it is given, once."""

    def __init__(self, runner: Runner, command: Command, config: TuneConfig) -> None:
        self.runner, self.command, self.config = runner, command, config
        self.on_trial: Callable[[Candidate], object] = lambda candidate: None
        self.reserve_seconds = 0.0
        """The end of the budget, which is not the search's to use."""
        self._start_file = str(runner.scratch / "start.pickle")
        self.first = runner.first_run(
            command,
            config.call,
            lambda run: Jobs(not run.batch_size, profile_steps(run), self._start_file, True),
        )
        self.baseline = Candidate({}, [self.first], self.first.batch_size or 1.0, is_checked=True)
        self.candidates = [self.baseline]
        self._attempts = list(self.first.evidence.attempts) if self.first.evidence else []
        self._sound_loaders: list[Settings] = [{}]

    def order(self, candidate: Candidate) -> Order:
        return dataclasses.replace(self.config.call, settings=candidate.settings)

    def situation(self, candidate: Candidate) -> Situation:
        seen, profile, quota = candidate.runs[0].situation, self.first.profile, cpu_quota()
        assert seen is not None
        return dataclasses.replace(
            seen,
            step_ms=candidate.step_ms,
            cores=max(int(min(len(allowed_cores()), quota[0] if quota else float("inf"))), 1),
            has_gpu=profile is not None and "GPU" in (profile.device or ""),
        )

    def has_time_for(self, *candidates: Candidate) -> bool:
        needed = sum(candidate.run_seconds for candidate in candidates)
        return self.runner.seconds_left - self.reserve_seconds > needed

    def tried(self, settings: Settings) -> Candidate | None:
        return next((each for each in self.candidates if each.settings == settings), None)

    def attempt(self, settings: Settings, rival: Candidate) -> Candidate:
        """A run that is clearly slower than `rival` is ended early."""
        if known := self.tried(settings):
            return known
        candidate = Candidate(in_order(settings))
        if not self._is_ruled_out(candidate):
            self._run(candidate, rival)
        self.candidates.append(candidate)
        self.on_trial(candidate)
        return candidate

    def gain(self, new: Candidate, old: Candidate) -> float:
        """How many times faster `new` is. Where it leads narrowly, both get a second run."""
        if new.is_usable and NOTICEABLE < old.sample_ms / new.sample_ms < _CLOSE_CALL:
            for candidate in (old, new):
                if len(candidate.runs) == 1 and self.has_time_for(candidate):
                    self.run_again(candidate)
        return old.sample_ms / new.sample_ms

    def run_again(self, candidate: Candidate) -> Run:
        run = self.runner.run(
            self.command, self.order(candidate), reserve_seconds=self.reserve_seconds
        )
        candidate.runs += [run] * (run.ending is Ending.DONE)
        return run

    def _is_ruled_out(self, candidate: Candidate) -> bool:
        backend, own = candidate.settings.get("backend"), self.situation(self.baseline)
        if backend and importlib.util.find_spec(backend) is None:
            candidate.reject(Verdict.SKIPPED, f"{backend} isn't installed")
        for name, value in candidate.settings.items():
            if why := KNOBS[name].why_changed(value, own):
                candidate.reject(Verdict.CHANGED_RESULTS, why)
        return candidate.rejection is not None

    def _run(self, candidate: Candidate, rival: Candidate) -> None:
        loader = at(Place.LOADER, candidate.settings) | at(Place.PIPELINE, candidate.settings)
        is_new_loader, needs_check = loader not in self._sound_loaders, False

        def jobs(run: Run) -> Jobs:
            nonlocal needs_check
            candidate.batch_size = run.batch_size or self.baseline.batch_size
            needs_check = (
                is_new_loader or run.step_ms / candidate.batch_size < self.baseline.sample_ms
            )
            if needs_check and self._attempts:
                return Jobs(start_file=self._start_file, check_loader=is_new_loader)
            return Jobs()

        # A larger batch makes a longer step, and that is no loss.
        is_alike = candidate.settings.get("batch_size") == rival.settings.get("batch_size")
        order, rival_ms = self.order(candidate), rival.step_ms if is_alike else None
        run = self.runner.run(self.command, order, jobs, rival_ms, self.reserve_seconds)
        if run.ending is not Ending.DONE:
            self._reject_for_ending(candidate, run)
            return
        candidate.runs.append(run)
        if needs_check and self._attempts:
            self._check(candidate, run)
        elif needs_check and self._needs_proof(loader):
            candidate.reject(Verdict.SKIPPED, "it can't be checked against the baseline")
        candidate.is_checked = needs_check
        if candidate.is_usable:
            self._sound_loaders.append(loader)

    def _needs_proof(self, loader_settings: Settings) -> bool:
        """Where the baseline gave no evidence, only what is unlikely to change results is kept."""
        return bool(loader_settings) or self.config.allow is Level.EXACT

    def _reject_for_ending(self, candidate: Candidate, run: Run) -> None:
        backend = candidate.settings.get("backend")
        has_worked = any(
            each.runs and each.settings.get("backend") == backend for each in self.candidates
        )
        candidate.last_lines = run.last_lines
        if run.ending is Ending.OVER_BUDGET:
            candidate.reject(Verdict.SKIPPED, "the budget ran out")
        elif not has_worked and not run.ticks and run.ending in (Ending.CRASHED, Ending.NO_CALL):
            why = run.error_line or f"it {run.problem}"
            candidate.reject(Verdict.SKIPPED, f"the script doesn't run on {backend}: {why}")
        else:
            error = run.error_line if run.ending is Ending.CRASHED else ""
            candidate.reject(Verdict.FAILED, f"it {run.problem}{': ' * bool(error)}{error}")

    def _check(self, candidate: Candidate, run: Run) -> None:
        own, seen, evidence = self.situation(self.baseline), run.situation, run.evidence
        assert seen is not None and self.first.evidence is not None
        if evidence is None:
            why = run.failed_jobs.get("evidence")
            return candidate.reject(Verdict.FAILED, f"its results could not be checked: {why}")
        level = self._level(candidate)
        why = ""
        if seen.epoch_batches != own.epoch_batches and "batch_size" not in candidate.settings:
            why = f"an epoch has {seen.epoch_batches} batches in place of {own.epoch_batches}"
        if not why and evidence.loader and (reference := self.first.evidence.loader):
            is_stream = own.loader.get("loader_is_stream") == "true"
            reads_all = is_stream and not own.fixed_steps.keys() - {"validation_steps"}
            has_workers = bool(at(Place.LOADER, candidate.settings))
            loader_level = level if has_workers else max(level, Level.ROUNDING)
            why = sameness.why_batches_differ(reference, evidence.loader, loader_level, reads_all)

        def compare() -> str:
            return sameness.why_numbers_differ(
                self._attempts, evidence.attempts, level, self._is_coarse
            )

        if not why and (why := compare()) and self._replay_baseline():
            why = compare()
        run.evidence = None  # It is as large as the model.
        return candidate.reject(Verdict.CHANGED_RESULTS, why) if why else None

    def _level(self, candidate: Candidate) -> Level:
        """A trial gets the freedom that its own settings need, and no more."""
        needed = max(KNOBS[name].level for name in candidate.settings)
        return max(needed, min(self.config.allow, Level.ROUNDING))

    @property
    def _is_coarse(self) -> bool:
        own = self.situation(self.baseline)
        return own.has_gpu or "16" in own.dtype_policy

    def _replay_baseline(self) -> bool:
        """A model with a constant that is drawn anew in each process differs from itself too."""
        if len(self._attempts) > 2 or not self.has_time_for(self.baseline):
            return False
        run = self.runner.run(
            self.command,
            self.config.call,
            lambda run: Jobs(start_file=self._start_file),
            reserve_seconds=self.reserve_seconds,
        )
        self._attempts += run.evidence.attempts if run.evidence else []
        return run.evidence is not None

    def doubt(self) -> str:
        """What keeps the check of the results from being a full one, if anything does."""
        if not self._attempts:
            why = self.first.failed_jobs.get("evidence")
            return f"Outputs and updates were not compared, as the baseline's could not be had ({why})."
        noise = sameness.own_noise(self._attempts)
        if sameness.exceeds(noise, sameness.tolerance(Level.ROUNDING, self._is_coarse)):
            return (
                "The model has randomness or state that could not be fixed. The baseline differs "
                f"from itself by {max(noise):.2g} of its results, so only a larger change would show."
            )
        return ""

    def trial(self, candidate: Candidate) -> Trial:
        trial = Trial(candidate.settings, Verdict.NO_CHANGE, candidate.reason)
        trial.last_lines = candidate.last_lines
        if candidate.runs:
            trial.speedup = self.baseline.sample_ms / candidate.sample_ms
            trial.samples_per_second = 1000 / candidate.sample_ms if self.first.batch_size else None
            if trial.speedup > NOTICEABLE and candidate.is_checked:
                trial.verdict = Verdict.FASTER
            elif trial.speedup < 1 / NOTICEABLE:
                trial.verdict = Verdict.SLOWER
        trial.verdict = str(candidate.rejection or trial.verdict)
        return trial
