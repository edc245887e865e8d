"""Run every benchmark, each in its own process, on each backend that it is for.

python benchmarks/run.py [NAME ...]

Needs `pip install -e ".[benchmarks]"`, and an idle machine for about four hours on two cores.
"""

import os
import subprocess
import sys
from pathlib import Path

ALL = ("tensorflow", "jax", "torch")
RUNS = [
    *((backend, "overhead") for backend in ALL),
    ("tensorflow", "overhead", "--mode", "eager", "mlp", "resnet50"),
    *((backend, "first_window") for backend in ALL),
    *((backend, "first_window", "--steps", "200", "--rounds", "1") for backend in ALL),
    *((backend, "window_end") for backend in ALL),
    ("tensorflow", "trace_to_table"),
    ("tensorflow", "scaling"),
    *((backend, "clocks") for backend in ALL),
    *(
        (backend, name)
        for name in ("attribution", "owners", "costs", "whole_models")
        for backend in ALL
    ),
    *(("tensorflow", name) for name in ("diff_noise", "page_load")),
    ("jax", "monitor"),
    *((backend, "generation") for backend in ALL),
    ("jax", "compare_gate"),
    ("tensorflow", "tuning"),
    ("tensorflow", "clinic"),  # It chooses a backend for each of its programs.
]


def main(names=()):
    failed = False
    for backend, name, *arguments in RUNS:
        if not names or name in names:
            print(f"\n== {name} on {backend}", flush=True)
            path = Path(__file__).with_name(name)
            command = [sys.executable, path if path.is_dir() else f"{path}.py", *arguments]
            failed |= (
                subprocess.run(command, env={**os.environ, "KERAS_BACKEND": backend}).returncode
                != 0
            )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
