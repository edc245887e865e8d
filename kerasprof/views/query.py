"""One query for all views, with the same names in YAML, in Python and as flags."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from kerasprof.errors import KerasProfError, unknown_name


@dataclass(frozen=True)
class Query:
    view: str = "layers"
    order_by: str | None = None
    top: int | None = None


def parse_query(raw: Any, where: str) -> Query:
    from kerasprof.views.catalog import VIEWS

    options = dict(raw) if isinstance(raw, Mapping) else {"view": raw}
    keys = [field.name for field in fields(Query)]
    for key in options:
        if key not in keys:
            raise unknown_name("key", key, keys, where)
    view = str(options.get("view") or "layers").strip().lower()
    if view not in VIEWS:
        raise unknown_name("view", options["view"], VIEWS, where)
    order_by = options.get("order_by")
    if order_by is not None:
        order_by = VIEWS[view].column(str(order_by), f"{where}.order_by").key
    top = options.get("top")
    if top is not None and (
        isinstance(top, bool) or not str(top).strip().isdecimal() or int(top) < 1
    ):
        raise KerasProfError(f"{where}.top must be a whole number of 1 or more, not {top!r}.")
    return Query(view, order_by, None if top is None else int(top))
