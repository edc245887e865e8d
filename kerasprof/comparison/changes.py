"""A comparison as plain data."""

from dataclasses import dataclass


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
class Changes:
    """All that differs between two profiles. `Diff` adds the verdict and the table."""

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
