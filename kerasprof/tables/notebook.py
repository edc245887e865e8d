"""Tables as HTML with no script and no style sheet, for a notebook's cell."""

import html

from kerasprof.tables.cells import Cells
from kerasprof.tables.units import printable


def escape(text: str) -> str:
    # A notebook would typeset what stands between two dollar signs, unless they are in tags apart.
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def paragraph(lines: list[str]) -> str:
    return f"<p>{'<br>'.join(map(escape, lines))}</p>" if lines else ""


def table_html(table: Cells) -> str:
    def row(tag: str, cells: list[str]) -> str:
        sides = ("left" if column.is_text else "right" for column in table.columns)
        tagged = (
            f'<{tag} style="text-align:{side};white-space:pre-wrap">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(tagged)}</tr>"

    grid = ""
    if table.rows:
        head = row("th", [column.label for column in table.columns])
        body = "".join(row("td", cells) for cells in table.cells())
        grid = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    return f"<h4>{escape(table.title)}</h4>{paragraph(table.lines)}{grid}{paragraph(table.notes)}"
