"""`python boot.py FOLDER SCRIPT [ARGS]` runs a script as a trial.

It is started by its path, because `compare` runs it in environments that may lack kerasprof.
"""

import importlib.util
import sys
import time
from pathlib import Path


def main() -> int:
    started = time.perf_counter()
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if entry != str(here)]
    spec = importlib.util.spec_from_file_location("kerasprof", here.parents[1] / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["kerasprof"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["kerasprof"])

    from kerasprof.trials.inside.interception import run_as_trial

    return run_as_trial(Path(sys.argv[1]), sys.argv[2:], started)


if __name__ == "__main__":
    sys.exit(main())
