"""The report as HTML with no script and no style sheet, for a notebook's cell."""

from kerasprof.tables.notebook import escape, paragraph, table_html
from kerasprof.views.report.contents import Report


def report_html(report: Report) -> str:
    return "".join(
        [
            f"<h3>{escape(report.title)}</h3>",
            paragraph(report.headline),
            *[paragraph(report.caveats)] * bool(report.caveats),
            *map(table_html, report.all_tables()),
            paragraph(report.remarks),
        ]
    )
