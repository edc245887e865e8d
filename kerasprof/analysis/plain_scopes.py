"""Whose is an op that has only Keras's own scopes and no marks?

That is the case in a graph that had to be left as it was traced, and in other people's traces.
"""

import re
from collections import defaultdict

from kerasprof.capture.model_tree import ModelTree
from kerasprof.traces.marks import Owner, Resolver, is_gradient, owner_of, scope_names


def model_resolver(tree: ModelTree) -> Resolver:
    """Marks where there are any. Else names that lead from the model down to one layer."""
    below: dict[int | None, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for layer in tree.layers:
        below[layer.parent][layer.name].append(layer.number)

    def resolve(scope: str) -> Owner | None:
        if ".kp" in scope:
            return owner_of(scope)
        gradient = is_gradient(scope)
        chain: list[int] = []
        in_model = False
        for name in scope_names(scope):
            # A second call of a scope gets a number after its name.
            names = name, re.sub(r"_\d+$", "", name)
            children = below[chain[-1] if chain else None]
            if found := next((children[n] for n in names if n in children), None):
                if len(found) > 1:
                    return None
                chain += found
            elif tree.root.name in names:
                in_model = True
            elif not chain and not in_model and "compile_loss" in names:
                return Owner("loss", gradient=gradient)
            elif not chain and not in_model and any(n in tree.optimizer_names for n in names):
                return Owner("optimizer")
        if not chain and not in_model:
            return None
        return Owner("backward" if gradient else "forward", tuple(chain), gradient=gradient)

    return resolve
