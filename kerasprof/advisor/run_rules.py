"""Rules about all that surrounds the model: input, callbacks, compilation and Python."""

import statistics

from kerasprof.advisor.findings import (
    WORTHWHILE_MS,
    Finding,
    finding,
    less_tracing,
    of_the_step,
    part_ms,
    warm_step_ms,
)
from kerasprof.advisor.registry import register_rule
from kerasprof.records.profile import ProfileRecord
from kerasprof.tables.units import duration, share

_FASTER_INPUT = {
    "arrays": "Give `fit` a larger batch_size, or arrays that are in memory and float32 already",
    "tf.data": "Add num_parallel_calls=tf.data.AUTOTUNE to its maps, .cache() after the costly ones, "
    "and .prefetch(tf.data.AUTOTUNE) at its end",
    "PyDataset": "Raise `workers` in the PyDataset's constructor, with use_multiprocessing=True if "
    "its work is Python's own",
    "generator": "Make it a keras.utils.PyDataset with workers=4, which loads batches side by side",
    "DataLoader": "Raise the DataLoader's num_workers, with persistent_workers=True",
}


@register_rule("input_bound")
def input_bound(profile: ProfileRecord) -> Finding:
    step, waited = warm_step_ms(profile), part_ms(profile, "input")
    # Starting an epoch's loader is a wait too, but one that most steps don't have.
    waits = sorted(s.breakdown.get("input", 0) for s in profile.steps)
    usual = waits[len(waits) // 2 :]
    if (
        not step
        or waited < 0.25 * step
        or sum(wait > 2 * WORTHWHILE_MS for wait in usual) < min(2, len(usual))
    ):
        return None
    evidence = f"Steps wait for their data: {of_the_step(profile, waited)}"
    stage = next((stage for stage in profile.input_stages if stage.is_bottleneck), None)
    # Keras wraps other sources in a pipeline of its own, whose stages the user never wrote.
    if stage and profile.input_source in ("tf.data", None):
        evidence += f", and the stage {stage.path} works {duration(stage.self_ms)} for each"
    change = _FASTER_INPUT.get(
        profile.input_source or "", "Load batches ahead, on other threads or processes"
    )
    return finding(evidence, waited, change)


@register_rule("recompilation")
def recompilation(profile: ProfileRecord) -> Finding:
    run = profile.run
    # A short last batch costs up to two compilations, which every ordinary run has.
    if run is None or not run.steps or run.recompile_ms < 0.05 * run.wall_ms:
        return None
    changes = [compile for compile in run.compiles if compile.change]
    phase = statistics.mode(compile.phase for compile in changes) if changes else None
    changes = [compile for compile in changes if compile.phase == phase]
    if len(changes) < 3:
        return None
    return finding(
        f"The step was compiled again {run.recompiles} times, which took "
        f"{duration(run.recompile_ms)} ({share(run.recompile_ms / run.wall_ms)} of the run); "
        f"{changes[0].when(profile.phase)}, because of {changes[0].change}",
        run.recompile_ms / run.steps,
        "Pad batches to one shape or to a few, and pass tensors in place of changing Python values",
    )


@register_rule("slow_callback")
def slow_callback(profile: ProfileRecord) -> Finding:
    run, step = profile.run, warm_step_ms(profile)
    change = "Have it work less often (each epoch, or every 100th batch), or on another thread"
    if run is not None and run.callbacks and run.steps:
        name, time = max(run.callbacks.items(), key=lambda item: item[1])
        warm_run = run.wall_ms - run.parts["compile"] - run.parts["kerasprof"]
        if time < 0.15 * warm_run or time / run.steps < 2 * WORTHWHILE_MS:
            return None
        if name == "ProgbarLogger":
            change = "Pass verbose=2, which prints one line for each epoch"
        evidence = (
            f"The callback {name} took {duration(time)}, {share(time / warm_run)} of the warm run"
        )
        return finding(evidence, time / run.steps, change)
    time = part_ms(profile, "callbacks")
    if not step or time < max(0.15 * step, 2 * WORTHWHILE_MS):
        return None
    return finding(f"Callbacks take {of_the_step(profile, time)}", time, change)


def _overhead_ms(profile: ProfileRecord) -> float:
    """0 unless more than half of an untraced step is the framework's."""
    if not warm_step_ms(profile) or profile.coverage is None:
        return 0.0
    overhead = less_tracing(profile, part_ms(profile, "framework"))
    step = min(warm_step_ms(profile), profile.untraced_step_ms or float("inf"))
    return overhead if overhead > step / 2 else 0.0


@register_rule("overhead_bound")
def overhead_bound(profile: ProfileRecord) -> Finding:
    overhead = _overhead_ms(profile)
    if (
        not overhead
        or _could_compile(profile)
        or predict_overhead(profile)
        or profile.phase == "imported"
    ):
        return None
    grouped = profile.settings.get("steps_per_execution", "1") != "1"
    change = "Use a larger batch_size"
    # It helps only in Keras's own loop over batches, and on PyTorch saves only the callbacks.
    if not grouped and profile.input_source and profile.backend != "torch":
        change = "Compile with steps_per_execution=32, or use a larger batch_size"
    evidence = (
        "The ops are small, and the framework's own work between them takes "
        f"{of_the_step(profile, overhead)}"
    )
    return finding(evidence, overhead, change)


def _could_compile(profile: ProfileRecord) -> bool:
    return profile.mode == "eager" and profile.backend in ("tensorflow", "jax")


@register_rule("eager_mode")
def eager_mode(profile: ProfileRecord) -> Finding:
    step = warm_step_ms(profile)
    python = less_tracing(profile, part_ms(profile, "framework"))
    if (
        not step
        or not _could_compile(profile)
        or python < 0.1 * min(step, profile.untraced_step_ms or step)
    ):
        return None
    change = "Compile with run_eagerly=False"
    if profile.settings.get("run_eagerly") != "true":
        wrapper = "tf.function" if profile.backend == "tensorflow" else "jax.jit"
        change = f"Put the step under {wrapper}, or call predict_on_batch in place of the model"
        if profile.backend == "jax" and profile.input_source:
            change = "Compile with jit_compile=True"
    # An eager op's own time has its dispatch in it, so compiling can save more than Python's part.
    saving = min(step, profile.untraced_step_ms or step) - part_ms(profile, "input", "callbacks")
    evidence = (
        f"The model runs eagerly. Python between its ops takes {of_the_step(profile, python)}, "
        "and each op's own time includes its dispatch"
    )
    return finding(evidence, max(saving, python), change)


@register_rule("predict_overhead")
def predict_overhead(profile: ProfileRecord) -> Finding:
    run = profile.run
    latency = run.latency if run else None
    if run is None or latency is None or latency.calls is None or latency.overhead_ms is None:
        return None
    overhead, call = latency.overhead_ms, latency.calls.p50_ms
    if run.steps > run.calls or overhead < max(0.3 * call, WORTHWHILE_MS / 2):
        return None
    return finding(
        f"Each call of predict has one batch, and setting it up takes {duration(overhead)} of "
        f"{duration(call)} ({share(overhead / call)})",
        overhead,
        "Call predict_on_batch(x) in its place, or give predict many batches at once",
    )


@register_rule("straggler")
def straggler(profile: ProfileRecord) -> Finding:
    slow = profile.straggler
    if slow is None:
        return None
    where = f"{slow.part}, in the layer {slow.layer}" if slow.layer else slow.part
    change = {
        "input": "Give it the same loader and storage as the others, and shards of equal size",
        "callbacks": "Move the callback's work off that worker's training thread",
    }.get(
        slow.part,
        "Check what else runs on its machine, and that its device and batch equal the others'",
    )
    evidence = (
        f"The other workers wait for worker {slow.worker}, which is {duration(slow.extra_ms)} "
        f"slower in {where}"
    )
    return finding(evidence, slow.extra_ms, change)
