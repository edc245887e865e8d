"""How TensorFlow's runtime renames the ops of a graph."""

import re

_BRANCH = re.compile(r"/(body|cond|then|else)/_\d+/")
_INLINED = re.compile(r"^(?:(?:Stateful)?PartitionedCall(?:_\d+)?/)+")
_REWRITTEN = re.compile(
    r"(?:ArithmeticOptimizer|ConstantFolding)/(?:[A-Z][A-Za-z]+(?:_Leaf_\d+|_Internal_\d+)?_)?"
)
_MKL = re.compile(r"^_+(?:Mkl(?:Native)?|OneDnn)?")

CONTROL_FLOW = frozenset({"Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond"})
PLUMBING = CONTROL_FLOW | {"Const", "Identity"}


def source_name(name: str) -> str:
    """The op's name in the graph that Python built: no loop prefix, no rewrite's prefix."""
    return _REWRITTEN.sub("", _INLINED.sub("", _BRANCH.split(name)[-1]))


def branch_of(name: str) -> tuple[str, int] | None:
    """The loop or conditional right around an op, and which of its branches the op is in."""
    parts = _BRANCH.split(name)
    if len(parts) < 3 or parts[-2] == "cond" or name.startswith("Func/"):
        return None
    return source_name(parts[-3]), int(parts[-2] == "else")


def plain_type(kernel: str) -> str:
    """`_MklNativeFusedConv2D` is a `FusedConv2D`, whichever library ran it."""
    return _MKL.sub("", kernel)
