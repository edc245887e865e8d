import math

import pytest

from kerasprof.trials import timing


@pytest.fixture
def on_jax(monkeypatch):
    """JAX starts soonest. Beside other tests the machine won't turn quiet, so no run waits for that."""
    monkeypatch.setattr(timing, "_BUSY_SHARE", math.inf)
    monkeypatch.setenv("KERAS_BACKEND", "jax")
