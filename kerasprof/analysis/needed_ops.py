"""Which of a program's ops the step's results depend on."""

from collections import defaultdict

from kerasprof.analysis.flops.elementwise import SHAPE_READERS
from kerasprof.traces.program import Node, Program


def needed_nodes(program: Program) -> set[Node]:
    """The rest is work that a compiler prunes and that eager mode throws away."""
    if not program.has_dataflow:
        return set(program.nodes)
    makers = {tensor.id: node for node in program.nodes for tensor in node.outputs}
    sources = defaultdict(list)
    for source, target in program.links:
        sources[target].append(source)
    needed: set[Node] = set()
    pending = list(program.results)

    def need(node: Node) -> None:
        needed.add(node)
        if node.type not in SHAPE_READERS:
            pending.extend(tensor.id for tensor in node.inputs)

    for node in program.nodes:
        if node.effect:
            need(node)
    seen = {0}
    while pending:
        tensor = pending.pop()
        if tensor not in seen:
            seen.add(tensor)
            pending += sources.get(tensor, ())
            if tensor in makers and makers[tensor] not in needed:
                need(makers[tensor])
    return needed
