"""The `console` output in a notebook: each report once, as HTML, in the cell that ran."""

from typing import Any

from kerasprof.background import on_users_thread
from kerasprof.notebook import note_shown, show_html
from kerasprof.outputs.console_sink import ConsoleSink
from kerasprof.outputs.sinks import Publication
from kerasprof.tables.notebook import paragraph
from kerasprof.views.report.contents import report_of
from kerasprof.views.report.html import report_html
from kerasprof.views.report.lines import closing_facts, report_text


class NotebookSink(ConsoleSink):
    """When the run ends, a report is replaced by its final form. Only the user's thread knows the cell."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._handles: dict[Publication, Any] = {}

    def publish(self, publication: Publication) -> None:
        profile = publication.profile
        if profile.worker == 0:
            html, text = self._html(publication, []), report_text(profile, publication.views)

            def show() -> None:
                self._handles[publication] = show_html(html, text)
                note_shown(profile)

            on_users_thread(show)

    def update(self, publication: Publication) -> None:
        profile = publication.profile
        publication.report = report_of(profile, publication.views)
        said = {*publication.report.headline, *publication.report.remarks}
        closing = [line for line in closing_facts(profile) if line not in said]
        self._replace(
            publication, self._html(publication, closing), report_text(profile, publication.views)
        )

    def withdraw(self, publication: Publication) -> None:
        self._replace(publication, "", "")
        on_users_thread(lambda: self._handles.pop(publication, None))

    def close(self, last: Publication) -> None:
        """`update` has said it all."""

    def _replace(self, publication: Publication, html: str, text: str) -> None:
        def replace() -> None:
            if handle := self._handles.get(publication):
                show_html(html, text, handle)

        on_users_thread(replace)

    def _html(self, publication: Publication, closing: list[str]) -> str:
        files = [self._where(path) for path in publication.written]
        return report_html(publication.report) + paragraph(closing) + paragraph(files)
