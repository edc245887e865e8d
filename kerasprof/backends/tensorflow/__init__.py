"""TensorFlow, in graph, XLA and eager mode."""

import tensorflow

from kerasprof.backends.glibc_heap import glibc_heap
from kerasprof.backends.protocol import Backend
from kerasprof.backends.tensorflow.devices import TensorFlowDevices
from kerasprof.backends.tensorflow.marks import TensorFlowMarks
from kerasprof.backends.tensorflow.op_threads import on_op_threads
from kerasprof.backends.tensorflow.static import static_program
from kerasprof.backends.tensorflow.tracer import TensorFlowTracer


def backend() -> Backend:
    return Backend(
        name="tensorflow",
        versions={"tensorflow": str(tensorflow.__version__)},
        marks=TensorFlowMarks(),
        devices=TensorFlowDevices(),
        new_tracer=TensorFlowTracer,
        static_program=static_program,
        counts_apart={
            "RandomGaussianBlur": "makes its kernel with a small matrix product",
            **dict.fromkeys(("RandomHue", "RandomSaturation"), "passes no gradient to its input"),
        },
        heap=glibc_heap(on_op_threads),
    )
