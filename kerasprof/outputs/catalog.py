"""The outputs that a config can switch on, and the options of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any

import msgspec

from kerasprof.errors import KerasProfError, unknown_name
from kerasprof.outputs.formats import FORMATS, check_view
from kerasprof.tables.quantities import switch
from kerasprof.views.parse import parse_query
from kerasprof.views.parts.query import Query

_Whole = Annotated[int, msgspec.Meta(ge=0)]


@dataclass(frozen=True)
class OutputOptions:
    """Each output has a subclass, whose fields are its keys."""


@dataclass(frozen=True)
class ConsoleOptions(OutputOptions):
    """The options of the `console` output."""

    width: _Whole = 0
    """In columns; 0 for the terminal's own."""


@dataclass(frozen=True)
class TensorBoardOptions(OutputOptions):
    """The options of the `tensorboard` output."""

    raw_trace: bool = True
    layers: _Whole = 0
    """Chart only this many of the costliest layers; 0 for all."""


@dataclass(frozen=True)
class FileOptions(OutputOptions):
    """The options of an output that writes a file in one of the export formats."""

    views: tuple[Query, ...]


OUTPUTS: dict[str, type[OutputOptions]] = {
    "console": ConsoleOptions,
    "tensorboard": TensorBoardOptions,
    "profile": OutputOptions,
    **dict.fromkeys(FORMATS, FileOptions),
}


def parse_outputs(raw: Any, views: Sequence[Query]) -> dict[str, OutputOptions]:
    if isinstance(raw, str | list | tuple):
        raw = dict.fromkeys([raw] if isinstance(raw, str) else map(str, raw), True)
    if not isinstance(raw, Mapping):
        raise KerasProfError(f"outputs must be a mapping such as {{console: true}}, not {raw!r}.")
    outputs: dict[str, OutputOptions] = {}
    for name, value in raw.items():
        if name not in OUTPUTS:
            raise unknown_name("output", name, OUTPUTS, "outputs")
        if not isinstance(value, Mapping) and not switch(value, f"outputs.{name}"):
            continue
        options = value if isinstance(value, Mapping) else {}
        if name in FORMATS:
            outputs[name] = _file_options(name, options, views)
        else:
            outputs[name] = _options(OUTPUTS[name], options, f"outputs.{name}")
    return outputs


def _file_options(name: str, raw: Mapping[str, Any], views: Sequence[Query]) -> FileOptions:
    """Read a file output's keys, which are a query's. With none, a table takes the config's views."""
    where = f"outputs.{name}"
    if raw or FORMATS[name].op_views:
        views = [parse_query(raw, where)]
        check_view(name, views[0], where)
    if not views and FORMATS[name].one_view:
        raise KerasProfError(
            f"{where} needs a view. Add one to `views`, or write {{view: layers}}."
        )
    return FileOptions(tuple(views))


def _options(kind: type[OutputOptions], raw: Mapping[str, Any], where: str) -> OutputOptions:
    types = {field.name: field.type for field in fields(kind)}
    for key in raw:
        if key not in types:
            raise unknown_name("key", key, types, where)
    # Every switch in a config also takes yes, no, on and off.
    values = {
        key: switch(value, f"{where}.{key}") if types[key] is bool else str(value).strip()
        for key, value in raw.items()
    }
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        key = str(error).rpartition("$.")[2].rstrip("`")
        raise KerasProfError(f"{where}.{key} must be a whole number, not {raw[key]!r}.") from None
