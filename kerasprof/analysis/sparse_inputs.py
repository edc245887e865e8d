"""A model is listed on dense tensors. What it would do with sparse ones depends on their values."""

from collections.abc import Sequence

from kerasprof.analysis.flops.elementwise import SHAPE_READERS
from kerasprof.analysis.flops.registry import is_product
from kerasprof.analysis.memory_estimate import model_inputs
from kerasprof.traces.program import Program

REASON = "an input is sparse, and only a run can tell how many values it stores"


def leave_uncounted(program: Program, is_sparse: Sequence[bool]) -> None:
    """`is_sparse` is for each of the model's inputs. A product's result is taken to be dense."""
    inputs = zip(model_inputs(program), is_sparse, strict=False)
    sparse = {tensor.id for tensor, is_so in inputs if is_so}
    sources = {target: source for source, target in program.links}
    for node in program.nodes:
        sparse.update(t.id for t in node.inputs if sources.get(t.id) in sparse)
        if node.type in SHAPE_READERS or not any(t.id and t.id in sparse for t in node.inputs):
            continue
        if is_product(node.type):
            node.why_uncounted = REASON
        else:
            sparse.update(tensor.id for tensor in node.outputs)
