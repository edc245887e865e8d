"""A model's layers as plain records."""

from dataclasses import dataclass, field

from kerasprof.records.profile import Weight


@dataclass
class LayerInfo:
    """What is known of one layer without running it."""

    number: int
    """What its marks carry."""
    path: str
    name: str
    type: str
    parent: int | None
    """The number of the layer above it at its first path."""
    weights: tuple[Weight, ...] | None = ()
    """Those that it is the first to hold. `None` where only a trace tells of the layer."""
    params: int | None = None
    """With those of the layers inside it, as for the sizes below."""
    trainable_params: int | None = None
    weight_bytes: int | None = None
    gradient_bytes: int | None = None
    optimizer_bytes: int | None = None
    source: str | None = None


@dataclass
class ModelTree:
    """All layers, parents first. `root` stands for the model, or for all the models of a loop."""

    root: LayerInfo
    layers: list[LayerInfo] = field(default_factory=list)
    knows_optimizer: bool = False
    """Whether an optimizer of the framework's own was seen, which may have no state."""
    optimizers: int = 0
    """How many Keras optimizers update its weights."""
    optimizer_names: tuple[str, ...] = ()
