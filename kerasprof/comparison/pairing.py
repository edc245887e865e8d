"""Pair the profiles of two folders, like with like, for a gate."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from kerasprof.analysis.whole_run import fills_a_cache
from kerasprof.loading import Found
from kerasprof.profile import Profile
from kerasprof.views.report.summary import what_was_profiled

_K = TypeVar("_K", bound=Hashable)


@dataclass
class Pairing:
    """The pairs to gate on, what in A has no partner, and what in B is new."""

    pairs: list[tuple[Found, Found]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def kind_of(profile: Profile) -> str:
    """Profiles of two kinds do different work, so one is no baseline for the other."""
    if profile.phase == "static":
        return "a count of training" if profile.backward_flops else "a count of inference"
    names = {"custom": "a hand-written loop", "imported": "an imported trace"}
    return "generate" if profile.generation else names.get(profile.phase, profile.phase)


def why_untypical(profile: Profile) -> str:
    """Why its time can't stand for the run's; empty if it can."""
    if profile.cold or profile.breakdown["compile"]:
        return "its steps include a compilation"
    if profile.slowdown:
        return "it was traced for being slow"
    return "its steps were filling a cache" * fills_a_cache(profile)


def pair_up(a: Sequence[Found], b: Sequence[Found], are_folders: tuple[bool, bool]) -> Pairing:
    """Both sides are oldest first. A side that is no folder has the one profile that was asked for."""
    pairing = Pairing()
    ours, theirs = (_grouped(side, lambda one: one.path.parent) for side in (a, b))
    if all(are_folders) and ours.keys() & theirs.keys():
        for folder in {**ours, **theirs}:
            _pair_kinds(ours.get(folder, []), theirs.get(folder, []), are_folders, pairing)
        return pairing
    # Folders that are named by their time have no name in common.
    latest = [side[-1].path.parent for side in (a, b)]
    for name, runs, folder in zip("AB", (ours, theirs), latest, strict=True):
        if len(runs) > 1:
            pairing.notes.append(
                f"Of the {len(runs)} runs in {name}, this is the latest: {folder}."
            )
    _pair_kinds(ours[latest[0]], theirs[latest[1]], are_folders, pairing)
    return pairing


def _pair_kinds(
    a: list[Found], b: list[Found], are_folders: tuple[bool, bool], pairing: Pairing
) -> None:
    ours, theirs = (_grouped(side, lambda one: kind_of(one.profile)) for side in (a, b))
    for kind in {**ours, **theirs}:
        models = [_grouped(s.get(kind, []), lambda one: one.profile.model) for s in (ours, theirs)]
        if all(len(side) == 1 for side in models):
            old, new = _best(ours[kind], theirs[kind])
            if not any(are_folders) or _is_one_model(old.profile, new.profile):
                pairing.pairs.append((old, new))
                continue
        for model in {**models[0], **models[1]}:
            olds, news = (side.get(model) for side in models)
            if olds and news:
                pairing.pairs.append(_best(olds, news))
            elif olds and (are_folders[1] or not are_folders[0]):
                has = ", ".join(theirs) or "nothing there"
                pairing.problems.append(f"B has no partner for {_named(olds[-1])}; it has {has}.")
            elif news and all(are_folders):
                pairing.notes.append(f"Only B has {_named(news[-1])}, so that isn't gated.")


def _is_one_model(a: Profile, b: Profile) -> bool:
    """Keras numbers the models that have no name, so the layers tell too."""
    paths = [{layer.path for layer in profile.layers} for profile in (a, b)]
    return a.model == b.model or 2 * len(paths[0] & paths[1]) >= len(paths[0] | paths[1])


def _best(olds: list[Found], news: list[Found]) -> tuple[Found, Found]:
    """The latest typical profiles, and of the same steps where both sides have such."""
    olds, news = (
        [one for one in side if not why_untypical(one.profile)] or side for side in (olds, news)
    )
    by_steps = {_steps(one): one for one in olds}
    alike = [(by_steps[_steps(one)], one) for one in news if _steps(one) in by_steps]
    return alike[-1] if alike else (olds[-1], news[-1])


def _steps(one: Found) -> tuple[int, ...]:
    return tuple(step.number for step in one.profile.steps)


def _named(one: Found) -> str:
    folder = f" in {one.path.parent}" * (one.path.parent != Path())
    return f"{kind_of(one.profile)} ({what_was_profiled(one.profile)}){folder}"


def _grouped(side: Sequence[Found], key: Callable[[Found], _K]) -> dict[_K, list[Found]]:
    groups: dict[_K, list[Found]] = {}
    for one in side:
        groups.setdefault(key(one), []).append(one)
    return groups
