"""What the keeper of a trial is told to run, and what that may reach."""

import enum
from dataclasses import dataclass


class Protection(enum.StrEnum):
    """How the system keeps a trial away from the user's files."""

    OVERLAY = "overlay"
    """Every write succeeds, and lands in scratch space."""
    DENIAL = "denial"
    """The trial works in a scratch copy of its folder, and other writes fail."""
    NONE = "none"
    """The trial works in a scratch copy of its folder, and other writes are real."""


@dataclass(frozen=True)
class Plan:
    """One process with its sandbox. All paths are absolute and have no links in them."""

    arguments: list[str]
    variables: dict[str, str]
    folder: str
    """The user's working folder."""
    output: str
    protection: str
    has_network: bool
    writable: list[str]
    """The folders of kerasprof's own in which a write is real."""
    place: str
    """An empty folder for what the process writes. It is removed when the process ends."""
    scratch: str
    """The folder around `place`. It is removed if the process that made this plan dies."""
