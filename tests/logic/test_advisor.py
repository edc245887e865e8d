"""Each rule on a profile where it must fire, and on a nearby one where it must not."""

import pytest
from records import event, profile_of, span, tree

import kerasprof
from kerasprof.advisor import registry
from kerasprof.records.profile import CountedOp
from kerasprof.records.resources import Peaks, Straggler
from kerasprof.records.run import RUN_PARTS, Compile, Latency, Run, Spread

GPU = "GPU:0"


def step(*events, spans=(), **fields):
    """One step of 100 ms, in a model of four layers."""
    profile = profile_of(tree(*"abcd"), events, [(0, 100)], spans, first=21)
    vars(profile).update({"backend": "tensorflow", "mode": "graph", **fields})
    return profile


def even(start, end, device="CPU:0", op_type="Mul"):
    each = (end - start) / 4
    return [
        event(
            f"{name}.kp{i + 1}/x", start + i * each, start + (i + 1) * each, device, op_type=op_type
        )
        for i, name in enumerate("abcd")
    ]


def run(**fields):
    parts = dict.fromkeys(RUN_PARTS, 0.0) | {"steps": 10_000.0}
    return Run(10_000.0, parts, **{"steps": 100, **fields})


def recompiled(times):
    compiles = [Compile(n, "train", "step", 900, "float32[2] to float32[3]") for n in range(times)]
    return step(
        *even(0, 99), run=run(compiles=compiles, recompiles=times, recompile_ms=900 * times)
    )


def predicted(overhead_ms):
    latency = Latency(500, Spread(99, 100, 100, 100, 100), overhead_ms=overhead_ms)
    return step(*even(0, 99), run=run(calls=100, latency=latency))


def with_a_product(flops, dtype="float32", device="CPU:0"):
    counted = [CountedOp("x", "MatMul", "a", "forward", 1, (0,), dtype=dtype, flops=flops)]
    peaks = Peaks("device", {"float32": 1e12, "float16": 8e12}, 1e11, "config")
    events = [
        event("a.kp1/x", 0, 35, device),
        *even(35, 99, device)[1:],
        event("b.kp2/y", 35, 51, device),
    ]
    return step(*events, counted_ops=counted, peaks=peaks, forward_flops=flops, backward_flops=0)


def transposing(data_format):
    profile = step(*even(0, 99, op_type="Transpose"), settings={"data_format": data_format})
    profile.layers[0].type = "Conv2D"
    return profile


def copying(end):
    return step(event("a.kp1/x", 0, end, GPU, "copy", op_type="MemcpyH2D"), *even(end, 99, GPU))


def updating(start):
    return step(*even(0, start), event("adam.kpoptimizer/x", start, 99))


# By rule: where it fires, the most that it can save there, and where it is silent.
CASES = {
    "input_bound": (
        step(*even(60, 99), spans=[span("input", 0, 60)]),
        60,
        step(*even(9, 99), spans=[span("input", 0, 9)]),
    ),
    "recompilation": (recompiled(5), 45, recompiled(2)),
    "slow_callback": (
        step(*even(0, 99), run=run(callbacks={"Log": 3000})),
        30,
        step(*even(0, 99), run=run(callbacks={"Log": 300})),
    ),
    "overhead_bound": (step(*even(0, 20)), 80, step(*even(0, 20), untraced_step_ms=30)),
    "eager_mode": (
        step(*even(0, 60), mode="eager"),
        100,
        step(*even(0, 60), mode="eager", backend="torch"),
    ),
    "predict_overhead": (predicted(90), 90, predicted(5)),
    "expensive_layer": (
        step(*even(60, 100), event("a.kp1/y", 0, 60)),
        70,
        step(*even(10, 100), event("a.kp1/y", 0, 10)),
    ),
    "inefficient_layer": (with_a_product(1e9), 34, with_a_product(2e10)),
    "optimizer_heavy": (updating(39), 60, updating(80)),
    "low_accelerator_use": (step(*even(0, 30, GPU)), 70, step(*even(0, 90, GPU))),
    "host_device_copies": (copying(40), 40, copying(5)),
    "mixed_precision": (
        with_a_product(2e10, device=GPU),
        None,
        with_a_product(2e11, "float16", GPU),
    ),
    "data_format": (transposing("channels_first"), 24.75, transposing("channels_last")),
    "straggler": (step(*even(0, 99), straggler=Straggler(1, 40, "input")), 40, step(*even(0, 99))),
}


def savings(profile):
    return {advice.rule: advice.saving_ms for advice in profile.advice}


def test_every_rule_has_its_case():
    assert set(CASES) == set(registry.RULES)


@pytest.mark.parametrize("rule", CASES)
def test_a_rule_fires_with_its_saving_and_is_silent_nearby(rule):
    planted, saving, healthy = CASES[rule]
    assert savings(planted)[rule] == pytest.approx(saving)
    assert rule not in savings(healthy)


@pytest.mark.parametrize("device", ["CPU:0", GPU])
def test_a_healthy_run_gets_none(device):
    assert step(*even(2, 97, device), spans=[span("input", 0, 2)], run=run()).advice == []


def test_a_user_s_rules_are_ranked_with_ours_and_a_broken_one_is_left_out(monkeypatch):
    monkeypatch.setattr(registry, "RULES", dict(registry.RULES))
    kerasprof.register_rule("unknown")(lambda profile: "no figure")
    kerasprof.register_rule("large")(lambda profile: ("much", profile.step_ms))
    kerasprof.register_rule("broken")(lambda profile: 1 / 0)
    with pytest.warns(kerasprof.KerasProfWarning, match="'broken' failed"):
        assert list(savings(updating(39))) == ["large", "optimizer_heavy", "unknown"]
