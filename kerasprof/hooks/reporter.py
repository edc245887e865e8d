"""Turn finished windows into profiles, hand them to the outputs, and speak up about the rest."""

import statistics
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kerasprof.backends.protocol import Backend
from kerasprof.collector import collector_paused
from kerasprof.config.schema import Config
from kerasprof.config.windows import describe_steps
from kerasprof.errors import warn
from kerasprof.hooks.make_profile import make_profile
from kerasprof.hooks.run_clock import RunClock
from kerasprof.hooks.schedule import Target
from kerasprof.hooks.tracing import Tracing
from kerasprof.outputs.publisher import Publisher
from kerasprof.profile import Profile

if TYPE_CHECKING:
    from kerasprof.hooks.call import Call
    from kerasprof.hooks.engine import Phase


@dataclass
class _Reported:
    """A profile that the rest of its run may still add to."""

    profile: Profile
    phase: "Phase"
    nearby: list[float]
    clock: RunClock
    is_stale: bool = False


@dataclass
class Reporter:
    config: Config
    backend: Backend
    tracing: Tracing
    profiles: list[Profile] = field(default_factory=list)
    disturbed: set[Target] = field(default_factory=set)
    """Targets during which another thread called the model."""

    def __post_init__(self) -> None:
        self._publisher = Publisher(self.config)
        self._latest: dict[Target, Profile] = {}
        self._open: list[_Reported] = []
        self._told: set[object] = set()
        self._has_length = False

    def _warn_once(self, about: object, message: str) -> None:
        if about not in self._told:
            self._told.add(about)
            warn(message)

    def announce(self, call: "Call", length: int | None, epochs: range | None) -> None:
        """A call begins: say what will be traced, and what it is too short for."""
        phase, schedule = call.phase, call.phase.schedule
        self._has_length = length is not None
        if call.parent or (length == 1 and phase.name != "train") or call.more_calls_expected:
            return
        for window in schedule.waiting:
            if window.epoch and epochs is not None and window.epoch not in epochs:
                self._warn_once(
                    window,
                    f"this run ends with epoch {epochs.stop - 1}, so it won't reach the window in "
                    f"epoch {window.epoch}. Choose an earlier epoch, or train for longer.",
                )
        for target in schedule.targets:
            if length is not None and target.numbers[-1] > schedule.count + length:
                self._unreached(phase, target, schedule.count + length)
        asked = [t for t in schedule.targets if t not in self._told and t.numbers[0] > 25]
        if asked and phase not in self._told and self.backend.worker(call.models)[0] == 0:
            self._told.add(phase)
            first = min(asked, key=lambda target: target.numbers[0])
            self._publisher.say(
                f"kerasprof will trace {phase.name} {describe_steps(first.numbers)}."
            )

    def _unreached(self, phase: "Phase", target: Target, steps: int) -> None:
        if target.is_repeat or target.only_if_alone or target.replaces:
            return
        what = "won't all be traced" if target.numbers[0] <= steps else "won't be traced"
        self._warn_once(
            target,
            f"this run has {steps} {phase.name} step{'s' * (steps != 1)}, so "
            f"{describe_steps(target.numbers)} {what}, unless later calls get there. "
            "Choose earlier steps, or run for longer.",
        )

    def window_ended(self, call: "Call", target: Target) -> None:
        if target.only_if_alone:
            return
        if target in self.tracing.takes:
            self._report(call.phase, target, partial=target in self.tracing.refused)
        elif target not in self.tracing.refused:
            self._warn_once(
                "shared execution",
                f"{describe_steps(target.numbers)} ran together with another window's steps, "
                "and went into that profile. Move the windows further apart.",
            )
        self.tracing.takes.pop(target, None)
        self._latest.pop(target, None)

    def call_ended(self, call: "Call", failed: bool) -> None:
        self._report_lone_step(call.phase)
        is_inference = call.phase.name in ("predict", "evaluate")
        more = call.more_calls_expected or (is_inference and call.steps == 1)
        if not failed and (more or (is_inference and call.is_wrapped and self._has_length)):
            for reported in self._open:
                reported.is_stale = True
            return
        phases = [call.phase]
        if call.phase.name == "train" and "evaluate" in call.engine.phases:
            phases.append(call.engine.phases["evaluate"])
        for phase in phases:
            self._leave_unfinished(phase, quietly=failed)
        if call.ends_with_its_list and call.phase.name == "train" and not failed:
            self._warn_of_other_phases(list(call.engine.phases))
        self._update(finished=not failed)

    def process_ends(self, phases: list["Phase"]) -> None:
        for phase in phases:
            self._leave_unfinished(phase, quietly=False)
        if phases:
            self._warn_of_other_phases([phase.name for phase in phases])
        self._update(finished=True)

    def _warn_of_other_phases(self, ran: list[str]) -> None:
        wanted = {window.phase for window in self.config.windows}
        if not wanted & {None, *ran} and "custom" not in ran:
            self._warn_once(
                "phase",
                f"the windows are for {' and '.join(sorted(map(str, wanted)))}, and only "
                f"{' and '.join(ran)} ran, so nothing was traced. If that isn't meant, change "
                "`phase`.",
            )

    def _report_lone_step(self, phase: "Phase") -> None:
        """A call of unknown length turned out to have only its first step."""
        takes = self.tracing.takes
        for target in phase.schedule.targets:
            alone = target.replaces
            if alone and alone in takes and target not in takes:
                self._report(phase, alone, partial=False)
                del takes[alone]

    def _leave_unfinished(self, phase: "Phase", quietly: bool) -> None:
        """Report what there is of each window. A later call may still finish it."""
        schedule, takes = phase.schedule, self.tracing.takes
        for target in list(schedule.targets):
            if target in takes:
                reported = self._latest.get(target)
                if reported is None or reported.steps[-1].number < schedule.count:
                    self._report(
                        phase, target, partial=target.asked_for or not target.replaces or quietly
                    )
            if not quietly and (target.asked_for or target not in takes):
                self._unreached(phase, target, schedule.count)
            self._told.add(target)
        for window in schedule.waiting if not quietly else ():
            if window.epoch:
                self._warn_once(
                    window,
                    f"the run ended after {schedule.count} {phase.name} steps, before the window "
                    f"in epoch {window.epoch}. Choose an earlier epoch.",
                )

    @collector_paused()
    def _report(self, phase: "Phase", target: Target, partial: bool) -> None:
        takes = self.tracing.takes[target]
        with self._publisher.progress(f"kerasprof: reading {describe_steps(target.numbers)}"):
            profile = make_profile(phase, phase.models, takes, target, self.backend, self.config)
        profile.partial = partial
        if target in self.disturbed:
            profile.notes.append(
                "Other threads called the model during these steps. Their ops may be in "
                "these times."
            )
        reported = _Reported(profile, phase, phase.step_times.nearby(), phase.clock)
        self._refresh(reported, finished=False)
        for earlier in (target, target.replaces):
            if earlier is not None and (old := self._latest.pop(earlier, None)) is not None:
                self.profiles[:] = [p for p in self.profiles if p is not old]
                self._open = [r for r in self._open if r.profile is not old]
                self._publisher.withdraw(old)
        if target.replaces:
            self.tracing.takes.pop(target.replaces, None)
        self._latest[target] = profile
        if not target.asked_for and target.numbers == (1,):
            # It stays known, for the window that replaces it.
            self._latest[
                next((t for t in phase.schedule.targets if t.replaces is target), target)
            ] = profile
        self.profiles.append(profile)
        self._open.append(reported)
        self._publisher.publish(profile, [(take.raw, take.executions[0].number) for take in takes])

    def _refresh(self, reported: _Reported, finished: bool) -> None:
        profile = reported.profile
        if reported.nearby:
            profile.untraced_step_ms = statistics.median(reported.nearby)
        if reported.clock.has_run:
            profile.run = reported.clock.summary(finished)

    def refresh(self) -> None:
        """Bring the profiles of a run made of many calls up to date."""
        for reported in self._open:
            if reported.is_stale:
                reported.is_stale = False
                self._refresh(reported, finished=True)

    def _update(self, finished: bool) -> None:
        reports, self._open = self._open, []
        for reported in reports:
            self._refresh(reported, finished)
            self._publisher.update(reported.profile)
        if reports:
            self._publisher.run_ended(reports[-1].profile)
        if reports and finished:
            self._check_later_steps(reports[-1])

    def _check_later_steps(self, reported: _Reported) -> None:
        profile = reported.profile
        if not profile.steps or profile.cold or profile.step_ms is None:
            return
        later = reported.clock.step_times.after(profile.steps[-1].number)
        if len(later) >= 5 and (typical := statistics.median(later)) > 2 * profile.step_ms + 10:
            self._warn_once(
                "later steps",
                f"later steps took {typical:.3g} ms, against {profile.step_ms:.3g} ms for the "
                "traced "
                "ones, so the profile isn't typical of the run. Trace later steps.",
            )
