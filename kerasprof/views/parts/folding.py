"""Merge repeated blocks: siblings of one type whose names differ only in their numbers."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from kerasprof.tables.cells import Column
from kerasprof.views.parts.hiding import roots
from kerasprof.views.parts.view import Row

_NUMBER = re.compile(r"(\d+)")
# Keras names the first of its kind `dense` and the next `dense_1`.
_SUFFIX = re.compile(r"_\d+(?=/|$)")


def fold(rows: list[Row], columns: Mapping[str, Column]) -> list[Row]:
    """Fold rows that are alike, in the order of a walk down the tree."""
    folded: list[Row] = []

    def merge(siblings: list[Row]) -> list[Row]:
        groups = defaultdict(list)
        for row in siblings:
            groups[_NUMBER.sub("*", _SUFFIX.sub("", row.name)), row.values.get("type")].append(row)
        merged = []
        for group in groups.values():
            keys = dict.fromkeys(key for row in group for key in row.values)
            values = {key: _merged(key, group, columns) for key in keys}
            row = Row(
                _common_name([row.name for row in group]),
                {**values, "folded": len(group)},
                work=[item for row in group for item in row.work],
                own=[item for row in group for item in row.own],
            )
            merged.append(row)
            folded.append(row)
            row.children = merge([child for member in group for child in member.children])
        return merged

    merge(roots(rows))
    return folded


def _merged(key: str, group: list[Row], columns: Mapping[str, Column]) -> Any:
    values = [row.values[key] for row in group if key in row.values]
    if None in values:
        return None
    if isinstance(values[0], str) or (key in columns and columns[key].is_text):
        return values[0] if len(set(values)) == 1 else "*"
    if key == "peak_bytes" and len(values) > 1:
        return max(values)
    return sum(values)


def _common_name(names: list[str]) -> str:
    """One name for all, with `*` for each number that differs."""
    segments = []
    for variants in zip(*(name.split("/") for name in names), strict=True):
        has_suffix = {bool(_SUFFIX.search(name)) for name in variants}
        stems = [_SUFFIX.sub("", name) for name in variants] if len(has_suffix) > 1 else variants
        tokens = zip(*map(_NUMBER.split, stems), strict=False)
        common = "".join(same[0] if len(set(same)) == 1 else "*" for same in tokens)
        segments.append(common + "*" * (len(has_suffix) > 1))
    return "/".join(segments)
