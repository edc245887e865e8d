"""What the commands that run trials share."""

import argparse
import signal
from typing import Any, Self


def add_sandbox_flags(parser: argparse.ArgumentParser) -> None:
    flags = {
        "--network": "let trials use the network, for a script that reads its data from there",
        "--unprotected": "run trials with no sandbox, so that they may change your files",
    }
    for flag, meaning in flags.items():
        parser.add_argument(flag, action="store_true", default=None, help=meaning)


class Interruption:
    """In its block, SIGTERM acts as Ctrl-C does, and either ends the block with its exit code."""

    exit_code = 128 + signal.SIGINT

    def __enter__(self) -> Self:
        self._before = signal.signal(signal.SIGTERM, self._interrupt)
        return self

    def _interrupt(self, number: int, frame: Any) -> None:
        # `timeout` sends the signal twice, and the second must not cut the answer off.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self.exit_code = 128 + number
        raise KeyboardInterrupt

    def __exit__(self, kind: Any, *error: object) -> bool:
        signal.signal(signal.SIGTERM, self._before)
        return kind is KeyboardInterrupt
