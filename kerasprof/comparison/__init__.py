"""What changed between two profiles, and whether it is more than noise."""

from kerasprof.comparison.compare import diff
from kerasprof.comparison.record import Change, Diff, LayerChange

__all__ = ["Change", "Diff", "LayerChange", "diff"]
