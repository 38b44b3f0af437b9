"""A small computation from upload to read-back, which needs no interpreter."""

import numpy as np

from tflite_gl.compiler.graph_io import GraphIO
from tflite_gl.compiler.scheduling import make_schedule
from tflite_gl.graph.algebra import matmul, reduce
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.plan import Plan
from tflite_gl.runtime.workspace import Workspace


def computes_rightly(engine: Engine) -> bool:
    """A float matmul, then an integer sum."""
    generator = np.random.default_rng(0)
    # Small whole numbers, so that every precision gives the exact answer.
    x, weights = (generator.integers(-4, 5, n).astype(FLOAT32) for n in ((600, 7), (7, 9)))
    io, answer = GraphIO(engine.target), np.zeros(9, INT32)
    product = matmul(io.upload(0, x.shape, FLOAT32), io.builder.constant(weights))
    io.download(1, reduce(product.astype(INT32), "add", [0]))
    schedule = make_schedule(*io.finish(), engine.target)

    engine.device.context.run(lambda: Plan(schedule, Workspace(engine))).run([x], [answer], {})
    return np.array_equal(answer, (x @ weights).sum(axis=0))
