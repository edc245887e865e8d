"""`kerasprof compare`: two commands in turns, with an interval over their runs."""

from pathlib import Path

from kerasprof.errors import KerasProfError
from kerasprof.results.files import COMPARISON
from kerasprof.results.records import Comparison, Side, Verdict
from kerasprof.results.words import comparison_lines, layer_table
from kerasprof.tables.units import duration, exact, plural
from kerasprof.trial_files import Jobs, Order
from kerasprof.trials.command import Command
from kerasprof.trials.rounds import Contender, Rounds, profile_steps
from kerasprof.trials.run import Run
from kerasprof.trials.runner import Limits, new_runner, script_error
from kerasprof.tuning.answer import Block, print_blocks
from kerasprof.tuning.layers import changed_layers, save_profiles, why_no_layers
from kerasprof.tuning.payoff import Cost
from kerasprof.tuning.tune import check_writable, say, write_json

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 20
_NARROW = 0.07


def compare(
    a: Command, b: Command, call: Order, limits: Limits, limit: float | None, logdir: Path | None
) -> Comparison:
    """Rounds go on until they show on which side of `limit` B is, or whether it differs at all."""
    if logdir:
        check_writable(logdir)
    say(
        f"kerasprof: Each run of A and B ends inside its call {call.method}:{call.number}. "
        "Whatever comes before the call runs each time."
    )
    with new_runner(limits) as runner:
        sides = []
        for command in (a, b):
            run = runner.first_run(
                command, call, lambda r: Jobs(not r.batch_size, profile_steps(r))
            )
            sides.append(Contender(command, call, run.timed_after_seconds, runs=[run]))
        if all(side.runs[0].batch_size for side in sides):
            for side in sides:
                side.batch_size = side.runs[0].batch_size or 1.0
        rounds, was_interrupted = Rounds(sides[0], sides[1]), False

        def goes_on(so_far: Rounds) -> bool:
            steps = (duration(side.runs[-1].step_ms) for side in sides)
            say("Round {}: A {}, B {} a step".format(so_far.played, *steps))
            return is_undecided(so_far, limit)

        try:
            rounds.play(runner, goes_on)
        except KeyboardInterrupt:
            was_interrupted = True
    if rounds.failure:
        raise script_error(rounds.failure[0].command, rounds.failure[1], " It had worked before.")
    if limit is not None and rounds.played < _FEWEST_ROUNDS and not was_interrupted:
        raise KerasProfError(
            f"The budget allowed {plural(rounds.played, 'round')}, and --fail-above needs "
            f"{_FEWEST_ROUNDS}. Raise --budget."
        )
    found = _comparison(rounds, was_interrupted)
    if logdir:
        write_json(logdir / COMPARISON, found)
        save_profiles({"a": sides[0].runs[0], "b": sides[1].runs[0]}, logdir)
    return found


def _change(rounds: Rounds) -> tuple[float, float, float]:
    speedup = rounds.speedup
    return 1 / speedup.value - 1, 1 / speedup.high - 1, 1 / speedup.low - 1


def is_undecided(rounds: Rounds, limit: float | None) -> bool:
    if rounds.played >= _MOST_ROUNDS:
        return False
    if len(rounds.pairs) < _FEWEST_ROUNDS:
        return True
    change, low, high = _change(rounds)
    if limit is None:
        return low <= 0 <= high and high - change > _NARROW
    return high > limit and not (low > 0 and change > limit) and high - change > _NARROW / 2


def _comparison(rounds: Rounds, was_interrupted: bool) -> Comparison:
    change, low, high = _change(rounds)
    first = {"A": rounds.a.runs[0], "B": rounds.b.runs[0]}
    ours, theirs = map(_setting, first.values())
    notes = why_no_layers(first)
    dropped = {
        n: 0 for run in first.values() if run.situation for n in run.situation.dropped_callbacks
    }
    if dropped:
        notes.append(f"The runs had none of these callbacks: {', '.join(dropped)}.")
    counted = {id(run) for run, _ in rounds.pairs}
    played = enumerate(rounds.a.runs[: rounds.played], 1)
    if left_out := [number for number, run in played if id(run) not in counted]:
        notes.append(
            f"Other processes disturbed {plural(len(left_out), 'more round')}, left out here."
        )
    if rounds.was_busy:
        notes.append(
            "Other processes kept the machine busy, and an idle one may give another ratio."
        )

    def side(contender: Contender) -> Side:
        runs = [run.step_ms for run in contender.runs]
        start = Cost.of(contender.runs).start_seconds
        return Side(str(contender.command), rounds.step_ms(contender), runs, start)

    return Comparison(
        a=side(rounds.a),
        b=side(rounds.b),
        change=change,
        change_low=low,
        change_high=high,
        verdict=Verdict.SLOWER if low > 0 else Verdict.FASTER if high < 0 else Verdict.NO_CHANGE,
        rounds=len(rounds.pairs),
        differences={key: (ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]},
        layers=changed_layers(*first.values()),
        notes=notes,
        left_out=left_out,
        was_interrupted=was_interrupted,
    )


def _setting(run: Run) -> dict[str, str]:
    seen = run.situation
    assert seen is not None
    names = "backend", "jit_compile", "run_eagerly", "steps_per_execution", "dtype_policy"
    found = {name: str(getattr(seen, name)) for name in names}
    return found | {"Keras": seen.keras_version, "batch size": exact(run.batch_size)}


def print_comparison(found: Comparison) -> None:
    blocks: list[Block] = [comparison_lines(found)]
    if found.layers and found.verdict != Verdict.NO_CHANGE:
        blocks.append(layer_table(found.layers, "A", "B"))
    print_blocks([*blocks, found.notes])
