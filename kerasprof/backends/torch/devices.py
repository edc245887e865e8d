"""PyTorch's devices, workers and optimizers."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from kerasprof.backends.protocol import Devices, whose_batch
from kerasprof.capture.capture import Layout

seen_optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
"""Those of `torch.optim` that have made a step while a profiler was watching."""


class TorchDevices(Devices):
    """A step returns before its work is done only on a GPU."""

    @property
    def asynchronous(self) -> bool:
        return torch.cuda.is_initialized()

    def wait(self, result: Any = None) -> None:
        if not torch.cuda.is_initialized():
            return
        current = torch.cuda.current_device()
        for index in range(torch.cuda.device_count()):
            # Waiting for a GPU that isn't in use would take memory on it.
            if index == current or _holds_memory(index):
                torch.cuda.synchronize(index)

    def accelerators(self) -> dict[str, str]:
        if not torch.cuda.is_initialized():
            return {}
        index = torch.cuda.current_device()
        return {f"GPU:{index}": torch.cuda.get_device_name(index)}

    def layout(self, models: Sequence[Any]) -> Layout:
        worker, workers = 0, 1
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            worker, workers = torch.distributed.get_rank(), torch.distributed.get_world_size()
        weights = [weight.value for model in models for weight in model.weights[:1]]
        return Layout(
            worker=worker,
            workers=workers,
            replicas=workers,
            figures_for=whose_batch(workers, workers),
            is_on_accelerator=any(weight.is_cuda for weight in weights),
        )

    def optimizer_state(self, models: Sequence[Any]) -> dict[int, int]:
        by_tensor = {
            id(tensor): sum(
                v.nbytes
                for v in optimizer.state.get(tensor, {}).values()
                if torch.is_tensor(v) and v.ndim
            )
            for optimizer in seen_optimizers
            for group in optimizer.param_groups
            for tensor in group["params"]
        }
        weights = (weight for model in models for weight in model.weights)
        return {id(w): by_tensor[id(w.value)] for w in weights if id(w.value) in by_tensor}


def _holds_memory(gpu: int) -> bool:
    try:
        return torch.cuda.memory_reserved(gpu) > 0
    except RuntimeError:  # An allocator of the user's own keeps no statistics.
        return False
