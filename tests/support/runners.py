"""Builds small models for the runner's tests."""

import numpy as np

from kit.models import Graph, T, result
from support.running import delegated
from tflite_gl import GLDelegate
from tflite_gl.injection.policy import StandIn


def passing(shape, dtype="float32", scale=None, zero=0, signature=None):
    """Builds a model that returns its input `x` as its output `y`."""
    x = T(np.zeros(shape, dtype), scale, zero, name="x", signature=signature)
    graph = Graph(given_inputs=[x])
    y = T(None, scale, zero, dtype=dtype, shape=shape, name="y")
    graph.op("MAXIMUM", x, x, out=y)
    return graph


def chain(shape, *ops):
    """Builds a model that passes its input `x` through unary ops to its output `y`."""
    x = T(np.zeros(shape, np.float32), name="x")
    graph = Graph(given_inputs=[x])
    for op in ops:
        x = graph.op(op, x, out=result(shape=shape))
    x.name = "y"
    return graph


def without_a_gpu(**options):
    """Returns what `enable(fallback=True)` does if there is no driver, and patches no runtime."""
    return StandIn(options, lambda: None)


def runner_of(graph, delegate=None, **keywords):
    delegate = delegate or GLDelegate(strict=True)
    return delegate.runner(delegated(graph, delegate), **keywords)
