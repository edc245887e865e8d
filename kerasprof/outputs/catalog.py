"""The outputs that a config can switch on, and the options of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from kerasprof.errors import KerasProfError, unknown_name
from kerasprof.views.query import Query


@dataclass(frozen=True)
class OutputOptions:
    """Each output has a subclass, whose fields are its keys."""


@dataclass(frozen=True)
class ConsoleOptions(OutputOptions):
    width: int = 0
    """In columns; 0 for the terminal's own."""


@dataclass(frozen=True)
class TensorBoardOptions(OutputOptions):
    raw_trace: bool = True
    layers: int = 0
    """Chart only this many of the costliest layers; 0 for all."""


OUTPUTS: dict[str, type[OutputOptions]] = {
    "console": ConsoleOptions,
    "tensorboard": TensorBoardOptions,
    "profile": OutputOptions,
}

_SWITCHES = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0", "none"), False),
}


def parse_outputs(raw: Any, views: Sequence[Query]) -> dict[str, OutputOptions]:
    if isinstance(raw, str | list | tuple):
        raw = dict.fromkeys([raw] if isinstance(raw, str) else map(str, raw), True)
    if not isinstance(raw, Mapping):
        raise KerasProfError(f"outputs must be a mapping such as {{console: true}}, not {raw!r}.")
    outputs = {}
    for name, value in raw.items():
        if name not in OUTPUTS:
            raise unknown_name("output", name, OUTPUTS, "outputs")
        if isinstance(value, Mapping):
            outputs[name] = _options(OUTPUTS[name], value, f"outputs.{name}")
        elif _switch(value, f"outputs.{name}"):
            outputs[name] = OUTPUTS[name]()
    return outputs


def _switch(value: Any, key: str) -> bool:
    found = _SWITCHES.get(str(value).strip().lower())
    if found is None:
        raise KerasProfError(f"{key} must be true or false, not {value!r}.")
    return found


def _options(kind: type[OutputOptions], raw: Mapping[str, Any], where: str) -> OutputOptions:
    types = {field.name: field.type for field in fields(kind)}
    values: dict[str, Any] = {}
    for key, value in raw.items():
        if key not in types:
            raise unknown_name("key", key, types, where)
        if types[key] is bool:
            values[key] = _switch(value, f"{where}.{key}")
        elif types[key] is str:
            values[key] = str(value)
        elif str(value).strip().isdecimal():
            values[key] = int(value)
        else:
            raise KerasProfError(f"{where}.{key} must be a whole number, not {value!r}.")
    return kind(**values)
