"""Settings on real models and loaders, and the evidence that a trial gathers of them."""

import threading
import time

import keras
import numpy as np
import pytest
from helpers import Batches, Sleeper, data_for, mlp, only_on
from keras import layers

from kerasprof import KerasProfWarning, patches
from kerasprof.hooks import overriding
from kerasprof.hooks.trial import replaying
from kerasprof.hooks.trial.call import TrialCall
from kerasprof.hooks.trial.loading import loader_evidence
from kerasprof.live_model.callbacks import acting_on_batches, attributes_set_by
from kerasprof.settings import setters
from kerasprof.settings.grouping import batches_run
from kerasprof.tuning.sameness import own_noise


@pytest.fixture
def settings():
    applied = {}
    overriding.override_calls(keras, applied)
    yield applied
    for module in (overriding, setters, replaying):
        module._patches.undo()
    assert patches.missing() == []


def test_grouping_makes_the_updates_that_are_derived_and_warns_of_them(settings):
    settings["steps_per_execution"] = 8
    model = mlp(optimizer="sgd", steps_per_execution=2)
    x, y = data_for(model, 64)
    with pytest.warns(KerasProfWarning, match="16 updates in place of 10"):
        model.fit(x, y, 2, steps_per_epoch=10, verbose=0)
    assert int(model.optimizer.iterations.numpy()) == batches_run(10, 8) == 16
    model.train_on_batch(x[:8], y[:8])
    assert (int(model.optimizer.iterations.numpy()), model.steps_per_execution) == (17, 8)


def test_settings_win_over_compile_a_blocking_layer_and_the_policy(settings):
    setters.hold_dtype_policy(keras, "mixed_bfloat16")
    keras.config.set_dtype_policy("float32")
    settings["jit_compile"] = True
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.RandomZoom(0.1)])
    model.compile(run_eagerly=True)
    assert (model.jit_compile, model.run_eagerly, model.compute_dtype) == (True, False, "bfloat16")


def test_workers_and_the_batch_size_reach_the_call(settings):
    class Watched(Batches):
        def __getitem__(self, index):
            threads.add((threading.get_ident(), self.workers))
            return super().__getitem__(index)

    settings |= {"workers": 3, "batch_size": 4}
    threads, model, loader, seen = set(), mlp(), Watched(9, 0.02), []
    model.predict(loader, verbose=0)
    assert len(threads) >= 3 and loader.workers == 1
    counter = keras.callbacks.LambdaCallback(on_predict_batch_begin=lambda b, logs: seen.append(b))
    model.predict(data_for(model, 12)[0], 6, 0, callbacks=[counter])
    assert seen == [0, 1, 2]


@only_on("tensorflow")
def test_a_pipeline_gets_parallel_maps_and_a_queue(settings):
    import tensorflow as tf

    from kerasprof.live_model.loaders import describe_loader

    setters.make_maps_parallel(tf, True)
    with overriding._loader_with(
        {"prefetch": True}, tf.data.Dataset.range(5).map(lambda i: -i)
    ) as data:
        assert describe_loader(data)["pipeline"] == "Prefetch,ParallelMap,Range"
        assert [int(each) for each in data] == [0, -1, -2, -3, -4]


def evidence_of(loader, **settings):
    with overriding._loader_with(settings, loader) as changed:
        return loader_evidence(TrialCall("fit", None, None, {"x": changed}))["x"]


@only_on("torch")
def test_workers_that_repeat_draws_or_a_whole_stream_show_in_the_evidence():
    from torch.utils import data

    class Noisy(data.Dataset):
        rng = np.random.default_rng(0)

        def __len__(self):
            return 99

        def __getitem__(self, index):
            return index + self.rng.random(3)

    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(np.random.default_rng().random((40, 3)))

    noisy, stream = (data.DataLoader(dataset, 2) for dataset in (Noisy(), Stream()))
    assert [evidence_of(noisy, num_workers=n).distinct_draws for n in (0, 2)] == [12, 3]
    assert [evidence_of(stream, num_workers=n).epoch_samples for n in (0, 2)] == [40, 80]
    assert noisy.num_workers == 0


def reader(is_shared):
    """A noisy row from a file, whose position all threads may share."""
    shared = {}

    def read(index):
        file = shared if is_shared else {}
        file["position"] = index
        time.sleep(0.005)
        return (file["position"] + 0.01 * np.random.rand(8, 32)).astype("float32")

    return read


@pytest.mark.parametrize("is_shared", [False, True])
def test_threads_that_share_a_file_show_in_the_evidence(is_shared):
    read = reader(is_shared)
    rows = type("Rows", (Batches,), {"__getitem__": lambda self, index: (read(index),)})
    assert evidence_of(rows(12), workers=4).mixes_up == is_shared


@only_on("tensorflow")
@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("function", ["numpy_function", "py_function"])
def test_so_does_a_parallel_map(is_shared, function):
    import tensorflow as tf

    read, call = reader(is_shared), getattr(tf, function)
    data = tf.data.Dataset.range(20).map(lambda i: call(lambda i: read(int(i)), [i], "float32"), 4)
    assert evidence_of(data).mixes_up == is_shared


def test_a_number_that_a_callback_sets_in_a_layer_is_found():
    class Anneal(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.units = epoch
            self.model.layers[0].beta *= 0.5
            self.model.stop_training = epoch > 5

    model = mlp()
    vars(model.layers[0]).update(beta=1.0, gamma=1.0)
    setter = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(model, "gamma", 0))
    assert attributes_set_by([Anneal(), setter, keras.callbacks.History()], model) == (
        "beta",
        "gamma",
    )


def test_a_replay_has_nothing_random_and_starts_from_the_given_state(settings):
    class Sampling(layers.Layer):
        def __init__(self):
            super().__init__()
            self.seeds = keras.random.SeedGenerator()

        def call(self, x):
            return x + keras.random.normal(keras.ops.shape(x), seed=self.seeds)

    random = [layers.RandomFlip(), layers.GaussianNoise(1.0), layers.Dropout(0.5), Sampling()]
    model = keras.Sequential([keras.Input((2, 2, 1)), *random, layers.Flatten(), layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    (x, y), snapshot = data_for(model, 4), replaying.Snapshot()
    model.fit(x, y, epochs=3, verbose=0, callbacks=[snapshot])
    attempts = replaying.replay(
        TrialCall("fit", keras.Model.fit, model, {}), replaying.Start(snapshot.values, [(x, y)])
    )

    (kernel, bias), inputs = snapshot.values[0], x.reshape(4, 4) + 0.5
    errors = inputs @ kernel + bias - y
    assert not any(own_noise(attempts))
    assert attempts[0].losses == pytest.approx([np.mean(errors**2)], rel=1e-4)
    update = next(iter(attempts[0].updates.values()))
    assert update == pytest.approx(-0.1 * inputs.T @ errors / 2, rel=1e-3, abs=1e-6)


def test_only_a_callback_that_works_on_each_batch_stands_against_grouping():
    of = keras.callbacks
    idle = [
        of.ModelCheckpoint("a.keras"),
        of.LambdaCallback(on_epoch_end=print),
        of.ProgbarLogger(),
    ]
    busy = [of.ModelCheckpoint("a.keras", save_freq=5), of.LambdaCallback(on_train_batch_end=print)]
    assert acting_on_batches(idle, "train") == ()
    assert acting_on_batches([*busy, Sleeper(0)], "train") == (
        "ModelCheckpoint",
        "LambdaCallback",
        "Sleeper",
    )
