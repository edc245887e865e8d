"""The profiler for Keras 3: time, FLOPs and memory by layer."""

import importlib
from typing import TYPE_CHECKING, Any

from kerasprof.errors import KerasProfError, KerasProfWarning
from kerasprof.version import VERSION

if TYPE_CHECKING:
    from kerasprof.advisor import register_rule as register_rule
    from kerasprof.analysis.flops import register_flops as register_flops
    from kerasprof.comparison import diff as diff
    from kerasprof.config.overrides import check_overrides as check_overrides
    from kerasprof.config.presets import register_presets as register_presets
    from kerasprof.hooks.analyze import analyze as analyze
    from kerasprof.hooks.applying import apply as apply
    from kerasprof.hooks.callback import KerasProfiler as KerasProfiler
    from kerasprof.hooks.loop import record as record
    from kerasprof.hooks.wrapper import wrap as wrap
    from kerasprof.loading import load as load
    from kerasprof.profile import Profile as Profile
    from kerasprof.trials.tune import tune as tune

__version__ = VERSION

# Imported on first use, so that `import kerasprof` is quick and loads no framework.
_HOMES = {
    "KerasProfiler": "kerasprof.hooks.callback",
    "Profile": "kerasprof.profile",
    "analyze": "kerasprof.hooks.analyze",
    "apply": "kerasprof.hooks.applying",
    "check_overrides": "kerasprof.config.overrides",
    "diff": "kerasprof.comparison",
    "load": "kerasprof.loading",
    "record": "kerasprof.hooks.loop",
    "register_flops": "kerasprof.analysis.flops",
    "register_rule": "kerasprof.advisor",
    "register_presets": "kerasprof.config.presets",
    "tune": "kerasprof.trials.tune",
    "wrap": "kerasprof.hooks.wrapper",
}

__all__ = ["KerasProfError", "KerasProfWarning", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kerasprof' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
