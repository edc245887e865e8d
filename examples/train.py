"""Train a model under the profiler.

python train.py profiler=resnet_steps_300
python train.py model=convnet profiler.steps=10-12
python train.py -m backend=tensorflow,jax,torch model=convnet profiler=quick
"""

import difflib
import multiprocessing
import os
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf
from plan import plan_run

import kerasprof

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
kerasprof.register_presets()


def choose(key, name, choices):
    if name not in choices:
        nearest = difflib.get_close_matches(str(name), choices, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        fail(f"Unknown {key} {name!r}.{hint} Choose from: {', '.join(choices)}.")
    return name


def fail(message):
    print(f"train.py: {message}", file=sys.stderr)
    sys.exit(2)


def run(cfg):
    # Keras picks its backend when it is first imported.
    if cfg.backend:
        os.environ["KERAS_BACKEND"] = choose("backend", cfg.backend, ("tensorflow", "jax", "torch"))
    for key in ("batch_size", "epochs", "steps_per_epoch"):
        optional = cfg[key] is None and key != "batch_size"
        if not optional and not (isinstance(cfg[key], int) and cfg[key] > 0):
            fail(f"{key} must be a whole number of 1 or more, not {cfg[key]!r}.")
    import keras
    from data import DATASETS
    from models import MODELS

    profiler = kerasprof.KerasProfiler.from_config(cfg.get("profiler"))
    build = MODELS[choose("model", cfg.model, MODELS)]
    load = DATASETS[choose("data", cfg.data, DATASETS)]
    plan = plan_run(cfg, profiler)
    images, labels = load(cfg.model, plan.batches * cfg.batch_size)

    keras.utils.set_random_seed(cfg.seed)
    model = build(images.shape[1:])
    model.compile(
        optimizer="adam",
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
        jit_compile=cfg.jit_compile,
        run_eagerly=cfg.run_eagerly,
    )
    common = {"batch_size": cfg.batch_size, "callbacks": [profiler]}
    for phase in plan.steps:
        batches, passes = plan.of(phase, available=len(images) // cfg.batch_size)
        x, y = images[: batches * cfg.batch_size], labels[: batches * cfg.batch_size]
        if phase == "train":
            model.fit(x, y, epochs=passes, **common)
            continue
        for _ in range(passes):
            if phase == "evaluate":
                model.evaluate(x, y, **common)
            else:
                model.predict(x, **common)


def run_or_explain(cfg):
    try:
        run(cfg)
    except kerasprof.KerasProfError as error:
        fail(error)


@hydra.main(config_path="conf", config_name="config", version_base="1.3")
def main(cfg):
    if HydraConfig.get().mode != RunMode.MULTIRUN:
        return run_or_explain(cfg)
    # A process keeps the backend that it started with, so each job of a sweep gets its own.
    job = OmegaConf.create(OmegaConf.to_container(cfg, resolve=True))
    if job.get("profiler") and not job.profiler.get("logdir"):
        job.profiler.logdir = HydraConfig.get().runtime.output_dir
    process = multiprocessing.get_context("spawn").Process(target=run_or_explain, args=(job,))
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(process.exitcode)


def check_command_line():
    """Hydra explains a misspelled preset or key at length. kerasprof does it in one line."""
    own_presets = [path.stem for path in (Path(__file__).parent / "conf/profiler").glob("*.yaml")]
    try:
        kerasprof.check_overrides(sys.argv[1:], own_presets)
    except kerasprof.KerasProfError as error:
        fail(error)


if __name__ == "__main__":
    # Hydra takes `null` for a group in a file only. Its spelling on a command line is `~profiler`.
    sys.argv = ["~profiler" if word == "profiler=null" else word for word in sys.argv]
    check_command_line()
    main()
