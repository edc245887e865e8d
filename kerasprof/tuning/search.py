"""Which settings to try, and in what order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kerasprof.results.records import OUT_OF_BUDGET
from kerasprof.settings.knob import Knob, Place, Settings
from kerasprof.settings.knobs import KNOBS
from kerasprof.tuning.bench import NOTICEABLE, Bench, Candidate
from kerasprof.tuning.payoff import pays

_WORTH_A_SECOND_LOOK = 1.3
"""A setting that changed nothing is tried again once others have made the step this much faster."""
_SLOWER = 0.85
_KEPT_WITH_ANOTHER_BACKEND = ("run_eagerly", "dtype_policy", "batch_size")


@dataclass(frozen=True)
class _Look:
    """A knob that gained nothing, with the time for a sample at which it was tried."""

    knob: Knob
    sample_ms: float


class Search:
    """Each setting is tried on top of the best so far, so the winners combine as they are found.

    A backend with or without its compiler is an engine. A setting that often gains much is also
    tried on the next best engine, which may overtake with it.
    """

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._accepted = [bench.baseline]
        self._idle: list[_Look] = []
        self._winner: Candidate | None = None
        self.adds: dict[str, float | None] = {}
        """How many times slower the winner is without each of its settings."""
        self.untried: dict[str, str] = {}
        """The knobs that had no trial, each with the reason."""

    @property
    def fastest(self) -> Candidate:
        return min(self._accepted, key=lambda candidate: candidate.sample_ms)

    @property
    def best(self) -> Candidate:
        """The fastest of those that make up for their longer start within the script's length."""
        if self._winner:
            return self._winner
        baseline = self._bench.baseline
        gaining = [c for c in self._accepted if baseline.sample_ms / c.sample_ms > NOTICEABLE]
        paying = [candidate for candidate in gaining if pays(baseline, candidate)]
        return min(paying or gaining or [baseline], key=lambda candidate: candidate.sample_ms)

    def run(self) -> None:
        self._follow_advice()
        knobs = [knob for knob in KNOBS.values() if knob.name in self._bench.config.knobs]
        for knob in knobs:
            if knob.name == "backend":
                self._compile_jax()
            for base in self._bases(knob):
                if not self._compiles_slowly(knob, base):
                    self._climb(knob, base)
        for look in list(self._idle):
            if look.sample_ms / self.fastest.sample_ms > _WORTH_A_SECOND_LOOK:
                self._climb(look.knob, self.fastest)
        for knob in knobs:
            if self._compiles_slowly(knob, self.fastest):
                self._climb(knob, self.fastest)
        self._take_out()
        for name in {name for each in self._bench.candidates for name in each.settings}:
            self.untried.pop(name, None)

    def _follow_advice(self) -> None:
        profile, allowed = self._bench.first.profile, self._bench.config.knobs
        for advice in profile.advice if profile else ():
            situation = self._bench.situation(self.fastest)
            move = {
                name: value
                for name, value in advice.settings.items()
                if name in allowed and self._may_help(KNOBS[name], value, self.fastest)
            }
            if move and not any(KNOBS[n].why_changed(v, situation) for n, v in move.items()):
                self._try(self.fastest, move)

    def _compile_jax(self) -> None:
        """JAX without XLA is so far behind that no knob's reach would get back to it."""
        is_jax = self._bench.situation(self.fastest).backend == "jax"
        if is_jax and "jit_compile" in self._bench.config.knobs:
            self._climb(KNOBS["jit_compile"], self.fastest)

    def _may_help(self, knob: Knob, value: Any, base: Candidate) -> bool:
        """Advice for a trial's short run may be to compile less, which the real run wouldn't want."""
        values = self._values(knob, base)
        is_free = knob.kind is int and self._bench.config.knobs[knob.name] is None
        return value in values or (is_free and bool(values))

    def _values(self, knob: Knob, base: Candidate) -> list[Any]:
        situation, given = self._bench.situation(base), self._bench.config.knobs[knob.name]
        why = knob.why_not(situation)
        values = [] if why else knob.values(situation) if given is None else given
        if not values:
            self.untried.setdefault(knob.name, why or "none of its values is likely to help here")
        return list(dict.fromkeys(values))

    def _compiles_slowly(self, knob: Knob, base: Candidate) -> bool:
        """`torch.compile` takes a minute, so it comes last, and only for the fastest."""
        return knob.name == "jit_compile" and self._bench.situation(base).backend == "torch"

    def _bases(self, knob: Knob) -> Iterator[Candidate]:
        """The fastest, and then the next best engine if it is still within the knob's reach."""
        engines: dict[tuple[str, bool], Candidate] = {}
        usable = [each for each in self._bench.candidates if each.runs and not each.rejection]
        for each in sorted(usable, key=lambda c: (c is not self.fastest, c.sample_ms)):
            situation = self._bench.situation(each)
            engines.setdefault((situation.backend, situation.jit_compile), each)
        fastest, *others = engines.values()
        yield fastest
        reach_ms = knob.reach * self.fastest.sample_ms
        near = [each for each in others if each.sample_ms < reach_ms and self._values(knob, each)]
        yield from [each for each in near if not self._compiles_slowly(knob, each)][
            : knob.reach > 1
        ]

    def _climb(self, knob: Knob, base: Candidate) -> None:
        """Try a knob's values on `base`. Its own counts are tried only for as long as they gain."""
        stops = knob.kind is int and self._bench.config.knobs[knob.name] is None
        leader = base
        for value in self._values(knob, base):
            candidate, gain = self._try(base, {knob.name: value}, leader)
            if candidate and gain > NOTICEABLE:
                leader = candidate
            elif candidate is not leader:
                if gain > _SLOWER:
                    self._idle.append(_Look(knob, leader.sample_ms))
                if stops:
                    break

    def _try(
        self, base: Candidate, move: Settings, rival: Candidate | None = None
    ) -> tuple[Candidate | None, float]:
        """The candidate with its gain over `rival`, which is 0 if it can't be used."""
        bench, rival = self._bench, rival or base
        settings = self._moved(base, move)
        if not bench.tried(settings) and not bench.has_time_for(rival):
            self.untried.update(dict.fromkeys(move, OUT_OF_BUDGET))
            return None, 0.0
        candidate = bench.attempt(settings, self.fastest if rival is base else rival)
        if candidate.rejection:
            return candidate, 0.0
        is_contender = candidate.sample_ms < self.fastest.sample_ms
        gain = (
            bench.gain(candidate, rival) if is_contender else rival.sample_ms / candidate.sample_ms
        )
        if candidate.is_usable and gain > NOTICEABLE and candidate not in self._accepted:
            self._accepted.append(candidate)
        return candidate, gain

    def _moved(self, base: Candidate, move: Settings) -> Settings:
        bench, kept = self._bench, base.settings
        situation, own = bench.situation(base), bench.situation(bench.baseline)
        if "backend" in move:
            kept = {
                name: value
                for name, value in kept.items()
                if KNOBS[name].place in (Place.LOADER, Place.PIPELINE)
                or name in _KEPT_WITH_ANOTHER_BACKEND
            }
        brought: Settings = {}
        for name, value in move.items():
            brought |= KNOBS[name].brings(value, situation)
        settings = kept | {n: v for n, v in brought.items() if n in bench.config.knobs} | move
        if settings.get("backend") == own.backend:
            del settings["backend"]
        return settings

    def _take_out(self) -> None:
        """Drop each setting without which the winner is as fast."""
        bench, self._winner = self._bench, self.best
        for name in reversed(self._winner.settings):
            winner = self._winner
            if name not in winner.settings or not (without := self._without(winner, name)):
                continue
            self.adds[name] = adds = bench.gain(winner, without)
            if adds <= NOTICEABLE and without.is_usable and without.settings:
                self._winner = without

    def _without(self, winner: Candidate, name: str) -> Candidate | None:
        """Another backend is held against the best that the script's own has reached."""
        bench = self._bench
        if name == "backend":
            own = [each for each in self._accepted if "backend" not in each.settings]
            own = [each for each in own if pays(bench.baseline, each)]
            return min(own, key=lambda candidate: candidate.sample_ms)
        rest = {n: value for n, value in winner.settings.items() if n != name}
        if not bench.tried(rest) and not bench.has_time_for(winner):
            return None
        without = bench.attempt(rest, winner)
        return None if without.rejection else without
