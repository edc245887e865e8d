"""Any sequence of calls, epochs, validation, triggers and exceptions, on a fake backend and clock."""

import contextlib
import signal
import warnings

import pytest
from fakes import FakeModel, Trainer, step_seconds, throw
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasprof import KerasProfWarning

fits = st.fixed_dictionaries(
    {
        "steps": st.integers(1, 9),
        "epochs": st.integers(1, 3),
        "validation": st.integers(0, 3),
        "knows_length": st.booleans(),
    }
)
calls = st.lists(fits | st.integers(1, 6), min_size=1, max_size=5)
step_bytes = st.sampled_from([None, 0, 50 << 20, 500 << 20])
places = st.tuples(st.sampled_from(["train", "train", "evaluate", "predict"]), st.integers(1, 20))


@st.composite
def stretches(draw):
    """Up to three windows that don't overlap, each as its first and last step."""
    found, last = [], 0
    gaps_and_sizes = st.tuples(st.integers(0, 6), st.integers(1, 5))
    for gap, size in draw(st.lists(gaps_and_sizes, min_size=1, max_size=3)):
        found.append((last + gap + 1, last := last + gap + size))
    return found


class UsersError(Exception):
    pass


def play(trainer, sequence):
    """Returns the warnings. A number stands for so many calls of one step."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", KerasProfWarning)
        for call in sequence:
            with contextlib.suppress(UsersError, KeyboardInterrupt):
                if call == "another model":
                    trainer.model = FakeModel(trainer.model.numbers[0] + 1)
                elif isinstance(call, dict):
                    trainer.fit(**call)
                else:
                    for _ in range(call):
                        trainer.predict_on_batch()
            left = trainer.world.listener, trainer.session.call, trainer.model.compiled
            assert left == (None, None, None)
            assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        trainer.session.no_more_calls()
    return [str(warning.message) for warning in caught]


def windows_for_all(spans):
    phases = ("train", "evaluate", "predict")
    return [{"steps": span, "phase": phase} for phase in phases for span in spans]


@settings(max_examples=150)
@given(stretches(), calls, st.booleans(), step_bytes, st.sets(places, max_size=3))
def test_each_window_gets_exactly_those_of_its_steps_that_ran(
    spans, sequence, is_async, grows, errors
):
    trainer = Trainer(is_async, grows, windows=windows_for_all(spans))
    trainer.during = {place: lambda: throw(UsersError()) for place in errors}
    play(trainer, sequence)
    expected = [
        (phase, list(range(first, min(last, len(ran)) + 1)), last > len(ran))
        for phase, ran in trainer.ran.items()
        for first, last in spans
        if first <= len(ran)
    ]
    profiles = trainer.session.profiles()
    found = [(p.phase, [step.number for step in p.steps], p.partial) for p in profiles]
    assert sorted(found) == sorted(expected)


@settings(max_examples=250)
@given(
    st.none() | stretches(),
    st.lists(fits | st.integers(1, 6) | st.just("another model"), min_size=1, max_size=6),
    st.booleans(),
    step_bytes,
    st.dictionaries(
        places,
        st.sampled_from(["trigger", "error", "ctrl-c", "rival", "fork", "start", "step", "stop"]),
        max_size=4,
    ),
)
def test_whatever_happens_a_reported_step_is_true(spans, sequence, is_async, grows, events):
    trainer = Trainer(is_async, grows, windows=spans and windows_for_all(spans))
    world = trainer.world
    actions = {
        "trigger": lambda: trainer.session.triggers.append(2),
        "error": lambda: throw(UsersError()),
        "ctrl-c": lambda: throw(KeyboardInterrupt()),
        "rival": lambda: world.listener and world.listener.give_way(),
        "fork": lambda: world.listener and world.listener.interrupt("a fork"),
        **{at: lambda at=at: setattr(world, "fault", at) for at in ("start", "step", "stop")},
    }
    trainer.during = {place: actions[event] for place, event in events.items()}
    said = play(trainer, sequence)

    faults = [line for line in said if "fault is kerasprof's" in line]
    assert len(faults) == trainer.session.is_off
    assert all("ZeroDivisionError" in line for line in faults)
    reported = [(p.phase, s.number) for p in trainer.session.profiles() for s in p.steps]
    assert len(reported) == len(set(reported))
    for profile in trainer.session.profiles():
        assert profile.caveats == []
        for step in profile.steps:
            assert step.wall_ms == pytest.approx(1000 * step_seconds(step.number))
            assert profile.model == f"model {trainer.ran[profile.phase][step.number - 1]}"


@given(stretches(), fits, st.booleans(), step_bytes)
def test_the_run_s_parts_add_up_to_the_clock(spans, fit, is_async, grows):
    trainer = Trainer(is_async, grows, windows=[{"steps": span} for span in [(1, 1), *spans[1:]]])
    start = trainer.world.seconds
    play(trainer, [fit])
    run, steps = trainer.session.profiles()[0].run, fit["steps"] * fit["epochs"]
    validation = range(1, fit["validation"] * fit["epochs"] + 1)
    assert (run.steps, run.finished) == (steps, True)
    assert run.wall_ms == pytest.approx(1000 * (trainer.world.seconds - start))
    assert run.parts["steps"] == pytest.approx(1000 * sum(map(step_seconds, range(1, steps + 1))))
    assert run.parts["validation"] == pytest.approx(1000 * sum(map(step_seconds, validation)))
