"""From a trace on disk to the layer table, against XProf's op table and overview.

python benchmarks/trace_to_table.py [TRACE] [--rounds N]

Each reading is a process of its own with no framework in it, as for a user who opens a trace. With
no trace given, it records five steps of ResNet50.
"""

import argparse
import functools
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import interleaved, paired_ratio

RECORD = """
import sys, kerasprof
from models import build
model, data = build("resnet50")
model.fit(**data(8), callbacks=[kerasprof.KerasProfiler(steps=(3, 7), logdir=sys.argv[1])])
"""
TIMED = """
import sys, time
start = time.perf_counter()
{}
imported = time.perf_counter()
{}
print(time.perf_counter() - imported, time.perf_counter() - start)
"""
CONTENDERS = {
    "ours": (
        "from kerasprof import load; import kerasprof.analysis.imported, kerasprof.traces.xplane",
        "str(load(sys.argv[1]).view('layers'))",
    ),
    "xprof": (
        "from xprof.convert.raw_to_tool_data import xspace_to_tool_data as convert",
        "for tool in 'framework_op_stats', 'overview_page': "
        "convert([sys.argv[1]], tool, dict(use_saved_result=False))",
    ),
}


def python(code, argument):
    command, here = [sys.executable, "-c", code, argument], Path(__file__).parent
    return subprocess.run(command, cwd=here, capture_output=True, text=True, check=True).stdout


def seconds(contender, trace):
    """Without the imports, and with them. Each gets a new copy, so that it finds nothing saved."""
    with tempfile.TemporaryDirectory() as folder:
        printed = python(TIMED.format(*CONTENDERS[contender]), shutil.copy(trace, folder))
    return [float(number) for number in printed.split()[-2:]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", nargs="?")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not (trace := options.trace):
            python(RECORD, folder)
            trace = next(Path(folder).rglob("*.xplane.pb"))
        measures = {name: functools.partial(seconds, name, trace) for name in CONTENDERS}
        both = interleaved(measures, options.rounds)
    for index, what in enumerate(("without imports", "with imports")):
        readings = {name: [one[index] for one in found] for name, found in both.items()}
        print(
            f"{what}: {statistics.median(readings['ours']):.2f} s, "
            f"{paired_ratio(readings, 'ours', 'xprof'):.2f} times XProf (target: 0.35)"
        )


if __name__ == "__main__":
    main()
