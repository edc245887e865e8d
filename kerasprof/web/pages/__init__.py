"""Each page's data. Figures are worked out and worded here; the front end only lays them out."""

from collections.abc import Callable, Sequence

from kerasprof.collector import collector_paused
from kerasprof.profile import Profile
from kerasprof.tables.units import printable
from kerasprof.views import Query
from kerasprof.views.report import summary
from kerasprof.web.pages import layers, memory, overview, roofline, timeline
from kerasprof.web.tables import Data

_BUILDERS: dict[str, Callable[[Profile], Data]] = {
    "layers": layers.build,
    "roofline": roofline.build,
    "memory": memory.build,
    "timeline": timeline.build,
}
PAGES = ("overview", *_BUILDERS)
"""Those of one profile. `compare` takes two."""


@collector_paused()
def page_data(name: str, profile: Profile, views: Sequence[Query] | None = None) -> Data:
    """`views` are the tables at the foot of the overview."""
    data = overview.build(profile, views) if name == "overview" else _BUILDERS[name](profile)
    return data | {
        "title": printable(summary.what_was_profiled(profile)),
        "setting": printable(summary.setting_line(profile).removeprefix("Setting: ")),
    }
