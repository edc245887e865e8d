"""How far apart two means of a few steps can be by chance."""

import math
import statistics
from collections.abc import Sequence

# Student's t that holds 95% of its distribution, by degrees of freedom.
_T_95 = {
    1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 10: 2.228,
    15: 2.131, 30: 2.042, math.inf: 1.960,
}  # fmt: skip


def margin(a: Sequence[float], b: Sequence[float]) -> float | None:
    """Half the width of Welch's 95% interval for the difference of the means."""
    if len(a) < 2 or len(b) < 2:
        return None
    errors = [_variance(times) / len(times) for times in (a, b)]
    if not (total := sum(errors)):
        return 0.0
    freedom = 1 / sum((e / total) ** 2 / (len(t) - 1) for e, t in zip(errors, (a, b), strict=True))
    return _student(max(freedom, 1)) * math.sqrt(total)


def _variance(times: Sequence[float]) -> float:
    # `statistics.variance` works in fractions, which is slow over a model's every layer.
    mean = statistics.fmean(times)
    return sum((time - mean) ** 2 for time in times) / (len(times) - 1)


def _student(freedom: float) -> float:
    """Between the table's rows, the logarithm of t is nearly straight in 1 / freedom."""
    low = max(row for row in _T_95 if row <= freedom)
    high = min(row for row in _T_95 if row > freedom)
    along = (1 / low - 1 / freedom) / (1 / low - 1 / high)
    return _T_95[low] * (_T_95[high] / _T_95[low]) ** along
