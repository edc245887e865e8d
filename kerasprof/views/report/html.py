"""The report as HTML with no script and no style sheet, for a notebook's cell."""

from kerasprof.records.profile import ProfileRecord
from kerasprof.tables.notebook import escape, paragraph, table_html
from kerasprof.views.report.contents import report_of


def profile_html(profile: ProfileRecord) -> str:
    report = report_of(profile)
    return "".join(
        [
            f"<h3>{escape(report.title)}</h3>",
            paragraph(report.headline),
            *[paragraph(report.caveats)] * bool(report.caveats),
            *map(table_html, report.all_tables()),
            paragraph(report.remarks),
        ]
    )
