"""Do the analytical costs and the memory estimate agree with what is measured?

python benchmarks/costs.py
"""

import numpy as np
from models import QUIET, build, keras, layers

import kerasprof


def cost_row(layer, shape):
    model = keras.Sequential([keras.Input(shape[1:]), layer])
    profiled = kerasprof.wrap(model, steps=(3, 8), **QUIET)
    x = keras.ops.convert_to_tensor(np.random.default_rng(0).random(shape, "float32"))
    for _ in range(8):
        profiled.predict_on_batch(x)
    return next(
        row for row in profiled.profiler.profile.view("cost").rows if row.get("path") == layer.name
    )


def memory_ratio(name, batch_size):
    model, data = build(name, batch_size=batch_size)
    profiler = kerasprof.KerasProfiler(steps=(3, 5), peaks=False, **QUIET)
    model.fit(**data(5), callbacks=[profiler])
    memory = profiler.profile.memory
    if keras.backend.backend() == "torch":  # A run's estimate is made from its allocations there.
        estimated = kerasprof.analyze(model, batch_size, training=True, peaks=False).memory
        return estimated.estimated_peak_bytes, memory.measured_peak_bytes
    return memory.estimated_peak_bytes, memory.measured_peak_bytes


def counting_share():
    """The seconds from the end of one traced step to its profile, and those of the first step."""
    model, data = build("resnet50")
    profiler = kerasprof.KerasProfiler(steps=2, peaks=False, **QUIET)
    model.fit(**data(2), callbacks=[profiler])
    run = profiler.profile.run
    first_step = run.parts["compile"] + run.parts["steps"] - profiler.profile.step_ms
    return run.parts["kerasprof"] / 1000, first_step / 1000


def main():
    dense = cost_row(layers.Dense(2048, use_bias=False, name="dense"), (2048, 2048))
    print(
        f"A large Dense: compute efficiency {dense['compute_efficiency']:.0%} (target: 60% to 110%)"
    )
    print(
        f"A large ReLU: bound by {cost_row(layers.ReLU(name='relu'), (4096, 4096))['bound']} "
        "(target: memory)"
    )
    for name, batch_size in (("convnet", 256), ("transformer", 128)):
        estimated, measured = memory_ratio(name, batch_size)
        ratio = (
            f"{estimated / measured:.2f} of the measured {measured / 1e6:.0f} MB"
            if measured
            else "not measured"
        )
        print(f"{name}: estimated peak {estimated / 1e6:.0f} MB, {ratio} (target: 0.8 to 1.2)")
    counting, first_step = counting_share()
    print(
        f"ResNet50: {counting:.2f} s to stop, count and report, {counting / first_step:.2f} of its "
        "first step (target: 0.25)"
    )


if __name__ == "__main__":
    main()
