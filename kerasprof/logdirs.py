"""Find what a log directory holds, by names and times alone. A URL is first copied to this machine."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from kerasprof.background import background
from kerasprof.errors import KerasProfError
from kerasprof.records.monitoring import LIVE_FOLDER, SUMMARY_ENDING
from kerasprof.records.storage import SUFFIX
from kerasprof.remote.mirror import wait_for_uploads
from kerasprof.remote.transfers import download
from kerasprof.remote.urls import place_of, shown

TRACE_SUFFIXES = (".xplane.pb", ".pt.trace.json", ".pt.trace.json.gz")
WORKER = re.compile(r"_worker_(\d+)(?=(_\d+)?$)")
HYDRA_OVERRIDES = ".hydra/overrides.yaml"

_SUMMARY = re.compile(rf"{SUMMARY_ENDING.removesuffix('.json')}(_\d+)?\.json$")


@contextlib.contextmanager
def on_this_machine(place: str | os.PathLike[str]) -> Iterator[Path]:
    """A path that has all that this process wrote there. An error in the block names the URL."""
    background.wait()
    if isinstance(found := place_of(place), Path):
        yield found
        return
    wait_for_uploads(found)
    copy = download(found, _worth_downloading)
    try:
        yield copy
    except KerasProfError as error:
        raise KerasProfError(str(error).replace(str(copy), shown(found))) from None


def _worth_downloading(names: list[str]) -> list[str]:
    """Raw traces are large, so the latest is taken only where there is nothing else."""
    ours = [n for n in names if n.endswith(SUFFIX) or is_run_summary(PurePosixPath(n))]
    if not ours:
        return [name for name in names if name.endswith(TRACE_SUFFIXES)][-1:]
    return ours + [name for name in names if name.endswith(HYDRA_OVERRIDES)]


def is_run_summary(path: PurePosixPath | Path) -> bool:
    return LIVE_FOLDER in path.parts[-3:-1] and bool(_SUMMARY.search(path.name))


def age(path: Path) -> tuple[int, str]:
    return path.stat().st_mtime_ns, path.name


def profile_files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob(f"*{SUFFIX}") if path.is_file()]


def windows_of(files: Iterable[Path]) -> list[list[Path]]:
    """The files of each window, one for each worker, with the oldest window first."""
    windows: dict[Path, list[Path]] = {}
    for path in sorted(files, key=age):
        key = path.with_name(WORKER.sub("", path.stem) or path.name)
        windows[key] = [*windows.pop(key, ()), path]
    return [sorted(paths) for paths in windows.values()]


def is_warm_training(path: Path) -> bool:
    return bool(re.match(r"(train|custom)_steps?_(?!1\b|1_)", path.name))
