"""The judgement of evidence, on made-up arrays."""

import dataclasses

import numpy as np
import pytest

from kerasprof.settings.knob import Level
from kerasprof.trial_files import Attempt, LoaderEvidence
from kerasprof.tuning.sameness import (
    differences,
    rounding_tolerance,
    why_batches_differ,
    why_numbers_differ,
)

USUAL = rounding_tolerance(is_coarse=False)


def attempt(output=1.0, loss=1.0, **updates):
    plain = {"large": np.ones((99, 99)), "small": np.ones((2, 2))}
    plain |= {name: np.ones(4) for name in ("bias", "gamma", "beta")}
    return Attempt(
        [np.full(4, output)], [loss], {(0, n): v * updates.get(n, 1) for n, v in plain.items()}
    )


@pytest.mark.parametrize(
    "trial, lowest_level",
    [
        (attempt(), Level.EXACT),
        (attempt(output=1 + 1e-7), Level.ROUNDING),
        (attempt(bias=-1), Level.ROUNDING),
        (attempt(output=1.01), Level.TRAINING),
        (attempt(loss=1.01), Level.TRAINING),
        (attempt(small=0.95), Level.TRAINING),
        (attempt(bias=0.5, gamma=0.5), Level.TRAINING),
        (attempt(small=0), None),
        (attempt(large=np.nan), None),
        (attempt(output=2), None),
    ],
)
def test_each_level_allows_what_it_says(trial, lowest_level):
    passes = [L for L in Level if not why_numbers_differ([attempt()] * 2, [trial] * 2, L, USUAL)]
    assert min(passes, default=None) == lowest_level


def test_a_draw_that_a_compiler_froze_is_a_change():
    baseline = [attempt(loss=1.0), attempt(loss=1.1)]
    assert "the same on each call" in why_numbers_differ(
        baseline, [attempt()] * 2, Level.ROUNDING, USUAL
    )
    assert not why_numbers_differ(baseline, baseline[::-1], Level.ROUNDING, USUAL)


@pytest.mark.parametrize(
    "change, is_stream, reason",
    [
        ({}, False, ""),
        ({"distinct_draws": 11}, False, ""),
        ({"distinct_draws": 3}, False, "repeat each other's random draws"),
        ({"distinct_batches": 6}, False, "only 6 of the first 12"),
        ({"batches": 10}, False, "10 batches in place of 12"),
        ({"mixes_up": True}, False, "other batches"),
        ({"epoch_samples": 200}, True, "200 samples in place of 100"),
        ({"epoch_samples": None}, True, "more samples in place of 100"),
    ],
)
def test_a_loader_must_give_what_it_gave(change, is_stream, reason):
    baseline = LoaderEvidence(12, 12, 12, epoch_samples=100)
    why = why_batches_differ(
        baseline, dataclasses.replace(baseline, **change), Level.ROUNDING, is_stream
    )
    assert reason in why and bool(why) == bool(reason)
    assert "another order" in why_batches_differ(baseline, baseline, Level.EXACT, False)
    shuffling = LoaderEvidence(12, 12, 1, shuffles=True)
    assert "shuffles" in why_batches_differ(shuffling, shuffling, Level.EXACT, False)


def test_a_model_that_amplifies_rounding_gets_more_room_up_to_a_limit():
    for nudged, room in [(1.0, 0.02), (1.05, 0.15), (2.0, 0.3)]:
        moved = differences(attempt(), attempt(large=nudged))
        assert rounding_tolerance(False, moved).updates == pytest.approx(room)
