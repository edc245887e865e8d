"""JAX, through its own tracer and the compiled programs that the trace carries."""

import jax

from kerasprof.backends.jax.devices import JaxDevices
from kerasprof.backends.jax.marks import JaxMarks
from kerasprof.backends.jax.static import static_program
from kerasprof.backends.jax.tracer import JaxTracer
from kerasprof.backends.protocol import Backend


def backend() -> Backend:
    return Backend(
        name="jax",
        versions={"jax": str(jax.__version__)},
        marks=JaxMarks(),
        devices=JaxDevices(),
        new_tracer=JaxTracer,
        static_program=static_program,
        differentiates_assignments=True,
        counts_apart={
            "SpectralNormalization": "takes the gradient through its estimate of the norm",
            "Resizing": "interpolates with matrix products",
            "MelSpectrogram": "makes its filters with a small convolution",
        },
    )
