"""What a trial does inside the script's call: it is timed, and then does the jobs that it is given."""

import contextlib
import dataclasses
import itertools
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from kerasprof.errors import one_line
from kerasprof.hooks.trial.call import TrialCall, samples_in
from kerasprof.hooks.trial.channel import Channel
from kerasprof.hooks.trial.clock import TrialClock
from kerasprof.hooks.trial.loading import first_batches, loader_evidence
from kerasprof.hooks.trial.replaying import Snapshot, Start, nudged_replay, replay
from kerasprof.settings.situation import ScriptFacts
from kerasprof.trial_files import EVIDENCE, PROFILE, Evidence, Jobs

_REPLAYED_BATCHES = 2


def time_and_do_jobs(call: TrialCall, script: ScriptFacts, channel: Channel) -> None:
    call.keep_first_batches()
    if channel.order.experiment == "cached_batch":
        _feed_one_batch(call)
    if channel.order.experiment == "no_metrics":
        kept = call.arguments["callbacks"]
        call.arguments["callbacks"] = [each for each in kept if not hasattr(each, "monitor")]

    def describe(epoch_batches: int | None) -> None:
        channel.send("situation", dataclasses.asdict(call.situation(epoch_batches, script)))

    clock, snapshot = TrialClock(call, channel, describe), Snapshot()
    while not clock.is_stopped:
        before = clock.executions
        clock.begin_call()
        # Keras fails on a generator that is used up, which only means that there is no more to time.
        with contextlib.suppress(*[Exception] * bool(call.is_generator and before)):
            call.run([clock, snapshot])
        if clock.executions == before:
            channel.send("exhausted")
            break
    jobs = channel.wait_for_jobs()
    if jobs.count_samples:
        with _job("samples", channel):
            channel.send("batch_size", samples_in(first_batches(call, 1)[0]))
    if jobs.profile_steps and not clock.is_stopped:
        channel.send("job_failed", ["profile", "the timing used its data up"])
    elif jobs.profile_steps:
        with _job("profile", channel):
            _profile(call, jobs.profile_steps, channel.folder)
    if jobs.start_file:
        evidence = _evidence(call, jobs, snapshot, channel)
        (channel.folder / EVIDENCE).write_bytes(pickle.dumps(evidence))
    channel.send("done")


@contextlib.contextmanager
def _job(name: str, channel: Channel) -> Iterator[None]:
    """A job that fails costs only its own answer."""
    try:
        yield
    except Exception as error:
        channel.send("job_failed", [name, one_line(error)])


def _feed_one_batch(call: TrialCall) -> None:
    batch, data = first_batches(call, 1)[0], ("x", "y", "sample_weight", "class_weight")
    for name in (*data, "batch_size", "validation_split"):
        call.arguments.pop(name, None)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        call.arguments["x"] = tf.data.Dataset.from_tensors(
            keras.tree.lists_to_tuples(batch)
        ).repeat()
    else:
        batch = keras.tree.map_structure(keras.ops.convert_to_tensor, batch)
        call.arguments["x"] = (each for each in itertools.repeat(batch))


def _profile(call: TrialCall, steps: tuple[int, int], folder: Path) -> None:
    from kerasprof.hooks.callback import KerasProfiler

    profiler = KerasProfiler(steps=tuple(steps), outputs=False, peaks=False, logdir=folder)
    done, group = 0, int(call.model.steps_per_execution)

    def count(batch: int, logs: Any = None) -> None:
        nonlocal done
        done += group
        if done > steps[1] + 5:
            call.stop()

    counter = keras.callbacks.LambdaCallback(**{f"on_{call.kind}_batch_begin": count})
    while not profiler.profile or profiler.profile.cold:
        before = done
        call.run([profiler, counter])
        if done == before or done > steps[1] + 5:
            break
    if profiler.profile is None:
        raise RuntimeError("the call ended before its steps were traced")
    profiler.profile.save(folder / PROFILE)


def _evidence(call: TrialCall, jobs: Jobs, snapshot: Snapshot, channel: Channel) -> Evidence:
    start_file, evidence = Path(jobs.start_file or ""), Evidence([], {})
    if jobs.check_loader:
        with _job("loader", channel):
            evidence.loaders = loader_evidence(call)
    with _job("replay", channel):
        if is_baseline := not start_file.exists():
            start = Start(snapshot.values, first_batches(call, _REPLAYED_BATCHES))
            start_file.write_bytes(pickle.dumps(start))
        start = pickle.loads(start_file.read_bytes())
        evidence.attempts = replay(call, start)
        evidence.nudged = nudged_replay(call, start) if is_baseline else None
    return evidence
