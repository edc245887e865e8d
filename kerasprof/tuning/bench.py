"""Try one combination of settings, and judge it against the baseline."""

import dataclasses
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field

from kerasprof.comparison.noise import rough_ratio
from kerasprof.host.limits import allowed_cores, cpu_quota, usable_cores
from kerasprof.results.records import OUT_OF_BUDGET, Trial, Verdict
from kerasprof.settings.knob import Settings
from kerasprof.settings.knobs import KNOBS, in_order
from kerasprof.settings.situation import Situation
from kerasprof.trial_files import Evidence, Jobs, Order
from kerasprof.trials.command import Command
from kerasprof.trials.rounds import profile_steps
from kerasprof.trials.run import Ending, Run, mean_step_ms
from kerasprof.trials.runner import Runner
from kerasprof.tuning.checking import Checker
from kerasprof.tuning.config import TuneConfig

NOTICEABLE = 1.06
"""A smaller ratio between a few runs is taken for noise."""
CACHE = "compilation_cache"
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
        return mean_step_ms(self.runs)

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
        self._cores = max(int(usable_cores(allowed_cores(), cpu_quota())), 1)
        self._start_file = str(runner.scratch / "start.pickle")
        self.first = runner.first_run(
            command,
            config.call,
            lambda run: Jobs(not run.batch_size, profile_steps(run), self._start_file, True),
        )
        self.baseline = Candidate({}, [self.first], self.first.batch_size or 1.0, is_checked=True)
        self.candidates = [self.baseline]
        own = self.situation(self.baseline)
        self.checker = Checker(self.first, own, config.allow, self._replay_baseline)

    def order(self, candidate: Candidate) -> Order:
        return dataclasses.replace(self.config.call, settings=candidate.settings)

    def situation(self, candidate: Candidate) -> Situation:
        seen, profile = candidate.runs[0].situation, self.first.profile
        assert seen is not None
        return dataclasses.replace(
            seen,
            step_ms=candidate.step_ms,
            cores=self._cores,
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
        is_new_loader = self.checker.is_new_loader(candidate.settings)

        def jobs(run: Run) -> Jobs:
            candidate.batch_size = run.batch_size or self.baseline.batch_size
            is_ahead = run.step_ms / candidate.batch_size < self.baseline.sample_ms
            candidate.is_checked = is_ahead or is_new_loader or CACHE in candidate.settings
            check = Jobs(start_file=self._start_file, check_loader=is_new_loader)
            return check if candidate.is_checked else Jobs()

        # A larger batch makes a longer step, and that is no loss.
        is_alike = candidate.settings.get("batch_size") == rival.settings.get("batch_size")
        order, rival_ms = self.order(candidate), rival.step_ms if is_alike else None
        run = self.runner.run(self.command, order, jobs, rival_ms, self.reserve_seconds)
        if run.ending is not Ending.DONE:
            self._reject_for_ending(candidate, run)
            return
        candidate.runs.append(run)
        if candidate.is_checked and (objection := self.checker.objection(candidate.settings, run)):
            candidate.reject(*objection)
        run.evidence = None  # It is as large as the model.

    def _reject_for_ending(self, candidate: Candidate, run: Run) -> None:
        backend = candidate.settings.get("backend")
        has_worked = any(
            each.runs and each.settings.get("backend") == backend for each in self.candidates
        )
        candidate.last_lines = run.last_lines
        if run.ending is Ending.OVER_BUDGET:
            candidate.reject(Verdict.SKIPPED, OUT_OF_BUDGET)
        elif not has_worked and not run.ticks and run.ending in (Ending.CRASHED, Ending.NO_CALL):
            why = run.error_line or f"it {run.problem}"
            candidate.reject(Verdict.SKIPPED, f"the script doesn't run on {backend}: {why}")
        else:
            error = run.error_line if run.ending is Ending.CRASHED else ""
            candidate.reject(Verdict.FAILED, f"it {run.problem}{': ' * bool(error)}{error}")

    def _replay_baseline(self) -> Evidence | None:
        if not self.has_time_for(self.baseline):
            return None
        jobs, reserve = Jobs(start_file=self._start_file), self.reserve_seconds
        return self.runner.run(
            self.command, self.config.call, lambda run: jobs, None, reserve
        ).evidence

    def trial(self, candidate: Candidate) -> Trial:
        trial = Trial(candidate.settings, Verdict.NO_CHANGE, candidate.reason)
        trial.last_lines = candidate.last_lines
        if candidate.runs:
            trial.speedup = self.baseline.sample_ms / candidate.sample_ms
            if candidate is not self.baseline:
                runs = len(candidate.runs), len(self.baseline.runs)
                _, trial.speedup_low, trial.speedup_high = rough_ratio(trial.speedup, *runs)
            trial.samples_per_second = 1000 / candidate.sample_ms if self.first.batch_size else None
            if trial.speedup > NOTICEABLE and candidate.is_checked:
                trial.verdict = Verdict.FASTER
            elif trial.speedup < 1 / NOTICEABLE:
                trial.verdict = Verdict.SLOWER
        trial.verdict = str(candidate.rejection or trial.verdict)
        return trial
