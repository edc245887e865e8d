"""The sink that writes one file for each profile."""

import weakref
from collections.abc import Callable
from pathlib import Path

from kerasprof.files import write_new, write_whole
from kerasprof.outputs.sinks import Publication, Sink
from kerasprof.profile import Profile


class FileSink(Sink):
    """Keeps a file in one format up to date with its profile."""

    def __init__(self, logdir: Path, ending: str, content: Callable[[Profile], bytes]) -> None:
        self.destination = f"the {ending.lstrip('_')} file to {logdir}"
        self._logdir = logdir
        self._ending = ending
        self._content = content
        self._paths: weakref.WeakKeyDictionary[Publication, Path] = weakref.WeakKeyDictionary()

    def publish(self, publication: Publication) -> None:
        wanted = self._logdir / f"{publication.stem}{self._ending}"
        path = self._paths[publication] = write_new(wanted, self._content(publication.profile))
        if not publication.written and path.name.endswith(self._ending):
            # If the name was taken, the profile's other files follow the first one's.
            publication.stem = path.name.removesuffix(self._ending)
        publication.written.append(path)

    def update(self, publication: Publication) -> None:
        if path := self._paths.get(publication):
            write_whole(path, self._content(publication.profile))

    def withdraw(self, publication: Publication) -> None:
        if path := self._paths.pop(publication, None):
            path.unlink(missing_ok=True)
