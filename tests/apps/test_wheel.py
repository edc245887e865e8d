"""A wheel built from the checkout and installed elsewhere has all that it needs."""

import shutil
from pathlib import Path

import pytest

import kerasprof

TRAIN = """
import sys

import keras
import numpy as np

import kerasprof


def train(profiler):
    model = keras.Sequential([keras.Input((32,)), keras.layers.Dense(16, name="bar")])
    model.compile("sgd", "mse")
    model.fit(np.ones((48, 32)), np.ones((48, 16)), batch_size=8, verbose=0, callbacks=[profiler])
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] == "kerasprof":
            print("imported", getattr(module, "__file__", None) or next(iter(module.__path__)))
"""

HYDRA_APP = """
import hydra


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    train(kerasprof.KerasProfiler.from_config(cfg.get("profiler")))


main()
"""

DEFAULTS = "defaults: [{profiler: null}, _self_]\n"
SEARCH_PATH = "hydra: {searchpath: ['pkg://kerasprof.conf']}\n"


@pytest.fixture(scope="module")
def installed(python, checkout, tmp_path_factory):
    """The folder that the wheel is installed into."""
    folder = tmp_path_factory.mktemp("wheel")
    # A copy, because a build writes into its source and picks up what an earlier one left there.
    source = folder / "source"
    for name in ("kerasprof", "conf"):
        shutil.copytree(checkout / name, source / name)
    for name in ("pyproject.toml", "README.md", "MANIFEST.in"):
        shutil.copy(checkout / name, source)
    # This makes the sdist first, and the wheel from that.
    python("-m", "build", "--no-isolation", "--outdir", folder, source)
    (wheel,) = folder.glob("*.whl")
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", folder / "site", wheel)
    shutil.rmtree(source)
    return folder / "site"


def test_every_file_of_the_package_ships(installed, checkout):
    def files(folder):
        paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
        return {path.relative_to(folder) for path in paths if path.is_file()}

    presets = {"conf" / path for path in files(checkout / "conf")}
    assert files(installed / "kerasprof") == files(checkout / "kerasprof") | presets


@pytest.mark.parametrize(
    ("program", "config", "arguments"),
    [
        ("train(kerasprof.KerasProfiler('quick'))", "", []),
        ("kerasprof.register_presets()" + HYDRA_APP, DEFAULTS, ["profiler=quick"]),
        (HYDRA_APP, DEFAULTS + SEARCH_PATH, ["profiler=quick"]),
    ],
    ids=["plain script", "register_presets", "searchpath"],
)
def test_it_profiles_with_a_preset(python, installed, program, config, arguments):
    Path("app.py").write_text(TRAIN + program)
    Path("config.yaml").write_text(config)
    printed = python("app.py", *arguments, PYTHONPATH=str(installed)).stdout

    lines = printed.splitlines()
    imported = [
        Path(line.removeprefix("imported ")) for line in lines if line.startswith("imported ")
    ]
    assert imported
    assert [path for path in imported if not path.is_relative_to(installed)] == []
    (saved,) = Path("outputs" if config else "logs").rglob("*.kprof")
    profile = kerasprof.load(saved)
    assert [step.number for step in profile.steps] == [2, 3, 4]
    assert profile.layer("bar").forward_flops == 2 * 8 * 32 * 16
