"""Turn windows into profiles as they end, and hand those to the outputs."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kerasprof.backends.protocol import Backend
from kerasprof.clocks.run_clock import RunClock
from kerasprof.collector import collector_paused
from kerasprof.config.schema import Config
from kerasprof.hooks.make_profile import make_profile
from kerasprof.hooks.notices import Notices
from kerasprof.hooks.schedule import DEFAULT_FIRST_STEP, DEFAULT_STEPS, Target
from kerasprof.hooks.tracing import Tracing
from kerasprof.outputs.publisher import Publisher
from kerasprof.profile import Profile
from kerasprof.records.step_numbers import describe_steps

if TYPE_CHECKING:
    from kerasprof.hooks.call import Call
    from kerasprof.hooks.engine import Phase


@dataclass
class _Open:
    """A profile that the rest of its run still adds to."""

    profile: Profile
    nearby: list[float]
    clock: RunClock

    def refresh(self, finished: bool) -> None:
        if self.nearby:
            self.profile.untraced_step_ms = statistics.median(self.nearby)
        if self.clock.has_run:
            self.profile.run = self.clock.summary(finished)


class Reporter:
    def __init__(self, config: Config, backend: Backend, tracing: Tracing) -> None:
        self.disturbed: set[Target] = set()
        """Targets during which another thread called the model."""
        self._config = config
        self._backend = backend
        self._tracing = tracing
        self._publisher = Publisher(config)
        self._notices = Notices()
        self._profiles: dict[Target, Profile] = {}
        self._open: dict[Target, _Open] = {}
        self._between_calls = False

    @property
    def profiles(self) -> list[Profile]:
        """A run that is made of many calls has no end to wait for, so it is summed up when asked."""
        if self._between_calls:
            self._between_calls = False
            for each in list(self._open.values()):
                each.refresh(finished=True)
        return list(self._profiles.values())

    def announce(self, call: "Call", length: int | None, epochs: range | None) -> None:
        """A call begins: say what will be traced, and what it is too short for."""
        name, schedule = call.phase.name, call.phase.schedule
        if call.parent or (length == 1 and name != "train") or call.more_calls_expected:
            return
        steps = None if length is None else schedule.count + length
        if epochs is not None:
            self._notices.unreached_epochs(name, schedule, steps, epochs)
        for target in schedule.targets:
            if steps is not None and target.numbers[-1] > steps:
                self._notices.unreached(name, target, steps)
        first = min(schedule.targets, key=lambda target: target.numbers[0], default=None)
        is_far = first and DEFAULT_FIRST_STEP + DEFAULT_STEPS <= first.numbers[0] <= (
            steps or first.numbers[0]
        )
        if (
            first
            and is_far
            and self._notices.is_news(name)
            and self._backend.worker(call.models)[0] == 0
        ):
            self._publisher.say(f"kerasprof will trace {name} {describe_steps(first.numbers)}.")

    def window_ended(self, phase: "Phase", target: Target) -> None:
        if target.only_if_alone:
            return
        if target in self._tracing.takes:
            self._report(phase, target, partial=target in self._tracing.refused)
            del self._tracing.takes[target]
        elif target not in self._tracing.refused:
            self._notices.shared_execution(target)

    def call_ended(self, call: "Call", failed: bool) -> None:
        phase, phases = call.phase, call.engine.phases
        self._report_lone_step(phase)
        is_inference = phase.name in ("predict", "evaluate")
        is_one_of_many = is_inference and (call.steps == 1 or (call.is_wrapped and call.has_length))
        if not failed and (call.more_calls_expected or is_one_of_many):
            self._between_calls = True
            return
        self._leave_unfinished(phase, failed)
        if phase.name == "train" and "evaluate" in phases:
            self._leave_unfinished(phases["evaluate"], failed)
        if call.ends_with_its_list and phase.name == "train" and not failed:
            self._notices.other_phases(self._config.windows, list(phases))
        self._end_run(finished=not failed)

    def no_more_calls(self, phases: Sequence["Phase"]) -> None:
        for phase in phases:
            self._leave_unfinished(phase, failed=False)
        self._notices.other_phases(self._config.windows, [phase.name for phase in phases])
        self._end_run(finished=True)

    def cut_windows(self, phase: "Phase") -> None:
        """Another model takes over, and a mean over two models would be true of neither."""
        for target in [t for t in phase.schedule.targets if t in self._tracing.takes]:
            if target not in self._profiles:
                self._report(phase, target, partial=True)
            del self._tracing.takes[target]
            self._tracing.refused.add(target)

    def _report_lone_step(self, phase: "Phase") -> None:
        """A call of unknown length turned out to have only its first step."""
        takes = self._tracing.takes
        for target in phase.schedule.targets:
            if (alone := target.replaces) and alone in takes and target not in takes:
                self._report(phase, alone, partial=False)
                del takes[alone]

    def _leave_unfinished(self, phase: "Phase", failed: bool) -> None:
        """Report what there is of each window. A later call may still finish it."""
        schedule, takes = phase.schedule, self._tracing.takes
        for target in list(schedule.targets):
            if target in takes:
                traced = sum(e.batches for take in takes[target] for e in take.executions)
                if target not in self._profiles or len(self._profiles[target].steps) < traced:
                    # Steps 2 to 6 were only a guess at a run's length; a shorter run misses nothing.
                    self._report(phase, target, partial=failed or not target.replaces)
            if failed:
                self._notices.is_news(target)  # The exception says why.
            elif target.asked_for or target not in takes:
                self._notices.unreached(phase.name, target, schedule.count)
        if not failed:
            self._notices.unreached_epochs(phase.name, schedule, schedule.count, range(0))

    @collector_paused()
    def _report(self, phase: "Phase", target: Target, partial: bool) -> None:
        takes = self._tracing.takes[target]
        with self._publisher.progress(f"kerasprof: reading {describe_steps(target.numbers)}"):
            profile = make_profile(phase, phase.models, takes, target, self._backend, self._config)
        profile.partial = partial
        if target in self.disturbed:
            profile.notes.append(
                "Other threads called the model during these steps. Their ops may be in these figures."
            )
        # A partial profile of this window, or the cold one that stood in for it, gives way.
        for earlier in filter(None, (target, target.replaces)):
            self._open.pop(earlier, None)
            if (old := self._profiles.pop(earlier, None)) is not None:
                self._publisher.withdraw(old)
        if target.replaces:
            self._tracing.takes.pop(target.replaces, None)
        self._profiles[target] = profile
        self._open[target] = _Open(profile, phase.step_times.nearby(), phase.clock)
        self._open[target].refresh(finished=False)
        self._publisher.publish(profile, [(take.raw, take.executions[0].number) for take in takes])

    def _end_run(self, finished: bool) -> None:
        ended, self._open = list(self._open.values()), {}
        for each in ended:
            each.refresh(finished)
            self._publisher.update(each.profile)
        if ended:
            self._publisher.run_ended(ended[-1].profile)
        if ended and finished:
            self._notices.slower_later(ended[-1].profile, ended[-1].clock.step_times)
