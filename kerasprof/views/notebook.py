"""Tables as HTML with no script and no style sheet, for a notebook's cell."""

import html

from kerasprof.profile import Profile
from kerasprof.views.report import report_of
from kerasprof.views.table import Table
from kerasprof.views.units import printable


def _escape(text: str) -> str:
    # A notebook would typeset what stands between two dollar signs, unless they are in tags apart.
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def _paragraph(lines: list[str]) -> str:
    return f"<p>{'<br>'.join(map(_escape, lines))}</p>" if lines else ""


def table_html(table: Table) -> str:
    def row(tag: str, cells: list[str]) -> str:
        sides = ("left" if column.is_text else "right" for column in table.columns)
        tagged = (
            f'<{tag} style="text-align:{side};white-space:pre-wrap">{_escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(tagged)}</tr>"

    grid = ""
    if table.rows:
        head = row("th", [column.label for column in table.columns])
        body = "".join(row("td", cells) for cells in table.cells())
        grid = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    return (
        f"<h4>{_escape(table.title)}</h4>{_paragraph(table.lines)}{grid}{_paragraph(table.notes)}"
    )


def profile_html(profile: Profile) -> str:
    report = report_of(profile)
    return "".join(
        [
            f"<h3>{_escape(report.title)}</h3>",
            _paragraph(report.headline),
            *map(table_html, report.all_tables()),
            _paragraph(report.remarks),
        ]
    )
