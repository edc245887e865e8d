"""The traces of several runs of a tracer become one, which says all that they did."""

import json
from pathlib import Path

import pytest
from traces import gpu_kineto, xspace

import kerasprof
from kerasprof.traces.joining import join_traces
from kerasprof.traces.protos import message_class


def joined(suffix, *traces):
    paths = [Path(f"{number}{suffix}") for number in range(len(traces))]
    for path, data in zip(paths, traces, strict=True):
        path.write_bytes(data)
    join_traces(paths, suffix, target := Path(f"joined{suffix}"))
    return kerasprof.load(target)


def one_step(number, began_ns, layers):
    kernels = [
        (
            "gemm " + name,
            1000 * i,
            1000 * (1 + (name == "b")) // 2,
            {"tf_op": f"net/{name}/x:MatMul"},
        )
        for i, name in enumerate(layers)
    ]
    planes = {
        "/host:CPU": {"python": [("train", 0, 3000, {"step_num": number})]},
        "/device:GPU:0": {"Stream #1": kernels},
    }
    space = message_class("XSpace").FromString(xspace(planes))
    environment = space.planes.add(name=b"Task Environment")
    environment.stat_metadata.add(key=1).value.name = b"profile_start_time"
    environment.stats.add(metadata_id=1, uint64_value=began_ns)
    return space.SerializeToString()


def test_xspaces_that_number_their_names_differently_and_each_start_at_0():
    profile = joined(".xplane.pb", one_step(4, 10**9, "ab"), one_step(5, 2 * 10**9, "ba"))
    assert [(step.number, step.wall_ms) for step in profile.steps] == [(4, 3), (5, 3)]
    assert [profile.layer(name).forward_ms for name in "ab"] == pytest.approx([0.5, 1])


def test_two_traces_of_pytorch():
    later = json.loads(gpu_kineto().replace(b"#7", b"#8"))
    for event in later["traceEvents"]:
        event["ts"] += 50_000
        for key in event["args"].keys() & {"correlation", "Sequence number"}:
            event["args"][key] += 10
    profile = joined(".json", gpu_kineto(), json.dumps(later).encode())
    assert [(step.number, step.wall_ms) for step in profile.steps] == [(7, 7), (8, 7)]
