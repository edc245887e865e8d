"""Write files whole or not at all, also if the process is killed or the disk is full."""

import contextlib
import itertools
import os
import secrets
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def _draft(path: Path, data: bytes) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Its name has nothing of `path`, so no reader takes a leftover for a finished file.
    draft = path.with_name(f".kerasprof-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> Path:
    """Replaces what is at `path`."""
    if path.exists() and not path.is_file() and not path.is_dir():
        path.write_bytes(data)  # A pipe or a device can only be written in place.
        return path
    with _draft(path, data) as draft:
        draft.replace(path.resolve() if path.is_symlink() else path)
    return path


def write_new(path: Path, data: bytes) -> Path:
    """Takes the first free name of `a.kprof`, `a_2.kprof` and so on, and returns it."""
    with _draft(path, data) as draft:
        for candidate in _candidates(path):
            try:
                os.link(draft, candidate)
            except FileExistsError:
                continue
            except OSError:
                # Some network drives have no hard links.
                if candidate.exists():
                    continue
                draft.replace(candidate)
            return candidate
    raise AssertionError("unreachable")


def new_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    for candidate in _candidates(path):
        with contextlib.suppress(FileExistsError):
            candidate.mkdir()
            return candidate
    raise AssertionError("unreachable")


def _candidates(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}_{number}")
