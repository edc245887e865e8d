"""A cost planted in one place must land there, in every mode."""

import keras
import pytest
from helpers import (
    SlowBackward,
    SlowForward,
    assert_adds_up,
    compile_for,
    costliest,
    only_on,
    profile_fit,
)
from keras import layers

from kerasprof.trials.proofs.checks import slow_passes
from kerasprof.trials.proofs.models import planted as with_slow_passes


def around(*middle):
    stack = [
        keras.Input((64,)),
        layers.Dense(64, name="first"),
        *middle,
        layers.Dense(8, name="last"),
    ]
    return keras.Sequential(stack)


def test_a_heavy_dense(mode):
    model = around(
        layers.Dense(1024, name="widen"), layers.Dense(8192, name="heavy"), layers.ReLU()
    )
    # Each of its parts must outlast a pause that a busy machine gives a small op.
    profile = profile_fit(compile_for(model, mode), batch_size=128)
    for key in ("time_ms", "forward_ms", "backward_ms", "optimizer_ms"):
        assert costliest(profile, key).name == "heavy"
    assert profile.layer("heavy").gflops_per_second > 0


@pytest.mark.parametrize(
    ("planted", "slow", "quick"),
    [(SlowForward, "forward_ms", "backward_ms"), (SlowBackward, "backward_ms", "forward_ms")],
)
def test_a_slow_pass_with_no_product(mode, planted, slow, quick):
    profile = profile_fit(
        compile_for(around(planted(name="slow"), layers.ReLU()), mode), batch_size=32
    )
    row = costliest(profile)
    assert (row.name, row.flops) == ("slow", 0)
    assert getattr(row, slow) > 3 * getattr(row, quick)
    assert_adds_up(profile)


@only_on("tensorflow", "jax")
def test_slow_work_that_xla_fuses_with_a_small_product_stays_its_own():
    profile = profile_fit(compile_for(with_slow_passes(1024, 64), "xla", "sgd"), batch_size=256)
    assert slow_passes(profile)[0]


def test_a_shared_layer_beside_one_named_like_its_second_call(mode):
    x = inputs = keras.Input((64,))
    shared = SlowForward(name="dense")
    x = layers.Dense(64, name="dense_1")(shared(x))
    profile = profile_fit(compile_for(keras.Model(inputs, shared(x) * 2), mode), batch_size=32)
    assert (costliest(profile).name, profile.layer("dense").calls) == ("dense", 2)
    assert profile.layer("dense").forward_ms > 5 * profile.layer("dense_1").forward_ms
    assert (profile.layer("dense_1").calls, profile.layer("dense_1").forward_flops) == (
        1,
        2 * 32 * 64 * 64,
    )


def test_a_nested_layer_among_equal_names(mode):
    quick = keras.Sequential([layers.Dense(64, name="core")], name="quick")
    slow = keras.Sequential([SlowForward(name="core")], name="slow")
    profile = profile_fit(compile_for(around(quick, slow), mode), batch_size=32)
    assert costliest(profile).path == "slow/core"
    assert profile.layer("slow").time_ms >= profile.layer("slow/core").time_ms
    assert profile.layer("quick/core").forward_flops == 2 * 32 * 64 * 64
