"""Real trials of real scripts. They run on JAX, which starts soonest."""

import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import kerasprof
from kerasprof.cli import main
from kerasprof.trial_files import Jobs, Order
from kerasprof.trials import runner, timing
from kerasprof.trials.command import Command
from kerasprof.tuning import session

QUICK = {"trial_time": "0.3s"}

TRAPS = """
import atexit, os, time
os.environ["KERAS_BACKEND"] = "jax"
import keras, numpy as np

class Noisy(keras.utils.PyDataset):
    rng = np.random.default_rng(0)
    def __len__(self):
        return 1000
    def __getitem__(self, index):
        time.sleep(0.05)
        return index + self.rng.random((8, 4), "float32"), np.zeros((8, 1), "float32")

class Own(keras.callbacks.EarlyStopping):
    def on_train_begin(self, logs=None):
        open("log.csv", "w").close()

atexit.register(os.remove, "best.keras")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.5), keras.layers.Dense(1)])
model.compile("adam", "mse")
callbacks = [keras.callbacks.ModelCheckpoint("best.keras"), keras.callbacks.CSVLogger("log.csv"), Own()]
try:
    model.fit(np.ones((8, 4)), np.ones((8, 1)), callbacks=callbacks)
    model.fit(Noisy(), steps_per_epoch=10, epochs=90, callbacks=callbacks)
finally:
    model.save("best.keras")
"""

SERVING = """
import os, time, keras, numpy as np

def requests():
    while True:
        time.sleep(float(os.environ["WAIT"]))
        yield (np.ones((8, 1), "float32"),)

keras.Sequential([keras.Input((1,)), keras.layers.ReLU()]).predict(requests())
"""

WITH_A_CHILD = """
import os, subprocess, time
child = subprocess.Popen(["sleep", "600"])
with open("pids.tmp", "w") as file:
    print(os.getpid(), child.pid, file=file)
os.rename("pids.tmp", "pids")
time.sleep(600)
"""


@pytest.fixture(autouse=True)
def beside_other_tests(monkeypatch):
    """The machine won't turn quiet, so there is no use in waiting for that."""
    monkeypatch.setattr(timing, "_BUSY_SHARE", math.inf)
    monkeypatch.setenv("KERAS_BACKEND", "jax")


def wait_until(is_done):
    end = time.monotonic() + 60
    while not is_done():
        assert time.monotonic() < end
        time.sleep(0.05)


def are_dead():
    pids = [*map(int, Path("pids").read_text().split())]
    alive = (p for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie")
    return not any(process.pid in pids for process in alive)


def test_both_traps_are_caught_and_the_scripts_files_stay_as_they_are(capsys):
    Path("train.py").write_text(TRAPS)
    files = {"best.keras": b"a week of training", "log.csv": b"epoch,loss\n"}
    for name, data in files.items():
        Path(name).write_bytes(data)
    knobs = "{steps_per_execution: [32], use_multiprocessing: [true]}"
    Path("my.yaml").write_text(f"trial_time: 0.3s\nknobs: {knobs}")
    assert (
        main(["tune", "--config", "my.yaml", "--call", "fit:2", "--logdir", "out", "train.py"]) == 0
    )

    found = json.loads(Path("out/tuning.json").read_text())
    _, draws, updates = found["trials"]
    assert draws["verdict"] == updates["verdict"] == "changed_results"
    assert "repeat each other's random draws" in draws["reason"]
    assert "32 updates in place of 10" in updates["reason"]
    assert found["settings"] == {} and found["run_steps"] == 900
    assert found["dropped_callbacks"] == ["ModelCheckpoint", "CSVLogger", "Own"]
    assert {name: Path(name).read_bytes() for name in files} == files
    assert {path.name for path in Path().iterdir()} == {*files, "train.py", "my.yaml", "out"}
    assert "comes before the call runs each time" in " ".join(capsys.readouterr().out.split()[:40])


def test_a_function_is_tuned_and_its_gain_confirmed(monkeypatch):
    def train(seconds):
        import keras
        import numpy as np

        class Remote(keras.utils.PyDataset):
            def __len__(self):
                return 10_000

            def __getitem__(self, index):
                time.sleep(seconds)
                return np.full((8, 1), index, "float32")

        keras.Sequential([keras.Input((1,)), keras.layers.ReLU()]).predict(Remote())

    monkeypatch.setattr(session, "_needs_another_round", lambda rounds: rounds.played < 2)
    train.__module__ = "__main__"
    found = kerasprof.tune(train, 0.02, call="predict", knobs={"workers": [8]}, **QUICK)
    assert found.settings == {"workers": 8} and found.speedup_low > 1
    assert found.layers[0].path == "(input)" and "workers=8" in str(found)
    assert Path(found.logdir, "tuned.yaml").read_text().endswith("\nworkers: 8\n")


def test_compare_fails_a_slower_command_and_names_the_cause(capsys):
    Path("serve.py").write_text(SERVING)
    commands = (f"WAIT={wait} {sys.executable} serve.py" for wait in (0.005, 0.05))
    assert (
        main(["compare", "--fail-above", "10%", "--call", "predict", "--logdir", "out", *commands])
        == 1
    )
    found = json.loads(Path("out/comparison.json").read_text())
    assert found["verdict"] == "slower" and found["layers"][0]["path"] == "(input)"
    assert "beyond noise" in capsys.readouterr().err


def test_a_call_is_timed_where_our_other_dependencies_are_missing():
    hidden = dict.fromkeys(["msgspec", "omegaconf", "psutil", "hydra", "filelock"])
    Path("serve.py").write_text(f"import sys\nsys.modules.update({hidden})\n{SERVING}")
    command = Command(["serve.py"], variables={"WAIT": "0.01"})
    with runner.new_runner(runner.Limits(100, 0.2)) as trials:
        run = trials.first_run(command, Order("predict"), lambda run: Jobs(True, (2, 3)))
    assert run.step_ms >= 10 and run.batch_size == 8
    assert run.profile is None and "ModuleNotFoundError" in run.failed_jobs["profile"]


@pytest.mark.parametrize(
    "script, message",
    [
        ("raise ValueError('no data in ' + 'here')", "ValueError: no data in here"),
        ("import sys; sys.exit('give a ' + 'path')", "give a path"),
        ("print('hello')", "never called Keras"),
    ],
)
def test_a_script_that_cannot_be_timed_gives_its_own_error_once(script, message, capsys):
    Path("train.py").write_text(f"print(1, file=open('runs', 'a'))\n{script}")
    assert main(["tune", "train.py"]) == 2
    printed = capsys.readouterr().err
    assert printed.count(message) == 1 and "boot.py" not in printed
    assert Path("runs").read_text() == "1\n" and not Path("logs").exists()


@pytest.mark.parametrize(
    "ending, limits, problem",
    [
        ("time.sleep(600)", {"trial_seconds": 2}, "over the time limit"),
        (
            "kept = b'x' * 200_000_000; time.sleep(600)",
            {"memory_bytes": 1e8},
            "over the memory limit",
        ),
        ("os.kill(os.getpid(), 9)", {}, "was killed"),
    ],
)
def test_a_trial_that_goes_wrong_ends_with_its_children(ending, limits, problem):
    Path("a.py").write_text(
        WITH_A_CHILD.replace("time.sleep(600)", f"print('last', flush=True); {ending}")
    )
    with runner.new_runner(runner.Limits(100, **limits)) as trials:
        run = trials.run(Command(["a.py"]), Order())
    assert problem in run.problem and run.last_lines == ["last"]
    wait_until(are_dead)


def test_no_trial_outlives_a_tune_that_is_killed(tmp_path):
    Path("train.py").write_text(WITH_A_CHILD)
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "kerasprof", "tune", "train.py"]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(scratch)}) as tune:
        wait_until(Path("pids").exists)
        assert not are_dead()
        tune.kill()
    wait_until(lambda: are_dead() and not any(scratch.iterdir()))
