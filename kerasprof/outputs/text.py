"""The report as a text file."""

from collections.abc import Sequence

from kerasprof.profile import Profile
from kerasprof.views import Query
from kerasprof.views.report.lines import report_text


def render(profile: Profile, views: Sequence[Query] | None) -> bytes:
    return report_text(profile, views).encode()
