"""`kerasprof run --settings` and `kerasprof.apply`, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

STUBBORN = """
import os
os.environ.update(KERAS_BACKEND="torch", TF_ENABLE_ONEDNN_OPTS="1")
import tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(7)
import keras, kerasprof
from tensorflow.python.util import _pywrap_util_port

model = keras.Sequential([keras.Input((1,))])
model.compile(steps_per_execution=2)
print(keras.backend.backend(), tf.config.threading.get_intra_op_parallelism_threads())
print(_pywrap_util_port.IsMklEnabled(), model.steps_per_execution)
kerasprof.apply({"backend": "jax", "steps_per_execution": 9})
try:
    kerasprof.apply({"compilation_cache": True, "run_eagerly": True})
except kerasprof.KerasProfError as error:
    model.compile()
    print(model.steps_per_execution, model.run_eagerly, error)
"""

FAULTS = """
import resource, sys, kerasprof
kerasprof.apply({"malloc_thresholds": sys.argv[1]})
assert not {"keras", "tensorflow", "jax", "torch"} & set(sys.modules)
b"x" * 50_000_000
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
b"y" * 50_000_000
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    ).stdout


def test_settings_win_over_a_script_and_a_late_one_changes_nothing():
    Path("train.py").write_text(STUBBORN)
    Path("tuned.yaml").write_text(
        "{backend: tensorflow, threads: 1, onednn: false, steps_per_execution: 4}"
    )
    printed = python(
        "-m", "kerasprof", "run", "--settings", "tuned.yaml", "--no-profile", "train.py"
    )
    assert printed.startswith(
        "tensorflow 1\nFalse 4\n4 False It is too late to set compilation_cache"
    )
    assert not Path("logs").exists()


def test_with_high_thresholds_freed_memory_is_used_again():
    usual, kept = (int(python("-c", FAULTS, is_on)) for is_on in ("false", "true"))
    assert kept < usual / 10
