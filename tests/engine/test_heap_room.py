"""A tracer that keeps each step's memory from being used again, on a fake heap."""

import pytest
from fakes import Trainer, throw

MB = 1 << 20


@pytest.mark.parametrize("step_mb", [10, 45, 80, 400])
@pytest.mark.parametrize("last", [25, 220])
def test_no_traced_step_touches_fresh_memory_and_the_process_stays_small(step_mb, last):
    trainer = Trainer(step_bytes=step_mb * MB, steps=(21, last))
    trainer.fit(last + 5)
    heap = trainer.world.heap
    assert trainer.traced() == [list(range(21, last + 1))]
    assert heap.slowed_steps == [17]
    assert heap.most - heap.usual <= max(250, 1.2 * step_mb) * MB
    assert heap.resident == heap.usual


def test_room_that_a_library_has_trimmed_away_is_made_again():
    trainer = Trainer(step_bytes=400 * MB, steps=(21, 25))
    trainer.during["train", 19] = trainer.during["train", 22] = trainer.world.heap.release
    trainer.fit(30)
    assert not {20, 21, 23, 24, 25} & set(trainer.world.heap.slowed_steps)


def test_a_window_at_the_start_learns_from_its_own_first_step():
    trainer = Trainer(step_bytes=80 * MB, steps=(2, 30))
    trainer.fit(30)
    assert trainer.world.heap.slowed_steps == [2]


def test_a_tracer_that_takes_no_memory_runs_once_for_its_window():
    trainer = Trainer(step_bytes=0, steps=(21, 120))
    trainer.fit(120)
    assert (trainer.world.starts, trainer.world.heap.most) == (2, trainer.world.heap.usual)


def test_events_that_pile_up_slowly_leave_half_of_the_budget_for_their_conversion():
    trainer = Trainer(step_bytes=MB, steps=(21, 420))
    trainer.fit(420)
    assert trainer.traced() == [list(range(21, 421))]
    half, rehearsal = 90 * MB, MB
    assert trainer.world.heap.most - trainer.world.heap.usual <= half + rehearsal


def test_nothing_is_rehearsed_for_an_accelerator():
    trainer = Trainer(asynchronous=True, step_bytes=80 * MB, steps=(21, 25))
    trainer.fit(30)
    assert trainer.world.starts == 1


@pytest.mark.parametrize("step", [17, 19, 23])
def test_an_exception_gives_the_room_back(step):
    trainer = Trainer(step_bytes=80 * MB, steps=(21, 25))
    trainer.during["train", step] = lambda: throw(KeyError())
    with pytest.raises(KeyError):
        trainer.fit(30)
    assert trainer.world.heap.resident == trainer.world.heap.usual


def test_steps_that_ran_in_the_room_are_not_timed():
    trainer = Trainer(step_bytes=80 * MB, steps=(21, 25))
    trainer.fit(25)
    assert trainer.session.profiles()[0].run.step_times.count == len(range(2, 17))
