"""PyTorch, eager and compiled, through `torch.profiler`."""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import torch
from keras.src.optimizers.base_optimizer import BaseOptimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from kerasprof.backends.patches import Patches
from kerasprof.backends.protocol import Backend, Observer, Scope, StaticRun, Tracer
from kerasprof.backends.torch import scopes
from kerasprof.backends.torch.static import static_program
from kerasprof.backends.torch.tracer import TorchTracer
from kerasprof.clocks.run_clock import Compilation
from kerasprof.traces.kineto import UPDATES
from kerasprof.traces.program import Program


class TorchBackend(Backend):
    name = "torch"

    def __init__(self) -> None:
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()

    @property
    def asynchronous(self) -> bool:
        return torch.cuda.is_initialized()

    def versions(self) -> dict[str, str]:
        return {"torch": str(torch.__version__)}

    def accelerators(self) -> dict[str, str]:
        if not torch.cuda.is_initialized():
            return {}
        index = torch.cuda.current_device()
        return {f"GPU:{index}": torch.cuda.get_device_name(index)}

    def runs_on_accelerator(self, models: Sequence[Any]) -> bool:
        return any(weight.value.is_cuda for model in models for weight in model.weights[:1])

    def worker(self, models: Sequence[Any]) -> tuple[int, int]:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return 0, 1

    def replicas(self, models: Sequence[Any]) -> int:
        return self.worker(models)[1]

    def optimizer_state(self, models: Sequence[Any]) -> dict[int, int]:
        by_tensor = {
            id(tensor): sum(
                v.nbytes
                for v in optimizer.state.get(tensor, {}).values()
                if torch.is_tensor(v) and v.ndim
            )
            for optimizer in self._optimizers
            for group in optimizer.param_groups
            for tensor in group["params"]
        }
        weights = (weight for model in models for weight in model.weights)
        return {id(w): by_tensor[id(w.value)] for w in weights if id(w.value) in by_tensor}

    def can_mark(self, models: Sequence[Any]) -> bool:
        """Dynamo would compile our patches along with the model, and split it differently."""
        return not any(getattr(m, "jit_compile", False) and not m.run_eagerly for m in models)

    def watch_unmarked(self, patches: Patches, compiled: Callable[[Compilation], None]) -> None:
        handler = torch._dynamo.callback_handler
        started = [0.0]

        def on_start(*_: Any) -> None:
            started[0] = perf_counter()

        def on_end(*details: Any) -> None:
            # Dynamo compiles a step in pieces. A piece is named `frame/attempt`.
            frame = str(getattr(details[0], "compile_id", "")).split("/")[0] if details else ""
            compiled(Compilation(f"torch.compile frame {frame}", perf_counter() - started[0], ()))

        handler.register_start_callback(on_start)
        handler.register_end_callback(on_end)

        def remove() -> None:
            with contextlib.suppress(ValueError):
                handler.remove_start_callback(on_start)
                handler.remove_end_callback(on_end)

        patches.on_undo(remove)

    def watch(self, patches: Patches, observer: Observer) -> None:
        hook = register_optimizer_step_post_hook(
            lambda optimizer, *_: self._optimizers.add(optimizer)
        )
        patches.on_undo(hook.remove)

    def install(self, patches: Patches, observer: Observer) -> None:
        def update_all(
            original: Callable[..., Any], optimizer: Any, grads: Any, variables: Any, *rest: Any
        ) -> Any:
            if not self.wants_marks():
                return original(optimizer, grads, variables, *rest)
            marks = (f".kp{observer.owner_number(variable)}" for variable in variables)
            with scopes.Annotation(UPDATES + " ".join(marks)):
                return original(optimizer, grads, variables, *rest)

        patches.around_all(BaseOptimizer, "_parallel_update_step", update_all)

    def needs_marks(self, models: Sequence[Any], first_call: bool) -> bool:
        return False

    def bypasses_hooks(self) -> bool:
        return torch.compiler.is_dynamo_compiling()

    def wants_marks(self) -> bool:
        return scopes.state.calls is not None

    def scope(self, name: str, tag: int | str) -> Scope:
        return scopes.MarkScope(name, tag)

    def layer_called(self, inputs: list[Any], outputs: list[Any], source: str | None) -> None:
        scopes.note_layer_call(inputs, outputs, source)

    def start_tracer(self) -> Tracer:
        return TorchTracer()

    def tracer_entry_points(self) -> list[tuple[Any, str]]:
        return [(torch.autograd.profiler.profile, "_prepare_trace")]

    def wait(self, result: Any = None) -> None:
        if not torch.cuda.is_initialized():
            return
        current = torch.cuda.current_device()
        for index in range(torch.cuda.device_count()):
            # Waiting for a GPU that isn't in use would take memory on it.
            if index == current or _holds_memory(index):
                torch.cuda.synchronize(index)

    def static_program(self, run: StaticRun, inputs: Any, model: Any, training: bool) -> Program:
        return static_program(run, inputs, model, training)


def _holds_memory(gpu: int) -> bool:
    try:
        return torch.cuda.memory_reserved(gpu) > 0
    except RuntimeError:  # An allocator of the user's own keeps no statistics.
        return False


def backend() -> Backend:
    return TorchBackend()
