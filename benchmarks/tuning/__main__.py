"""Tune scripts as users write them, and hold each answer against a clock of this benchmark's own.

python benchmarks/tuning [--grid] [--results DIR] [NAME ...]

Each script takes about five minutes on two cores. With --results, one that is done is not run again.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRIPTS = {path.stem: path for path in sorted((HERE / "scripts").glob("*.py"))}
ON_A_GRID = ("autoencoder", "mnist_convnet", "sentiment_lstm")
ROUNDS = 3


def outside_ms(script, settings):
    command = [sys.executable, HERE / "outside_clock.py", json.dumps(settings), script]
    with tempfile.TemporaryDirectory() as folder:
        return float(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)


def outside_speedup(script, slow, fast):
    """The median over rounds, in which the two take turns to go first."""
    ratios = []
    for turn in range(ROUNDS):
        order = 1 if turn % 2 else -1
        first, second = [outside_ms(script, settings) for settings in (slow, fast)[::order]][
            ::order
        ]
        ratios.append(first / second)
        print(f"  {first:.3g} ms and {second:.3g} ms", file=sys.stderr)
    return statistics.median(ratios)


def tuned(name, results):
    logdir = results / name
    command = [sys.executable, "-m", "kerasprof", "tune", "--logdir", logdir, SCRIPTS[name]]
    with tempfile.TemporaryDirectory() as folder, (results / f"{name}.txt").open("w") as report:
        subprocess.run(command, cwd=folder, stdout=report, check=True)
    found = json.loads((logdir / "tuning.json").read_text())
    settings = found["settings"]
    return found | {"outside": outside_speedup(SCRIPTS[name], {}, settings) if settings else 1.0}


def grid():
    """Backend, compiler, grouping and oneDNN, without what does nothing or is far slower."""
    for group, is_jit, has_onednn in itertools.product((1, 8, 32), (False, True), (True, False)):
        if has_onednn or not is_jit:
            yield {"jit_compile": is_jit, "steps_per_execution": group, "onednn": has_onednn}
    yield from ({"backend": "jax", "steps_per_execution": group} for group in (1, 8, 32))
    yield {"backend": "torch"}


def against_grid(name, found):
    """The grid's best is timed again beside tune's, so that its luck in the grid doesn't count."""
    best = min(grid(), key=lambda settings: outside_ms(SCRIPTS[name], settings))
    same = best == found["settings"]
    ahead = 1.0 if same else outside_speedup(SCRIPTS[name], found["settings"], best)
    return {"settings": best, "speedup": found["outside"] * ahead}


def kept(path, make):
    if not path.exists():
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SCRIPTS))
    parser.add_argument("--grid", action="store_true", help=f"also for {', '.join(ON_A_GRID)}")
    parser.add_argument("--results", type=lambda text: Path(text).absolute())
    arguments = parser.parse_args()
    results = arguments.results or Path(tempfile.mkdtemp())
    results.mkdir(parents=True, exist_ok=True)

    all_found = {}
    for name in arguments.names:
        found = all_found[name] = kept(results / f"{name}.json", lambda n=name: tuned(n, results))
        print(
            f"{name:20} {found['speedup']:5.2f} ({found['speedup_low']:.2f} to "
            f"{found['speedup_high']:.2f}), outside {found['outside']:5.2f}, "
            f"in {found['seconds']:.0f} s: {found['settings']}",
            flush=True,
        )
    if plain := [found for name, found in all_found.items() if not name.startswith("tuned_")]:
        mean = statistics.geometric_mean(found["outside"] for found in plain)
        held = sum(
            f["speedup_low"] <= f["outside"] <= f["speedup_high"] for f in plain if f["settings"]
        )
        gained = sum(bool(found["settings"]) for found in plain)
        print(f"Geometric mean by the outside clock: {mean:.2f} (target 2)")
        print(f"The interval holds that clock's figure in {held} of the {gained} that gained")
    print(f"Made slower: {[name for name, found in all_found.items() if found['outside'] < 1]}")
    for name in (name for name in ON_A_GRID if arguments.grid and name in all_found):
        found = all_found[name]
        best = kept(results / f"{name}.grid.json", lambda n=name, f=found: against_grid(n, f))
        share = (found["outside"] - 1) / (best["speedup"] - 1) if best["speedup"] > 1 else 1
        print(
            f"{name}: {share:.0%} of the grid's gain, {best['speedup']:.2f} with {best['settings']}"
        )


if __name__ == "__main__":
    main()
