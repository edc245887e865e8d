"""How step numbers are written in reports and warnings."""

from collections.abc import Sequence


def describe_steps(numbers: Sequence[int]) -> str:
    """`step 7`, `steps 300-301` or `steps 5, 11, 45`."""
    if len(numbers) == 1:
        return f"step {numbers[0]}"
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"steps {numbers[0]}-{numbers[-1]}"
    shown = [*numbers[:5], "...", numbers[-1]] if len(numbers) > 8 else numbers
    return "steps " + ", ".join(map(str, shown))
