"""What changed between two profiles, and whether it is more than noise."""

from kerasprof.comparison.changes import Change, LayerChange
from kerasprof.comparison.compare import diff
from kerasprof.comparison.result import Diff

__all__ = ["Change", "Diff", "LayerChange", "diff"]
