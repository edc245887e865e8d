"""The Timeline page: each run of an op, by step and by thread or stream."""

import re
from bisect import bisect_right
from collections import defaultdict

from kerasprof.profile import Profile
from kerasprof.records.profile import PASSES, Slice
from kerasprof.tables.units import duration, printable
from kerasprof.web.pages.blocks import blocks
from kerasprof.web.tables import Data, texts, why_unknown
from kerasprof.web.terms import TERMS


def build(profile: Profile) -> Data:
    timeline = profile.timeline
    steps = sorted(timeline.steps, key=lambda step: step[1])
    if not steps or not timeline.slices:
        return {"steps": [], "notes": why_unknown(profile, ["time_ms"])}
    level = blocks(profile, lambda layer: layer.time_ms or 0)
    level.sort(key=lambda layer: -(layer.time_ms or 0))
    ranks = {layer.path: rank for rank, layer in enumerate(level)}
    ops = []
    for op in profile.ops:
        paths = [profile.layers[row].path for row in op.chain if op.part in PASSES]
        block = next((ranks[path] for path in paths if path in ranks), None)
        ops.append([*texts([op.type or op.name, op.name, op.layer or ""]), op.part, block])

    # A stretch that is no op, such as the wait for input, is listed after the ops.
    spans = {part: len(ops) + i for i, part in enumerate({s.part: 0 for s in timeline.slices})}
    ops += [[printable(part), "", "", printable(part), None] for part in spans]
    starts = [start for _, start, _ in steps]
    by_step: dict[int, list[Slice]] = defaultdict(list)
    for piece in timeline.slices:
        index = max(bisect_right(starts, piece.start_us + piece.duration_us / 2) - 1, 0)
        by_step[index].append(piece if piece.op >= 0 else piece._replace(op=spans[piece.part]))
    notes = []
    if len(steps) < len(profile.steps):
        notes.append(f"The timeline keeps the first {len(steps)} of {len(profile.steps)} steps.")
    return {
        "blocks": texts(layer.name for layer in level),
        "ops": ops,
        "terms": TERMS["part"],
        "steps": [
            {
                "number": number,
                "length": length / 1e3,
                "text": duration(length / 1e3),
                "lanes": _lanes(timeline.tracks, by_step[index], start),
            }
            for index, (number, start, length) in enumerate(steps)
        ],
        "notes": notes,
    }


def _in_order(name: str) -> list[str]:
    return [piece.zfill(20) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]


def _lanes(tracks: list[str], slices: list[Slice], origin_us: float) -> list[Data]:
    """Ops of one track that overlap, as a loop and its body do, get lanes of their own."""
    lanes: dict[int, list[list[Slice]]] = defaultdict(list)
    for piece in sorted(slices, key=lambda piece: (piece.start_us, -piece.duration_us)):
        for lane in lanes[piece.track]:
            # A tracer's rounding lets neighbours overlap by a fraction of a microsecond.
            is_free = lane[-1].start_us + lane[-1].duration_us <= piece.start_us + 0.5
            if is_free or tracks[piece.track] in TERMS["part"]:
                lane.append(piece)
                break
        else:
            lanes[piece.track].append([piece])
    order = sorted(lanes, key=lambda t: (tracks[t] in TERMS["part"], _in_order(tracks[t])))
    return [
        {
            "name": "" if depth else printable(tracks[track]),
            "op": [piece.op for piece in lane],
            "start": [round((piece.start_us - origin_us) / 1e3, 6) for piece in lane],
            "end": [round((p.start_us + p.duration_us - origin_us) / 1e3, 6) for p in lane],
            "text": [duration(piece.duration_us / 1e3) for piece in lane],
        }
        for track in order
        for depth, lane in enumerate(lanes[track])
    ]
