"""Whose is an op of a TensorFlow graph, where its name misleads or says nothing?"""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from kerasprof.analysis.flops.registry import is_view
from kerasprof.traces.marks import Owner
from kerasprof.traces.program import Node, Program
from kerasprof.traces.records import TracedOp

# What a fused kernel can be built around, in the order to look for them in its type.
_CORES = ("DepthwiseConv2dNative", "Conv2D", "Conv3D", "BatchMatMul", "MatMul", "FusedBatchNorm")


def own_gradient_sums(program: Program) -> None:
    """The tape adds up a tensor's gradients under no layer: give each sum to the layer it feeds."""
    readers: dict[int, Owner] = {}
    for node in reversed(program.nodes):
        owner = node.owner
        if owner == Owner("backward", gradient=True) and node.prunable:
            reader = next((readers[t.id] for t in node.outputs if t.id in readers), None)
            if reader:
                owner = node.owner = Owner("backward", reader.layers, gradient=True)
                node.is_inferred = True
        if owner and owner.layers:
            readers.update((tensor.id, owner) for tensor in node.inputs if tensor.id)


def correct_owners(
    ops: Iterable[TracedOp], programs: Iterable[Program]
) -> dict[TracedOp, TracedOp]:
    """The corrected form of each op that needs one."""
    timed = {op.source: op for op in ops if op.name.endswith(op.source.rsplit("/", 1)[-1])}
    by_source: dict[str, TracedOp] = {}
    for program in programs:
        own_gradient_sums(program)
        makers = {tensor.id: node for node in program.nodes for tensor in node.outputs}
        kernels: dict[int, str] = {}
        fused: dict[str, dict[Owner, None]] = {}
        for node in reversed(program.nodes):
            op = timed.get(node.name)
            kernel = (
                op.source
                if op
                else next((kernels[t.id] for t in node.outputs if t.id in kernels), "")
            )
            if op and (core := _core(op, node, makers, timed)):
                by_source[op.source] = replace(op, owner=core.owner, source=core.name)
            elif op and node.is_inferred:
                by_source[op.source] = replace(op, owner=node.owner, inferred=True)
            if kernel and node.owner and node.owner.part == "forward":
                kernels.update((tensor.id, kernel) for tensor in node.inputs if tensor.id)
                if not is_view(node.type):
                    fused.setdefault(kernel, {})[node.owner] = None
        for kernel, owners in fused.items():
            op = by_source.get(kernel, timed[kernel])
            if any(owner != op.owner for owner in owners):
                by_source[kernel] = replace(op, fused=tuple(owners))
    return {
        op: replace(
            by_source[op.source],
            name=_name(op, by_source[op.source]),
            device=op.device,
            kind=op.kind,
        )
        for op in ops
        if op.source in by_source and op.type == timed[op.source].type
    }


def _name(op: TracedOp, corrected: TracedOp) -> str:
    return op.name if corrected.source == op.source else corrected.source


def _core(
    op: TracedOp, last: Node, makers: dict[int, Node], timed: dict[str, TracedOp]
) -> Node | None:
    """A fused kernel has the name of its last op. Find the op that does its main work."""
    kind = next((core for core in _CORES if core in op.type), None)
    if kind is None or last.type.startswith(kind) or last.type == op.type:
        return None
    queue, seen = deque([last]), {last}
    while queue:
        for tensor in queue.popleft().inputs:
            maker = makers.get(tensor.id)
            if maker is None or maker in seen or maker.name in timed:
                continue
            if maker.type.startswith(kind):
                return maker
            seen.add(maker)
            queue.append(maker)
    return None
