"""The rules by name."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from kerasprof.errors import KerasProfError, one_line, warn
from kerasprof.records.profile import ProfileRecord
from kerasprof.records.resources import Advice

Rule = Callable[[ProfileRecord], Any]
_R = TypeVar("_R", bound=Rule)

RULES: dict[str, Rule] = {}


def register_rule(name: str) -> Callable[[_R], _R]:
    """Add a rule to the advisor, or replace the one of that name.

    The function takes a `Profile`. It returns `None` to stay silent, a message, or a message and
    the most milliseconds that following it could save in a step.
    """
    if not isinstance(name, str) or not name:
        raise KerasProfError('register_rule takes the rule\'s name: @register_rule("my_rule").')

    def register(rule: _R) -> _R:
        RULES[name] = rule
        return rule

    return register


def advise(profile: ProfileRecord) -> list[Advice]:
    found = []
    for name, rule in list(RULES.items()):
        try:
            if answer := rule(profile):
                found.append(_as_advice(name, answer))
        except Exception as error:
            warn(f"the rule {name!r} failed and was left out. {one_line(error)}")
    return sorted(found, key=lambda a: math.inf if a.saving_ms is None else -a.saving_ms)


def _as_advice(rule: str, answer: Any) -> Advice:
    if isinstance(answer, Advice):
        return Advice(rule, answer.message, answer.saving_ms)
    message, saving = (answer, None) if isinstance(answer, str) else answer
    return Advice(rule, str(message), None if saving is None else float(saving))
