"""The views by name."""

from kerasprof.views import (
    advice,
    code,
    cost,
    devices,
    graph,
    input_stages,
    layer_types,
    layers,
    memory,
    model,
    ops,
    params,
    run,
    scope,
    steps,
    workers,
)
from kerasprof.views.view import View

VIEWS: dict[str, View] = {
    "layers": layers.VIEW,
    "types": layer_types.VIEW,
    "ops": ops.VIEW,
    "scope": scope.VIEW,
    "graph": graph.VIEW,
    "code": code.VIEW,
    "params": params.VIEW,
    "model": model.VIEW,
    "memory": memory.VIEW,
    "cost": cost.VIEW,
    "devices": devices.VIEW,
    "workers": workers.VIEW,
    "run": run.VIEW,
    "steps": steps.VIEW,
    "input": input_stages.VIEW,
    "advice": advice.VIEW,
}
