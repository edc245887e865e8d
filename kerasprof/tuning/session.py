"""One `tune` from its baseline to its findings: the search, the confirmation and the experiments."""

import dataclasses
from collections.abc import Callable

from kerasprof.results.records import OUT_OF_BUDGET, Ceiling, Change, Findings, Verdict
from kerasprof.results.words import in_words
from kerasprof.settings.knob import Level, Place
from kerasprof.settings.knobs import KNOBS
from kerasprof.tables.units import duration, plural, times
from kerasprof.trial_files import Jobs
from kerasprof.trials.rounds import Contender, Rounds, profile_steps
from kerasprof.trials.run import Run, mean_step_ms
from kerasprof.tuning.bench import CACHE, NOTICEABLE, Bench, Candidate
from kerasprof.tuning.checking import loader_settings
from kerasprof.tuning.layers import changed_layers, why_no_layers
from kerasprof.tuning.payoff import Cost, paying_step, saved_seconds
from kerasprof.tuning.search import Search

_ROUNDS, _MOST_ROUNDS, _EXPERIMENT_ROUNDS = 4, 8, 3
_CONFIRMING_SHARE = 0.4
"""At most this much of the budget is held back from the search."""
_LONG_COMPILE_SECONDS = 5


class TuneSession:
    """Fills `findings` as it goes, so that an interruption loses nothing."""

    def __init__(self, bench: Bench, findings: Findings, say: Callable[[str], object]) -> None:
        self._bench, self._findings, self._say = bench, findings, say
        self._search = Search(bench)
        self._rounds: Rounds | None = None
        self._cache_seconds = 0.0
        """What a compilation cache saves at each start."""
        bench.on_trial = self._tell_trial

    def run(self) -> None:
        bench = self._bench
        rounds = _ROUNDS + 1 + _EXPERIMENT_ROUNDS * len(bench.config.experiments)
        share = _CONFIRMING_SHARE * bench.config.limits.budget_seconds
        one = bench.baseline.run_seconds
        after_one_trial = max(bench.runner.seconds_left - 2 * one, 0)
        bench.reserve_seconds = min(2 * rounds * one, share, after_one_trial)
        self._tell_trial(bench.baseline)
        self._search.run()
        bench.reserve_seconds = 0.0
        if (best := self._search.best) is not bench.baseline:
            self._say(f"Confirming {in_words(best.settings)} in turns with the baseline.")
            self._rounds = Rounds(self._contender(bench.baseline), self._contender(best))
            self._rounds.b.first_jobs = lambda run: Jobs(profile_steps=profile_steps(run))
            self._rounds.play(bench.runner, _needs_another_round)
        for name in bench.config.experiments:
            self._say(f"Experiment: {name}.")
            self._findings.ceilings.append(self._experiment(name))
        self._try_cache()

    def _contender(self, candidate: Candidate, experiment: str | None = None) -> Contender:
        order = dataclasses.replace(self._bench.order(candidate), experiment=experiment)
        return Contender(self._bench.command, order, candidate.run_seconds, candidate.batch_size)

    def _tell_trial(self, candidate: Candidate) -> None:
        bench, trial = self._bench, self._bench.trial(candidate)
        if candidate is bench.baseline:
            found = f"{duration(candidate.step_ms)} a step"
        elif candidate.rejection:
            found = f"{trial.verdict} ({trial.reason})"
        else:
            best = min(each.sample_ms for each in bench.candidates if each.is_usable)
            found = f"{times(trial.speedup)} (best so far {times(bench.baseline.sample_ms / best)})"
        minutes, seconds = divmod(round(bench.runner.seconds_used), 60)
        self._say(f"[{minutes}:{seconds:02}] {in_words(candidate.settings) or 'baseline'}: {found}")

    @property
    def _is_confirmed(self) -> bool:
        rounds = self._rounds
        return bool(rounds and rounds.played and not rounds.failure and rounds.speedup.low > 1)

    @property
    def _was_cut_short(self) -> bool:
        """Whether the confirmation began, and ended before its rounds had settled anything."""
        rounds = self._rounds
        return bool(rounds and not rounds.failure and _needs_another_round(rounds))

    @property
    def _chosen(self) -> Candidate:
        """After Ctrl-C it is the best so far, unless the new runs have spoken against that."""
        is_open = not self._rounds or self._was_cut_short
        is_kept = self._is_confirmed or (self._findings.was_interrupted and is_open)
        return self._search.best if is_kept else self._bench.baseline

    def _experiment(self, name: str) -> Ceiling:
        rounds = Rounds(self._contender(self._chosen), self._contender(self._chosen, name))
        rounds.play(self._bench.runner, lambda so_far: so_far.played < _EXPERIMENT_ROUNDS)
        if rounds.failure:
            run = rounds.failure[1]
            return Ceiling(name, reason=run.error_line or f"it {run.problem}")
        return (
            Ceiling(name, *rounds.speedup) if rounds.played else Ceiling(name, reason=OUT_OF_BUDGET)
        )

    def _try_cache(self) -> None:
        """One run fills the cache, and the next shows what it saves."""
        bench, chosen = self._bench, self._chosen
        if CACHE not in bench.config.knobs:
            return
        before, why = (
            _first_steps_seconds(chosen.runs[0]),
            KNOBS[CACHE].why_not(bench.situation(chosen)),
        )
        if before < _LONG_COMPILE_SECONDS and not bench.config.are_knobs_named:
            why = why or "compilation takes little time"
        if not bench.has_time_for(chosen, chosen):
            why = why or OUT_OF_BUDGET
        self._search.untried.pop(CACHE, None)
        if why:
            self._search.untried[CACHE] = why
            return
        cached = bench.attempt(chosen.settings | {CACHE: True}, chosen)
        if not cached.rejection and (again := bench.run_again(cached)).timing:
            saved = before - _first_steps_seconds(again)
            if saved > max(before / 3, 1):
                self._cache_seconds = saved
            now, was = duration(1000 * (before - saved)), duration(1000 * before)
            cached.reason = f"the first steps take {now} in place of {was}"

    def profiled_runs(self) -> dict[str, Run]:
        runs = {"before": self._bench.first}
        if self._chosen is not self._bench.baseline and self._rounds and self._rounds.b.runs:
            runs["after"] = self._rounds.b.runs[0]
        return runs

    def conclude(self) -> None:
        bench, found, chosen = self._bench, self._findings, self._chosen
        best, baseline = self._search.best, bench.baseline
        before, after = baseline.runs, chosen.runs
        if self._is_confirmed:
            assert self._rounds is not None
            found.speedup, found.speedup_low, found.speedup_high = self._rounds.speedup
            found.rounds_ms = [(a.step_ms, b.step_ms) for a, b in self._rounds.pairs]
            found.rounds = len(found.rounds_ms)
            before, after = (list(runs) for runs in zip(*self._rounds.pairs, strict=True))
        elif chosen is not baseline:
            found.speedup = baseline.sample_ms / chosen.sample_ms
            found.speedup_low = found.speedup_high = None
        elif best is not baseline:
            self._turn_down(best)
        found.settings = chosen.settings | ({CACHE: True} if self._cache_seconds else {})
        found.step_ms_before, found.step_ms_after = mean_step_ms(before), mean_step_ms(after)
        old, new = Cost.of(before), Cost.of(after)
        new = dataclasses.replace(new, start_seconds=new.start_seconds - self._cache_seconds)
        found.run_steps = old.steps
        found.run_seconds_before = old.steps and old.seconds(old.steps)
        if found.settings:
            ratio = chosen.batch_size / baseline.batch_size
            found.saved_seconds = saved_seconds(old, new, ratio)
            found.pays_from_step = paying_step(old, new, ratio)
        found.changes = [self._change(name) for name in found.settings]
        found.trials = [bench.trial(candidate) for candidate in bench.candidates]
        found.trials[0].reason = "the baseline"
        runs = self.profiled_runs()
        found.layers = changed_layers(runs["before"], runs["after"]) if "after" in runs else []
        dropped = *bench.situation(baseline).dropped_callbacks, *bench.first.earlier_dropped
        found.dropped_callbacks = list(dict.fromkeys(dropped))
        found.notes += [*self._notes(), *why_no_layers(runs)]
        reasons = [*self._search.untried.values(), *(trial.reason for trial in found.trials)]
        found.was_over_budget = any(OUT_OF_BUDGET in why for why in reasons) or (
            self._was_cut_short and not found.was_interrupted
        )
        found.seconds = bench.runner.seconds_used

    def _turn_down(self, best: Candidate) -> None:
        rounds = self._rounds
        if rounds and rounds.failure:
            side, run = rounds.failure
            who = "it" if side is rounds.b else "the baseline"
            best.reject(Verdict.FAILED, f"in a later run {who} {run.problem}")
            best.last_lines = run.last_lines
        elif rounds and rounds.played:
            value, low, high = map(times, rounds.speedup)
            why = f"{plural(rounds.played, 'new round')} gave {value} ({low} to {high})"
            best.reject(Verdict.NO_CHANGE, f"{why}, which may be noise")
        else:
            best.reason = f"{OUT_OF_BUDGET} before it was confirmed"
        self._findings.notes.append(f"{in_words(best.settings)} looked faster, but {best.reason}.")

    def _change(self, name: str) -> Change:
        knob, situation = KNOBS[name], self._bench.situation(self._chosen)
        own = self._bench.situation(self._bench.baseline)
        line = situation.lines.get(
            {Place.COMPILE: "compile", Place.CALL: "call"}.get(knob.place, "")
        )
        where = knob.place.value + (f", at {line}" if line else "")
        blocked = dataclasses.replace(situation, jit_blockers=own.jit_blockers)
        code = knob.written(self._findings.settings[name], blocked)
        return Change(name, where, code, self._search.adds.get(name))

    def _notes(self) -> list[str]:
        bench, settings = self._bench, self._findings.settings
        own, untried = bench.situation(bench.baseline), self._search.untried
        notes = [bench.checker.doubt()] * bool(settings)
        if loose := [name for name in settings if KNOBS[name].level is Level.TRAINING]:
            notes.append(f"The training changes with {' and '.join(loose)}. Check the accuracy.")
        elif leeway := bench.checker.leeway.get(repr(self._chosen.settings)):
            notes.append(f"The training changes: {leeway}. Check the accuracy.")
        if settings and own.may_stop_early:
            notes.append("EarlyStopping may end the run sooner, and less time is saved then.")
        if "steps_per_execution" in settings or loader_settings(settings):
            notes.append("The settings reach the script's later calls too, which were not checked.")
        if self._findings.was_interrupted and self._is_confirmed:
            notes.append("Ctrl-C stopped this before its end.")
        if "backend" in settings:
            notes.append(
                f"Validation, the dropped callbacks and the code after the call have not run on "
                f"{settings['backend']}. Run the whole script once."
            )
        if settings.get("persistent_workers"):
            notes.append("Persistent workers don't see a change to the dataset between epochs.")
        if "Cache" in own.stages and not any(tick.ends_epoch for tick in bench.first.ticks):
            notes.append(
                "The baseline was timed while its tf.data cache filled. Later epochs differ."
            )
        if self._rounds and self._rounds.was_busy:
            notes.append(
                "Other processes kept the machine busy, and the gain may differ on an idle one."
            )
        if cut := [name for name, why in untried.items() if why == OUT_OF_BUDGET]:
            notes.append(f"The budget left no time for {', '.join(cut)}.")
        if bench.config.are_knobs_named:
            idle = {n: why for n, why in untried.items() if n not in cut}
            notes += [f"{name} was not tried, as {why}." for name, why in idle.items()]
        return [note for note in notes if note]


def _needs_another_round(rounds: Rounds) -> bool:
    if len(rounds.pairs) < 3:
        return rounds.played < _MOST_ROUNDS
    value, low, _ = rounds.speedup
    if value < 1 + (NOTICEABLE - 1) / 2 or rounds.played >= _MOST_ROUNDS:
        return False
    return len(rounds.pairs) < _ROUNDS or low <= 1


def _first_steps_seconds(run: Run) -> float:
    return sum(tick.seconds for tick in run.ticks[:2])
