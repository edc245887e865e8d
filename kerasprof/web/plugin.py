"""The `kerasprof` tab of TensorBoard.

It reads the `.kprof` files and not the events. So it is the same under both loaders, it keeps every
window of a long run, and it sees a profile that the end of the run has completed.
"""

import functools
from collections.abc import Callable
from typing import Any

import msgspec
from tensorboard.backend.http_util import Respond
from tensorboard.plugins.base_plugin import FrontendMetadata, TBPlugin
from werkzeug.wrappers import Request

from kerasprof.errors import KerasProfError, one_line, unknown_name
from kerasprof.tables.units import printable
from kerasprof.web.assets import plotly_script, static_files
from kerasprof.web.logdir import Entry, LogDirectory, open_entry
from kerasprof.web.pages import PAGES, page_data
from kerasprof.web.pages.compare import compare_data
from kerasprof.web.tables import Data

_TYPES = {"js": "text/javascript", "css": "text/css"}


class Plugin(TBPlugin):
    """The kerasprof tab of TensorBoard, and the routes that serve it."""

    plugin_name = "kerasprof"

    def __init__(self, context: Any) -> None:
        spec = getattr(context.flags, "logdir_spec", "") or ""
        self._logdir = LogDirectory(context.logdir or "", spec)
        self._listed: dict[str, Entry] = {}

    def is_active(self) -> bool:
        return self._logdir.has_profiles()

    def frontend_metadata(self) -> Any:
        # The tab looks for new profiles by itself: TensorBoard's reload doesn't reach an iframe.
        return FrontendMetadata(es_module_path="/static/tensorboard.js", tab_name="kerasprof")

    def get_plugin_apps(self) -> dict[str, Any]:
        # A route for each file, so that no part of a request ever becomes a path.
        apps = {f"/static/{name}": _file(name, text) for name, text in static_files().items()}
        return apps | {
            "/static/plotly.js": _plotly,
            "/profiles": _json(self._profiles),
            "/page": _json(self._page),
        }

    def _list(self) -> dict[str, Entry]:
        self._listed = {entry.id: entry for entry in self._logdir.entries()}
        return self._listed

    def _profiles(self, request: Request) -> Data:
        profiles = [
            {
                "id": name,
                "run": printable(entry.run),
                "window": printable(entry.window),
                "worker": entry.worker,
                "stamp": str(entry.stamp),
            }
            for name, entry in self._list().items()
        ]
        return {"profiles": profiles, "remote": list(map(printable, self._logdir.unreachable))}

    def _entry(self, name: str) -> Entry:
        if (entry := self._listed.get(name) or self._list().get(name)) is None:
            raise KerasProfError("The log directory has no such profile. Choose another.")
        return entry

    def _page(self, request: Request) -> Data:
        name = request.args.get("name", "")
        if name not in (*PAGES, "compare"):
            raise unknown_name("page", name, (*PAGES, "compare"))
        entry = self._entry(request.args.get("profile", ""))
        baseline = self._entry(request.args.get("baseline", "")) if name == "compare" else None
        return _page_of(name, entry, baseline)


@functools.lru_cache(maxsize=12)
def _page_of(name: str, entry: Entry, baseline: Entry | None) -> Data:
    """An entry changes with its files, so a rewritten profile is never served from here."""
    if baseline:
        return compare_data(open_entry(baseline), open_entry(entry))
    return page_data(name, open_entry(entry))


def _file(name: str, text: str) -> Any:
    kind = _TYPES[name.rpartition(".")[2]]
    return Request.application(lambda request: Respond(request, text, kind))


@Request.application
def _plotly(request: Request) -> Any:
    try:
        script = plotly_script()
    except KerasProfError:
        script = ""  # The pages then say so in place of each chart, and keep their tables.
    # Not by `Respond`, which would spend most of a second on gzip for every visit.
    response = Respond(request, b"", _TYPES["js"], expires=86_400 if script else 0)
    response.headers.pop("Content-Encoding", None)
    response.set_data(script)
    return response


def _json(answer: Callable[[Request], Data]) -> Any:
    @Request.application
    def app(request: Request) -> Any:
        # A profile that can't be read is something for the page to show, not a failed request.
        try:
            body = msgspec.json.encode(answer(request))
        except KerasProfError as error:
            body = msgspec.json.encode({"error": printable(error)})
        except Exception as error:
            message = f"This profile can't be shown ({one_line(error)}). Record it again."
            body = msgspec.json.encode({"error": printable(message)})
        return Respond(request, body, "application/json")

    return app
