"""What every view returns, and every output shows."""

from typing import Any

from kerasprof.errors import KerasProfError
from kerasprof.tables.cells import Cells
from kerasprof.tables.notebook import table_html
from kerasprof.tables.terminal import as_text, table_lines, terminal_width


class Table(Cells):
    """Rows of figures that print in a terminal, show in a notebook and convert to pandas."""

    def to_pandas(self) -> Any:
        """Every figure of every row, unrounded."""
        try:
            import pandas
        except ImportError:
            raise KerasProfError("to_pandas() needs pandas: pip install pandas") from None
        return pandas.DataFrame(self.rows, columns=self.field_names())

    def _repr_html_(self) -> str:
        return table_html(self)

    def __str__(self) -> str:
        return as_text(table_lines(self, terminal_width()))

    __repr__ = __str__
