"""A local folder that stands for a URL, and whose files are uploaded beside training."""

import contextlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from kerasprof.background import Background
from kerasprof.errors import one_line, warn
from kerasprof.remote.uploads import Uploads
from kerasprof.remote.urls import shown
from kerasprof.scripts import our_environment

_PATIENCE_SECONDS = 20
_SLOWEST_BYTES_PER_SECOND = 500_000
"""At its exit, a process waits for its patience, and for as long as the files take at this rate."""


class Mirror:
    """A failed upload is one warning, and is tried again with the next file that is written."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.folder = Path(tempfile.mkdtemp(prefix="kerasprof-logs-"))
        self._uploads = Uploads(self.folder, url)
        self._thread = Background("upload")
        self._is_failing = self._has_warned = False

    def url_of(self, path: Path) -> str:
        return shown(f"{self.url}/{path.relative_to(self.folder).as_posix()}")

    def sync(self, deleted: Iterable[Path] = ()) -> None:
        """It returns at once."""
        self._uploads.unwanted.update(deleted)
        if not self._thread.backlog:
            self._thread.submit(self._send)

    def wait(self, seconds: float) -> None:
        """A store that is failing isn't waited for."""
        self._thread.wait(0 if self._is_failing else seconds)

    def _send(self) -> None:
        try:
            self._uploads.send()
            self._is_failing = False
        except Exception as error:  # Each store has errors of its own.
            self._is_failing = True
            if not (self._has_warned or _is_exiting):
                self._has_warned = True
                warn(
                    f"could not upload to {shown(self.url)}. {one_line(error)}. The run goes on. "
                    f"Its files are kept in {self.folder}, and the upload is tried again."
                )

    def close(self) -> None:
        """Send what is left. The local copy goes only if all of it has arrived."""
        uploads = self._uploads
        size = sum(size for _, size in uploads.changed().values())
        deadline = time.monotonic() + _PATIENCE_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
        with contextlib.suppress(Exception):  # A warning that is an error comes too late.
            self.wait(deadline - time.monotonic())
        if (uploads.changed() or uploads.unwanted) and not self._send_apart(deadline):
            warn(f"not all files have reached {shown(self.url)}. They are all in {self.folder}.")
        else:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _send_apart(self, deadline: float) -> bool:
        """An interpreter that exits has shut down the thread pools with which most stores connect."""
        try:
            subprocess.run(
                [sys.executable, "-P", "-m", Uploads.__module__],
                input=pickle.dumps(self._uploads),
                capture_output=True,
                env=our_environment(),
                timeout=max(deadline - time.monotonic(), 0),
                check=True,
            )
        except Exception:
            return False
        return True


_mirrors: dict[str, Mirror] = {}
_is_exiting = False


def mirror_of(url: str) -> Mirror:
    """All profilers of a process that write to one URL share its folder."""
    if url not in _mirrors:
        _mirrors[url] = Mirror(url)
    return _mirrors[url]


def wait_for_uploads(url: str) -> None:
    """Before `url` is read, let this process finish what it is writing in or around it."""
    for mirror in list(_mirrors.values()):
        if mirror.url.startswith(url) or url.startswith(mirror.url):
            mirror.wait(_PATIENCE_SECONDS)


@contextlib.contextmanager
def closing_mirrors() -> Iterator[None]:
    """Goes around the last reports of a process."""
    global _is_exiting
    _is_exiting = True
    try:
        yield
    finally:
        while _mirrors:
            with contextlib.suppress(Exception):  # A warning that is an error comes too late.
                _mirrors.popitem()[1].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mirrors.clear)
