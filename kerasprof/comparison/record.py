"""A comparison as plain data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kerasprof.errors import KerasProfError

if TYPE_CHECKING:
    from kerasprof.views.table import Table


@dataclass(frozen=True)
class Change:
    """One figure in both profiles. `None` is unknown."""

    a: float | None
    b: float | None
    noise: float | None = 0.0
    """How large a difference the spread between steps explains; 0 for a figure that is counted."""

    @property
    def difference(self) -> float | None:
        return None if self.a is None or self.b is None else self.b - self.a

    @property
    def relative(self) -> float | None:
        """0.1 if `b` is 10% more than `a`."""
        return self.b / self.a - 1 if self.a and self.b is not None else None

    @property
    def beyond_noise(self) -> bool | None:
        if self.difference is None or self.noise is None:
            return None
        return abs(self.difference) > self.noise


@dataclass(frozen=True)
class LayerChange:
    """Figures are the layer's own, without its children's, so that the rows add up."""

    path: str
    """A part of the step that is no layer is in parentheses: `(input)`."""
    status: str
    """`added`, `removed` or `both`."""
    time_ms: Change
    flops: Change
    params: Change
    memory_bytes: Change
    """Its weights, their optimizer state and its outputs."""


@dataclass(frozen=True, repr=False)
class Diff:
    a: str
    """What the first profile is of."""
    b: str
    step_ms: Change
    flops: Change
    params: Change
    estimated_peak_bytes: Change
    measured_peak_bytes: Change
    layers: list[LayerChange]
    """Those that explain the change come first."""
    settings: dict[str, tuple[str, str]]
    """What the two runs don't have in common, such as `batch size`."""
    notes: list[str]

    def is_slower(self, limit: float = 0.0) -> bool:
        """Whether `b`'s step is slower by more than `limit` (0.1 for 10%), and beyond noise."""
        change, beyond = self.step_ms.relative, self.step_ms.beyond_noise
        if change is None or beyond is None:
            raise KerasProfError(
                "Noise can't be told from a regression unless each profile has two or more timed "
                "steps. Trace more steps."
            )
        return change > limit and beyond

    def table(self, top: int | None = 15) -> "Table":
        """A table that prints, and has `to_pandas()`. `top=None` keeps every row."""
        from kerasprof.comparison.tabulate import diff_table

        return diff_table(self, top)

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def __repr__(self) -> str:
        return str(self.table())
