"""What is known of a script's call, which decides the settings that make sense for it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Situation:
    """One `fit`, `evaluate` or `predict` as a trial found it, with the trial's settings applied."""

    backend: str = "tensorflow"
    keras_version: str = ""
    jit_compile: bool = False
    run_eagerly: bool = False
    steps_per_execution: int = 1
    jit_blockers: tuple[str, ...] = ()
    """The classes of the layers that declare `supports_jit = False`."""
    dtype_policy: str = "float32"
    loader: dict[str, str] = field(default_factory=dict)
    """As `live_model.loaders.describe_loader` gives it. Its `source` is `arrays` for arrays."""
    queue_batches: int = 0
    """How many batches the loader may have ready before they are asked for."""
    batch_size: float | None = None
    """The mean number of samples in a batch, where that is known without reading one."""
    array_batch_size: int | None = None
    """The call's `batch_size`, if Keras cuts the batches from arrays."""
    epoch_batches: int | None = None
    epochs: int = 1
    fixed_steps: dict[str, int] = field(default_factory=dict)
    """Those of `steps_per_epoch`, `validation_steps` and `steps` that the script gave."""
    earlier_steps: dict[str, int] = field(default_factory=dict)
    """The same numbers in the script's earlier calls, each by its description."""
    may_stop_early: bool = False
    steered_attributes: tuple[str, ...] = ()
    """The plain numbers of the model that a callback changes."""
    batch_callbacks: tuple[str, ...] = ()
    """The script's callbacks that act on every batch."""
    dropped_callbacks: tuple[str, ...] = ()
    lines: dict[str, str] = field(default_factory=dict)
    """Where the script calls `compile` and where it makes the `call`, each as `file:line`."""

    # The rest is filled in outside the trial.

    step_ms: float = 0.0
    cores: int = 1
    has_gpu: bool = False

    @property
    def source(self) -> str:
        return self.loader.get("source", "")

    @property
    def stages(self) -> list[str]:
        """The stages of a `tf.data` pipeline, from its end."""
        return self.loader.get("pipeline", "").split(",")

    @property
    def reads_python_once(self) -> bool:
        """Whether a step keeps the Python values that it was compiled with."""
        is_traced = self.backend == "tensorflow" or (self.backend == "jax" and self.jit_compile)
        return is_traced and not self.run_eagerly


@dataclass
class ScriptFacts:
    """What a script has done around the timed call. A setting reaches its earlier calls too."""

    lines: dict[str, str] = field(default_factory=dict)
    earlier_steps: dict[str, int] = field(default_factory=dict)
    earlier_batch_callbacks: list[str] = field(default_factory=list)
