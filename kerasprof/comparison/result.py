"""What `kerasprof.diff` returns."""

from kerasprof.comparison.changes import Changes
from kerasprof.comparison.tabulate import diff_table
from kerasprof.errors import KerasProfError
from kerasprof.tables.table import Table


class Diff(Changes):
    """What changed from one profile to another, and whether it is more than noise."""

    def is_slower(self, limit: float = 0.0) -> bool:
        """Whether `b`'s step is slower by more than `limit` (0.1 for 10%), and beyond noise."""
        change, beyond = self.step_ms.relative, self.step_ms.beyond_noise
        if change is None or beyond is None:
            raise KerasProfError(
                "Noise can't be told from a regression unless each profile has two or more timed "
                "steps. Trace more steps."
            )
        return change > limit and beyond

    def table(self, top: int | None = 15) -> Table:
        """A table that prints, and has `to_pandas()`. `top=None` keeps every row."""
        return diff_table(self, top)

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def __repr__(self) -> str:
        return str(self.table())
