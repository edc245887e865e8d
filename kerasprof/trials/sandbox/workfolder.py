"""A scratch working folder that shows the user's files, for a system that has no overlay."""

import contextlib
import shutil
from collections import deque
from pathlib import Path

_MOST_ENTRIES, _MOST_IN_A_FOLDER = 5_000, 500
_MOST_BYTES, _LARGEST_COPY_BYTES = 256 << 20, 32 << 20


def make_workfolder(folder: Path, root: Path) -> Path:
    """Return a stand-in for `folder`, which has the same path below `root`.

    Small files near its top are copies, so a script can replace its earlier outputs. All else is a
    link, also in the folders above it, where a path such as `../data` leads.
    """
    (copy := root / folder.relative_to("/")).mkdir(parents=True)
    for above in folder.parents:
        for path in _entries(above):
            if not folder.is_relative_to(path):
                (root / path.relative_to("/")).symlink_to(path)
    pending, entries_left, bytes_left = deque(_entries(folder)), _MOST_ENTRIES, _MOST_BYTES
    while pending:
        path = pending.popleft()
        target = copy / path.relative_to(folder)
        with contextlib.suppress(OSError):  # What can't be read can't be shown.
            if path.is_symlink():
                target.symlink_to(path.readlink())
            elif path.is_file() and path.stat().st_size <= min(_LARGEST_COPY_BYTES, bytes_left):
                bytes_left -= path.stat().st_size
                shutil.copy2(path, target)
            elif _is_worth_entering(path, root) and len(inner := _entries(path)) <= min(
                _MOST_IN_A_FOLDER, entries_left
            ):
                entries_left -= len(inner)
                target.mkdir()
                pending += inner
            else:
                target.symlink_to(path)
    return copy


def _is_worth_entering(path: Path, root: Path) -> bool:
    is_a_tools = path.name == ".git" or (path.is_dir() and (path / "pyvenv.cfg").exists())
    return path.is_dir() and not is_a_tools and not root.is_relative_to(path)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []
