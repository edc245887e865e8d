"""The script's call, in a form that a trial can run again and again."""

import copy
import inspect
import itertools
from collections.abc import Sequence
from typing import Any

import keras

from kerasprof.hooks.overriding import METHODS, fixed_steps, is_arrays
from kerasprof.live_model.callbacks import (
    acting_on_batches,
    attributes_set_by,
    members_of,
    name_of,
    writes_nothing,
)
from kerasprof.live_model.loaders import describe_loader, queue_batches
from kerasprof.settings.situation import ScriptFacts, Situation

_KEPT_BATCHES = 3
_DEFAULT_BATCH_SIZE = 32


class TrialCall:
    """One `fit`, `evaluate` or `predict`, without the callbacks that might write."""

    def __init__(self, method: str, function: Any, model: Any, arguments: dict[str, Any]) -> None:
        self.method, self.kind, self.model = method, METHODS[method], model
        self._function = function
        self._own_callbacks = members_of(arguments.get("callbacks"))
        kept = [callback for callback in self._own_callbacks if writes_nothing(callback)]
        self.arguments = {**arguments, "callbacks": kept}
        self.is_generator = inspect.isgenerator(arguments.get("x"))
        self.kept_batches: list[Any] = []
        """A generator's first batches, which it can't give again."""

    @property
    def dropped_callbacks(self) -> list[str]:
        return [name_of(each) for each in self._own_callbacks if not writes_nothing(each)]

    def add_to(self, script: ScriptFacts) -> None:
        """Note this call as an earlier one."""
        for name, steps in fixed_steps(self.arguments).items():
            script.earlier_steps[f"{name}={steps} of an earlier {self.method}"] = steps
        script.earlier_batch_callbacks += acting_on_batches(self._own_callbacks, self.kind)

    @property
    def waits_for_each_step(self) -> bool:
        """Whether the script's callbacks, the dropped ones too, keep Keras from running ahead."""
        listed = keras.callbacks.CallbackList(self._own_callbacks)
        return not getattr(listed, f"_async_{self.kind}", False)

    def keep_first_batches(self) -> None:
        if self.is_generator:
            rest = self.arguments["x"]
            first = itertools.islice(rest, _KEPT_BATCHES)
            self.kept_batches = [copy.deepcopy(batch) for batch in first]
            self.arguments["x"] = (batch for batch in itertools.chain(self.kept_batches, rest))

    def run(self, callbacks: Sequence[Any]) -> None:
        """Validation is no part of a step, so it is left out."""
        arguments = {**self.arguments, "callbacks": [*self.arguments["callbacks"], *callbacks]}
        if self.method == "fit":
            arguments["validation_freq"] = []
        self._function(self.model, **arguments)

    def fit_one_batch(self, batch: Any) -> dict[str, list[float]]:
        """The step gets the batch in its own structure, which `train_on_batch` would change."""
        if isinstance(batch, tuple | list) and len(batch) == 1:
            data = {"x": (tuple(each) for each in [batch] * 2), "steps_per_epoch": 1}
        else:
            x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
            data = {"x": x, "y": y, "sample_weight": weights, "batch_size": samples_in(batch)}
        return self._function(self.model, **data, shuffle=False, verbose=0).history

    def stop(self) -> None:
        flag = {"fit": "training", "evaluate": "evaluating", "predict": "predicting"}[self.method]
        setattr(self.model, f"stop_{flag}", True)

    def situation(self, epoch_batches: int | None, script: ScriptFacts) -> Situation:
        model, arguments, x = self.model, self.arguments, self.arguments.get("x")
        blockers = (
            type(each).__name__ for each in model._flatten_layers() if not each.supports_jit
        )
        fixed, acting = fixed_steps(arguments), acting_on_batches(self._own_callbacks, self.kind)
        loader, size, mean_size = describe_loader(x), None, None
        if is_arrays(x):
            loader, size = {"source": "arrays"}, arguments.get("batch_size") or _DEFAULT_BATCH_SIZE
            if epoch_batches and not fixed.keys() - {"validation_steps"}:
                mean_size = self._array_samples() / epoch_batches
        return Situation(
            backend=keras.backend.backend(),
            keras_version=keras.__version__,
            jit_compile=bool(model.jit_compile),
            run_eagerly=bool(model.run_eagerly),
            steps_per_execution=int(model.steps_per_execution),
            jit_blockers=tuple(dict.fromkeys(blockers)),
            dtype_policy=keras.config.dtype_policy().name,
            loader=loader or {"source": type(x).__name__},
            queue_batches=0 if is_arrays(x) else queue_batches(x),
            batch_size=mean_size,
            array_batch_size=size and int(size),
            epoch_batches=epoch_batches and int(epoch_batches),
            epochs=int(arguments.get("epochs", 1) - arguments.get("initial_epoch", 0)),
            fixed_steps=fixed,
            batch_callbacks=(*dict.fromkeys([*acting, *script.earlier_batch_callbacks]),),
            dropped_callbacks=tuple(dict.fromkeys(self.dropped_callbacks)),
            steered_attributes=attributes_set_by(self._own_callbacks, model),
            may_stop_early=any(
                isinstance(c, keras.callbacks.EarlyStopping) for c in self._own_callbacks
            ),
            earlier_steps=script.earlier_steps,
            lines=script.lines,
        )

    def _array_samples(self) -> int:
        is_split = self.arguments.get("validation_data") is None
        held_out = (self.arguments.get("validation_split") or 0) * is_split
        return int(samples_in(self.arguments["x"]) * (1 - held_out))


def samples_in(batch: Any) -> int:
    return int(next(leaf for leaf in keras.tree.flatten(batch) if leaf is not None).shape[0])
