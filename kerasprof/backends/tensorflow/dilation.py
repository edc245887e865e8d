"""TensorFlow dilates some convolutions by space-to-batch, which pads the image to whole blocks."""

from kerasprof.traces.program import Node, Program

_RESHAPES = ("Squeeze", "ExpandDims", "Reshape", "Identity")


def note_unpadded_sizes(program: Program) -> None:
    """Tell each such convolution the size of its output without that padding."""
    if not any(node.type == "SpaceToBatchND" for node in program.nodes):
        return
    makers = {tensor.id: node for node in program.nodes for tensor in node.outputs}

    def maker(node: Node, position: int) -> Node | None:
        found = makers.get(node.inputs[position].id)
        while found is not None and found.type in _RESHAPES:
            found = makers.get(found.inputs[0].id)
        return found

    def is_convolution(node: Node) -> bool:
        return node.type.startswith(("Conv", "DepthwiseConv"))

    for node in program.nodes:
        if node.type == "BatchToSpaceND":
            source = maker(node, 0)
            if source and is_convolution(source) and "Backprop" not in source.type:
                _note(source, node.outputs[0].size)
        elif is_convolution(node) and "Backprop" in node.type:
            source = maker(node, 2)
            if source and source.type == "SpaceToBatchND":
                _note(node, source.inputs[0].size)


def _note(node: Node, size: int | None) -> None:
    if size is not None:
        node.attrs = {**node.attrs, "unpadded_size": size}
