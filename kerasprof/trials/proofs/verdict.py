"""What one check of a device has found."""

from typing import NamedTuple


class Verdict(NamedTuple):
    """The result of one check in one mode."""

    mode: str
    check: str
    holds: bool | None
    """`None` if the profile rightly says that this figure can't be measured here."""
    evidence: str
