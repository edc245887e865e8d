"""Plant a problem, follow the advice as it is written, and set the gain beside the stated one.

python benchmarks/advice.py
"""

import time

import numpy as np
from models import QUIET, keras, layers, tiny_mlp
from timing import medians

import kerasprof
from kerasprof import KerasProfiler

STEPS = 64
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def compiled(model=None, optimizer="adam", **options):
    model = model or tiny_mlp()
    model.compile(optimizer, LOSS, **options)
    return model


def arrays(model, batch_size=32):
    size = STEPS * batch_size
    return {
        "x": np.ones((size, *model.input_shape[1:]), "f"),
        "y": np.zeros(size),
        "batch_size": batch_size,
    }


def fit(model, data=arrays, callbacks=()):
    return lambda *profiler: model.fit(**data(model), callbacks=[*callbacks, *profiler], verbose=0)


class SlowBatches(keras.utils.PyDataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        time.sleep(0.02)
        return np.ones((32, 32), "f"), np.zeros(32)


def input_bound():
    return [fit(compiled(), lambda _, n=n: {"x": SlowBatches(workers=n)}) for n in (1, 8)]


def slow_callback():
    def log(batch=None, logs=None):
        time.sleep(0.02)

    hooks = ("on_train_batch_end", "on_epoch_end")
    return [
        fit(compiled(), callbacks=[keras.callbacks.LambdaCallback(**{hook: log})]) for hook in hooks
    ]


def eager_mode():
    return [fit(compiled(run_eagerly=eager)) for eager in (True, False)]


def overhead_bound():
    return [fit(compiled(steps_per_execution=count)) for count in (1, 32)]


def optimizer_heavy():
    def wide():
        return keras.Sequential([keras.Input((2048,)), layers.Dense(2048), layers.Dense(10)])

    return [
        fit(compiled(wide(), optimizer), lambda model: arrays(model, 2))
        for optimizer in ("adam", "sgd")
    ]


def expensive_layer():
    def head(reduce):
        stack = [
            layers.Conv2D(8, 3),
            layers.ReLU(),
            layers.Conv2D(32, 1),
            reduce,
            layers.Dense(512),
            layers.Dense(10),
        ]
        return keras.Sequential([keras.Input((24, 24, 3)), *stack])

    return [
        fit(compiled(head(reduce), "sgd"))
        for reduce in (layers.Flatten(), layers.GlobalAveragePooling2D())
    ]


def predict_overhead():
    model, x = tiny_mlp(), np.ones((1, 32), "f")

    def before(*profiler):
        caller = kerasprof.wrap(model, steps=(2, 6), peaks=False, **QUIET) if profiler else model
        for _ in range(STEPS):
            caller.predict(x, verbose=0)
        return caller.profiler if profiler else None

    return before, lambda: [model.predict_on_batch(x) for _ in range(STEPS)]


def step_ms(run):
    start = time.perf_counter()
    run()
    return 1000 * (time.perf_counter() - start) / STEPS


def main():
    print(
        f"{'rule':18} {'step before':>12} {'after':>9} {'gain':>9} {'stated, at most':>16}   (ms)"
    )
    for case in (
        input_bound,
        slow_callback,
        eager_mode,
        overhead_bound,
        optimizer_heavy,
        expensive_layer,
        predict_overhead,
    ):
        before, after = case()
        profiler = KerasProfiler(peaks=False, **QUIET)
        result = before(profiler)
        profile = (result if isinstance(result, KerasProfiler) else profiler).profile
        stated = {advice.rule: advice.saving_ms for advice in profile.advice}.get(case.__name__)
        ms = medians(
            {"before": lambda run=before: step_ms(run), "after": lambda run=after: step_ms(run)}, 3
        )
        said = "silent" if stated is None else f"{stated:.2f}"
        print(
            f"{case.__name__:18} {ms['before']:12.2f} {ms['after']:9.2f} "
            f"{ms['before'] - ms['after']:9.2f} {said:>16}",
            flush=True,
        )


if __name__ == "__main__":
    main()
