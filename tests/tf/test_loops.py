"""Hand-written TensorFlow loops."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import QUIET, Batches, assert_adds_up, compile_for, mlp, numbers, quiet_profiler
from keras import layers

import kerasprof

X, Y = tf.ones((8, 32)), tf.zeros((8, 8))


def in_mode(function, mode):
    return function if mode == "eager" else tf.function(function, jit_compile=mode == "xla")


def train_step(model, mode):
    optimizer, loss = keras.optimizers.Adam(), keras.losses.MeanSquaredError()

    def step(x, y):
        with tf.GradientTape() as tape:
            value = loss(y, model(x, training=True))
        optimizer.apply(tape.gradient(value, model.trainable_weights), model.trainable_weights)
        return value

    return in_mode(step, mode)


@pytest.mark.parametrize("marker", ["iterate", "step", "none"])
@pytest.mark.parametrize("warmed_up", [False, True])
def test_a_gradient_tape_loop(mode, marker, warmed_up):
    model = mlp()
    step, batches = train_step(model, mode), tf.data.Dataset.from_tensors((X, Y)).repeat(6)
    if warmed_up:
        step(X, Y)
    with kerasprof.record(model, steps=(3, 6), **QUIET) as profiler:
        for x, y in profiler.iterate(batches) if marker == "iterate" else batches:
            with profiler.step() if marker == "step" else tf.name_scope("mine"):
                step(x, y)
                time.sleep(0.01)
    profile = profiler.profile
    assert (profile.phase, profile.mode, numbers(profile)) == ("custom", mode, [3, 4, 5, 6])
    assert (profile.forward_flops, profile.backward_flops) == (10240, 12288)
    assert all(row.forward_ms and row.backward_ms and row.optimizer_ms for row in profile.layers)
    assert profile.breakdown["user_code"] >= 10
    assert profile.layer("bar").optimizer_bytes == 2 * 4 * (32 * 16 + 16)
    assert_adds_up(profile)


class Gan(keras.Model):
    def __init__(self):
        super().__init__()
        self.generator = keras.Sequential(
            [keras.Input((4,)), layers.Dense(32, name="dense")], name="generator"
        )
        self.critic = keras.Sequential(
            [keras.Input((32,)), layers.Dense(2, name="dense")], name="critic"
        )
        self.optimizers = keras.optimizers.Adam(), keras.optimizers.SGD()
        self.built = True

    def train_step(self, data):
        noise = tf.ones((8, 4))
        for model, optimizer in zip((self.generator, self.critic), self.optimizers, strict=True):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(self.critic(self.generator(noise)) ** 2)
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return {"loss": loss}


def assert_is_the_gan(profile):
    generator, critic = profile.layer("generator/dense"), profile.layer("critic/dense")
    assert (generator.calls, generator.forward_flops, generator.backward_flops) == (
        2,
        2 * 2048,
        2048,
    )
    assert (critic.calls, critic.forward_flops, critic.backward_flops) == (2, 2 * 1024, 2 * 1024)
    assert generator.optimizer_ms and critic.optimizer_ms


def test_a_gan_by_hand(mode):
    gan = Gan()
    step = in_mode(gan.train_step, mode)
    with kerasprof.record([gan.generator, gan.critic], steps=(2, 3), **QUIET) as profiler:
        for batch in profiler.iterate([X] * 3):
            step(batch)
    assert_is_the_gan(profiler.profile)


def test_a_model_s_own_train_step(mode):
    profiler = quiet_profiler(steps=(2, 3))
    compile_for(Gan(), mode, loss=None).fit(Batches(3), callbacks=[profiler], verbose=0)
    assert_is_the_gan(profiler.profile)


def test_a_user_s_metric_still_goes_through_autograph():
    class Positives(keras.metrics.Sum):
        def update_state(self, values):
            if tf.reduce_sum(values) > 0:
                self.total.assign_add(1.0)

    model, metric = mlp(), Positives()
    step = tf.function(lambda x: metric.update_state(tf.abs(model(x))))
    with kerasprof.record(model, steps=(2, 3), **QUIET) as profiler:
        for x in profiler.iterate([X] * 3):
            step(x)
    assert float(metric.result()) == 3
    assert profiler.profile.breakdown["metrics"] > 0


def test_a_traced_step_with_seeded_randomness_is_not_traced_again():
    def run(block):
        tf.random.set_seed(3)
        model = mlp()
        step = tf.function(lambda: (tf.random.normal((1,)), model(X)))
        draws = [step()[0]]
        with block(model) as profiler:
            draws += [step()[0] for _ in range(3)]
        return np.concatenate(draws).tolist(), profiler

    draws, profiler = run(lambda model: kerasprof.record(model, steps=(2, 3), **QUIET))
    assert draws == run(lambda model: tf.name_scope("plain"))[0]
    assert profiler.profile.layer("bar").forward_flops == 8192


def test_the_raw_trace_has_readable_names(mode, tmp_path):
    profiler = kerasprof.KerasProfiler(steps=2, logdir=tmp_path)
    mlp(mode).fit(Batches(2), callbacks=[profiler], verbose=0)
    (trace,) = tmp_path.glob("plugins/profile/*/*.xplane.pb")
    assert b"bar.kp" in trace.read_bytes()
