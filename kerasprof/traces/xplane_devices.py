"""The GPU and TPU planes of an XSpace."""

import re
from typing import Any

from kerasprof.traces.jax_names import FENCE_MODULE
from kerasprof.traces.protos import text
from kerasprof.traces.records import DeviceInfo, Event, StepSpan, Trace, TracedOp
from kerasprof.traces.xplane_host import HostReader
from kerasprof.traces.xplane_ops import OpTable, Plane

# Multiply-accumulates per clock and multiprocessor, by compute capability: float32, and float16
# on tensor cores. From NVIDIA's CUDA programming guide and its architecture papers.
_NVIDIA_MACS = {
    (6, 0): (64, 128),
    (7, 0): (64, 512),
    (7, 5): (64, 512),
    (8, 0): (64, 1024),
    (9, 0): (128, 2048),
}


def read_device(plane: Plane, trace: Trace, table: OpTable, host: HostReader) -> None:
    name = re.match(r"/device:((?:GPU|TPU):\d+)$", plane.name)
    if name is None:
        return
    device, before = name[1], len(trace.events)
    for line in plane.proto.lines:
        track = text(line.name)
        # The other lines are derived from these, and repeat their time.
        is_ops = track.startswith("Stream") or (track == "XLA Ops" and device.startswith("TPU"))
        if not is_ops and track != "Steps":
            continue
        for event in line.events:
            start = line.timestamp_ns + event.offset_ps / 1000
            end = start + event.duration_ps / 1000
            metadata = plane.metadata.get(event.metadata_id)
            if metadata is None:
                continue
            if not is_ops:
                number = text(metadata.name).rsplit(" ", 1)[-1]
                if number.isdecimal() and len(number) < 19:
                    trace.device_steps.setdefault(device, []).append(
                        StepSpan(int(number), start, end)
                    )
                continue
            stats = plane.stats(metadata) | plane.stats(event)
            if stats.get("hlo_module") == FENCE_MODULE:
                continue
            found = host.launch(stats.get("correlation_id"))
            launch, outer = found or (start, "")
            trace.unlinked_kernels += found is None
            op = _op(metadata, stats, device, outer, table)
            trace.events.append(Event(op, start, end, f"{device} {track}", min(launch, start)))
            if "program_id" in stats:
                trace.compiled = True
                host.runs.add_kernel_of(stats["program_id"], min(launch, start), outer)
    if len(trace.events) > before:
        trace.devices[device] = _info(plane.stats(plane.proto))


def _op(metadata: Any, stats: dict[str, Any], device: str, outer: str, table: OpTable) -> TracedOp:
    kernel = text(metadata.display_name or metadata.name)
    kind = "copy" if kernel.startswith(("Memcpy", "Memset")) else ""
    if re.match(r"(void )?[nr]ccl", kernel):
        kind = "collective"
    said = (stats.get(key) for key in ("tf_op", "level 0", "name"))
    scope = next((s for s in said if isinstance(s, str) and s and "XlaModule" not in s), "")
    if "program_id" in stats or "hlo_op" in stats:
        name = str(stats.get("hlo_op") or kernel)
        return table.xla(stats.get("program_id"), name, outer, device, scope.rstrip(":"), kind)
    name, _, op_type = scope.rpartition(":")
    if not name:
        name = op_type = kernel.removeprefix("void ").split("<")[0].split("(")[0] or kernel
    return table.tensorflow(name, kernel if kind == "copy" else op_type, outer, device, kind)


def _info(stats: dict[str, Any]) -> DeviceInfo:
    def number(key: str) -> float:
        value = stats.get(key)
        return value if isinstance(value, int | float) and 0 < value < 1e30 else 0

    info = DeviceInfo(str(stats.get("device_type_string") or stats.get("gpu_device_name") or ""))
    if number("peak_teraflops_per_second"):
        info.peak_flops = {"bfloat16": number("peak_teraflops_per_second") * 1e12}
        info.peak_bytes_per_second = number("peak_hbm_bw_gigabytes_per_second") * 1e9 or None
        return info
    info.peak_bytes_per_second = number("memory_bandwidth") or None
    capability = int(number("compute_cap_major")), int(number("compute_cap_minor"))
    cycles = number("clock_rate") * 1e3 * number("core_count")
    if cycles and capability in _NVIDIA_MACS and stats.get("device_vendor", "Nvidia") == "Nvidia":
        single, half = _NVIDIA_MACS[capability]
        info.peak_flops = {"float32": 2 * single * cycles, "float16": 2 * half * cycles}
    return info
