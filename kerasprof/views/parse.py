"""Check a query as a user wrote it against the view that it asks for."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from kerasprof.errors import KerasProfError, unknown_name
from kerasprof.records.profile import PARTS
from kerasprof.tables.quantities import positive, quantity, switch
from kerasprof.views.catalog import VIEWS
from kerasprof.views.parts.query import OPTIONS, Query
from kerasprof.views.parts.view import View


def parse_query(raw: Any, where: str) -> Query:
    """`where` names the query in errors; if it is `--`, options are named as flags."""
    given = raw if isinstance(raw, Mapping) else {"view": raw}
    options = {_tidy(key): value for key, value in given.items() if value is not None}
    for key in options:
        if key not in OPTIONS:
            raise unknown_name("key", key, OPTIONS, where)

    def named(key: str) -> str:
        return f"--{key.replace('_', '-')}" if where == "--" else f"{where}.{key}"

    name = _choice("view", options.pop("view", "layers"), VIEWS, named("view"))
    view = VIEWS[name]
    for key in options:
        if not view.accepts(key):
            others = ", ".join(other for other in VIEWS if VIEWS[other].accepts(key))
            raise KerasProfError(
                f"{named(key)} doesn't apply to the {name} view, only to: {others}."
            )
    return Query(name, **{key: _parse(view, key, options[key], named(key)) for key in options})


def _parse(view: View, key: str, value: Any, where: str) -> Any:
    match key:
        case "by":
            return _choice("choice", value, view.by, where)
        case "columns":
            names = _split(value)
            if names == ["all"]:
                return tuple(column.key for column in view.columns)
            return tuple(view.column(name, where).key for name in names)
        case "order_by":
            return view.column(str(value), where).key
        case "min":
            return _minimums(view, value, where)
        case "step" if _tidy(value) == "mean":
            return None
        case "top" | "depth" | "step":
            return positive(value, where)
        case "tree" | "fold" | "count_hidden":
            return switch(value, where)
        case "part":
            return tuple(_choice("part", name, PARTS, where) for name in _split(value))
        case "fit_in":
            if str(value).strip()[-1:].isdigit():
                raise KerasProfError(f"{where} needs a unit, as in {value}GB.")
            return quantity(value, "bytes", where)
        case _:
            return tuple(_pattern(item, where) for item in _listed(value))


def _tidy(name: Any) -> str:
    return str(name).strip().lower().replace("-", "_")


def _choice(what: str, value: Any, choices: Iterable[str], where: str) -> str:
    if _tidy(value) not in choices:
        raise unknown_name(what, value, choices, where)
    return _tidy(value)


def _listed(value: Any) -> list[Any]:
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return list(value) if several else [value]


def _split(value: Any) -> list[str]:
    names = (name.strip() for item in _listed(value) for name in str(item).split(","))
    return [name for name in names if name]


def _minimums(view: View, value: Any, where: str) -> tuple[tuple[str, float], ...]:
    if isinstance(value, Mapping):
        value = [f"{name}={least}" for name, least in value.items()]
    minimums = []
    for item in _split(value):
        name, equals, least = item.partition("=")
        if not equals:
            raise KerasProfError(
                f"{where} takes a column and a value, as in time=1ms, not {item!r}."
            )
        column = view.column(name, where)
        if column.is_text:
            raise KerasProfError(f"{where} takes a column of figures, and {name!r} is text.")
        minimums.append((column.key, quantity(least, column.unit, f"{where} {name}")))
    return tuple(minimums)


def _pattern(value: Any, where: str) -> re.Pattern[str]:
    try:
        return value if isinstance(value, re.Pattern) else re.compile(str(value))
    except (re.error, OverflowError, RecursionError) as error:
        meant = ".*".join(map(re.escape, str(value).split("*")))
        raise KerasProfError(
            f"{where} takes a regular expression, and {value!r} isn't one: {error}. "
            f"Did you mean '{meant}'?"
        ) from None
