"""Train a model under the profiler.

python train.py profiler=resnet_steps_300
python train.py model=convnet profiler.steps=10-12
python train.py -m backend=tensorflow,jax,torch model=convnet profiler=quick
"""

import difflib
import math
import multiprocessing
import os
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

import kerasprof

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
kerasprof.register_presets()

STEPS_AFTER_THE_LAST_WINDOW = 5
STEPS_WITHOUT_A_PROFILER = 30
STEPS_IF_ENDLESS = 300
STEPS_PER_EPOCH = 100  # Only where a window is given by its epoch.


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
    import keras
    from data import DATASETS
    from models import MODELS

    profiler = kerasprof.KerasProfiler.from_config(cfg.get("profiler"))
    build = MODELS[choose("model", cfg.model, MODELS)]
    load = DATASETS[choose("data", cfg.data, DATASETS)]

    def steps_for(phase):
        last = profiler.last_step(phase, cfg.steps_per_epoch or STEPS_PER_EPOCH)
        return STEPS_IF_ENDLESS if last is None else last and last + STEPS_AFTER_THE_LAST_WINDOW

    train_steps = steps_for("train")
    # A window with no phase of its own is met by training.
    named = {window.get("phase") for window in windows(cfg)}
    others = [phase for phase in ("evaluate", "predict") if phase in named and steps_for(phase)]
    if not train_steps and not others:
        train_steps = STEPS_WITHOUT_A_PROFILER
    by_epoch = any(window.get("epoch") for window in windows(cfg))
    epoch_steps = cfg.steps_per_epoch or (STEPS_PER_EPOCH if by_epoch else None)
    steps = epoch_steps or min(max([train_steps or 1, *map(steps_for, others)]), 1000)
    images, labels = load(cfg.model, steps * cfg.batch_size)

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
    if train_steps or cfg.epochs:
        available = len(images) // cfg.batch_size
        epoch_steps = min(epoch_steps or (available if cfg.epochs else train_steps), available)
        size = epoch_steps * cfg.batch_size
        epochs = cfg.epochs or math.ceil((train_steps - STEPS_AFTER_THE_LAST_WINDOW) / epoch_steps)
        model.fit(images[:size], labels[:size], epochs=epochs, **common)
    for phase in others:
        size = steps_for(phase) * cfg.batch_size
        data = (images[:size], labels[:size]) if phase == "evaluate" else (images[:size],)
        getattr(model, phase)(*data, **common)


def windows(cfg):
    """The config's own keys spell one window too."""
    listed = [cfg.get("profiler"), *(OmegaConf.select(cfg, "profiler.windows") or [])]
    return [window for window in listed if OmegaConf.is_dict(window)]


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
    check_command_line()
    main()
