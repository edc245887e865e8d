"""The `.kprof` file: gzipped JSON with a format version. docs/format.md describes it."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from kerasprof.errors import KerasProfError
from kerasprof.records.profile import PARTS, ProfileRecord

FORMAT = "kerasprof"
FORMAT_VERSION = 1
SUFFIX = ".kprof"
MAX_PROFILE_BYTES = 512 << 20
MAX_LAYER_DEPTH = 200

_KEPT_WHILE_MEASURING = 64 << 20
_P = TypeVar("_P", bound=ProfileRecord)


@dataclass
class _Header:
    """The keys that are read first, to tell what kind of file this is."""

    format: str
    format_version: int


def file_stem(profile: ProfileRecord) -> str:
    numbers = [step.number for step in profile.steps] or [0]
    steps = f"step_{numbers[0]}" if len(numbers) == 1 else f"steps_{numbers[0]}-{numbers[-1]}"
    return f"{profile.phase}_{steps}" + (f"_worker_{profile.worker}" if profile.workers > 1 else "")


def to_dict(profile: ProfileRecord) -> dict[str, Any]:
    return msgspec.json.decode(to_json(profile))


def to_json(profile: ProfileRecord) -> bytes:
    header = msgspec.json.encode(_Header(FORMAT, FORMAT_VERSION))
    return header[:-1] + b"," + msgspec.json.encode(profile)[1:]


def encode(profile: ProfileRecord) -> bytes:
    return gzip.compress(to_json(profile), compresslevel=3, mtime=0)


def unzip(data: bytes, name: object, limit: int) -> bytes:
    """`data` itself if it isn't gzipped. Stops at `limit`, however well the rest is compressed."""
    if not data.startswith(b"\x1f\x8b"):
        return data
    size = 0
    pieces: list[bytes] = []
    for piece in _unzipped(data, name):
        size += len(piece)
        if size > limit:
            raise KerasProfError(f"{name} unpacks to over {limit >> 20} MiB. Trace fewer steps.")
        # A large file is measured first and kept only then, so that refusing one takes no memory.
        pieces = [*pieces, piece] if size <= _KEPT_WHILE_MEASURING else []
    return b"".join(pieces if size <= _KEPT_WHILE_MEASURING else _unzipped(data, name))


def _unzipped(data: bytes, name: object) -> Iterator[bytes]:
    stream = zlib.decompressobj(wbits=31)
    try:
        while not stream.eof:
            piece, data = stream.decompress(data, 1 << 24), stream.unconsumed_tail
            if not piece and not stream.eof:
                raise KerasProfError(f"{name} is cut short. Copy or record it again.")
            yield piece
    except zlib.error:
        raise KerasProfError(f"{name} is damaged. Copy or record it again.") from None


def decode(data: bytes, kind: type[_P], name: object = "The profile") -> _P:
    data = unzip(data, name, MAX_PROFILE_BYTES)
    try:
        header = msgspec.json.decode(data, type=_Header)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        what = "cut short" if "truncated" in str(error) and data else "not a kerasprof profile"
        raise KerasProfError(f"{name} is {what}. Give a whole {SUFFIX} file.") from None
    if header.format != FORMAT or header.format_version < 1:
        raise KerasProfError(f"{name} is not a kerasprof profile. Give a {SUFFIX} file.")
    if header.format_version > FORMAT_VERSION:
        raise KerasProfError(
            f"{name} has format version {header.format_version}, and this release reads up to "
            f"{FORMAT_VERSION}. To open it, upgrade kerasprof."
        )
    try:
        # Not strict, because a released version wrote some counts of bytes as `0.0`.
        profile = msgspec.json.decode(data, type=kind, strict=False)
        _check(profile)
    except (msgspec.MsgspecError, RecursionError, ValueError) as error:
        raise KerasProfError(f"{name} is damaged: {error}. Record it again.") from None
    return profile


def _check(profile: ProfileRecord) -> None:
    """What types can't say: that every reference leads somewhere."""
    rows, counted, timeline = range(len(profile.layers)), profile.counted_ops, profile.timeline
    if any(row not in rows for ops in (profile.ops, counted) for op in ops for row in op.chain):
        raise ValueError("an op belongs to a layer that isn't there")
    if any(not 0 <= read < len(counted) for op in counted for read in op.reads):
        raise ValueError("an op reads from one that isn't there")
    if any(len(op.step_ms) not in (0, len(profile.steps)) for op in profile.ops):
        raise ValueError("an op has times for other steps than the profile's")
    if any(
        not (-1 <= s.op < len(profile.ops) and 0 <= s.track < len(timeline.tracks))
        for s in timeline.slices
    ):
        raise ValueError("the timeline has an op or a track that isn't there")
    if profile.breakdown.keys() != set(PARTS) or any(op.part not in PARTS for op in profile.ops):
        raise ValueError("the parts of its step aren't those of this format")
    depths: dict[str | None, int] = {None: 0}
    for layer in profile.layers:
        if layer.parent not in depths or layer.path in depths:
            raise ValueError("its layers don't form a tree")
        depths[layer.path] = depths[layer.parent] + 1
        if depths[layer.path] > MAX_LAYER_DEPTH:
            raise ValueError(f"its layers are nested over {MAX_LAYER_DEPTH} deep")
    for worker in profile.worker_profiles:
        if worker.worker_profiles:
            raise ValueError("a worker has workers of its own")
        _check(worker)
