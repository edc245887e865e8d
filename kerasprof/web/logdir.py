"""The saved profiles in TensorBoard's log directory, by run, window and worker."""

import functools
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kerasprof.errors import KerasProfError
from kerasprof.logdirs import WORKER, on_this_machine
from kerasprof.profile import Profile
from kerasprof.records.storage import SUFFIX
from kerasprof.remote.urls import shown

_REMOTE = re.compile(r"[a-zA-Z][0-9a-zA-Z.]*://")


@dataclass(frozen=True)
class Entry:
    """One thing to choose. A request names it by `id`, so that no request holds a path."""

    run: str
    window: str
    worker: str
    """Empty if the run had one; `all` for all of them, joined."""
    root: Path
    files: tuple[Path, ...]
    stamp: tuple[tuple[int, int], ...]
    """Each file's time and size, which change when the end of a run rewrites it."""

    @property
    def id(self) -> str:
        name = os.fsencode(f"{self.root}\0{self.run}\0{self.window}\0{self.worker}")
        return hashlib.sha256(name).hexdigest()[:16]


class LogDirectory:
    """The profiles below TensorBoard's log directory."""

    def __init__(self, logdir: str, logdir_spec: str = "") -> None:
        places = [("", logdir)] if logdir else list(map(_named, logdir_spec.split(",")))
        self._places = [
            (name or shown(place) * (len(places) > 1), place) for name, place in places if place
        ]
        self.unreachable: list[str] = []
        """Why each URL that couldn't be read at the last look couldn't."""

    def _roots(self) -> list[tuple[str, Path]]:
        roots, unreachable = [], []
        for name, place in self._places:
            try:
                with on_this_machine(place) as root:
                    roots.append((name, root))
            except KerasProfError as error:
                unreachable.append(str(error))
        self.unreachable = unreachable
        return roots

    def _files(self) -> Iterator[tuple[str, Path, Path]]:
        for name, root in self._roots():
            for folder, _, files in os.walk(root):
                run = Path(name, Path(folder).relative_to(root)).as_posix()
                yield from ((run, root, Path(folder, f)) for f in files if f.endswith(SUFFIX))

    def has_profiles(self) -> bool:
        """TensorBoard's page waits for this, so a URL is taken to have some."""
        is_remote = any(_REMOTE.match(place) for _, place in self._places)
        return is_remote or next(self._files(), None) is not None

    def entries(self) -> list[Entry]:
        """The profiles, oldest first. Only names are read, so that a thousand of them list at once."""
        windows: dict[tuple[str, str, Path], list[Entry]] = defaultdict(list)
        for run, root, path in self._files():
            try:
                status = path.stat()
            except OSError:
                continue  # A cold profile gave way to the finished one just now.
            found = WORKER.search(path.stem)
            window, stamp = WORKER.sub("", path.stem), ((status.st_mtime_ns, status.st_size),)
            entry = Entry(
                run=run,
                window=window,
                worker=found[1] if found else "",
                root=root,
                files=(path,),
                stamp=stamp,
            )
            windows[run, window, root].append(entry)
        entries = []
        for (run, window, root), group in sorted(windows.items(), key=lambda w: _age(w[1])):
            group.sort(key=lambda entry: int(entry.worker or -1))
            if len(workers := [entry for entry in group if entry.worker]) > 1:
                files = tuple(entry.files[0] for entry in workers)
                stamps = tuple(entry.stamp[0] for entry in workers)
                entries.append(
                    Entry(
                        run=run, window=window, worker="all", root=root, files=files, stamp=stamps
                    )
                )
            entries += group
        return entries


def _age(group: list[Entry]) -> tuple[int, list[int]]:
    # The end of a run saves its windows again in their order, perhaps within one tick of the clock.
    numbers = [int(number) for number in re.findall(r"\d+", group[0].window)]
    return max(entry.stamp[0][0] for entry in group), numbers


def _named(spec: str) -> tuple[str, str]:
    """One part of `--logdir_spec`: `name:path`, or a path alone."""
    if ":" not in spec or _REMOTE.match(spec) or Path(spec).anchor:
        return "", spec
    name, _, path = spec.partition(":")
    return name, path


@functools.lru_cache(maxsize=4)
def open_entry(entry: Entry) -> Profile:
    from kerasprof.analysis.workers import join_workers

    profiles, problems = [], []
    for path in entry.files:
        try:
            profiles.append(_open(path, entry.root))
        except KerasProfError as error:
            problems.append(str(error))
    if not profiles:
        raise KerasProfError(problems[0])
    return join_workers(profiles, problems) if len(entry.files) > 1 else profiles[0]


def _open(path: Path, root: Path) -> Profile:
    from kerasprof.loading import load

    if not path.resolve().is_relative_to(root.resolve()):
        raise KerasProfError(
            f"{path.name} is a link that leads out of the log directory. Copy the file here."
        )
    if not path.is_file():
        raise KerasProfError(f"{path.name} is gone, or is no regular file. Choose another profile.")
    return load(path)
