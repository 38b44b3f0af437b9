"""Builds small models for the runner's tests."""

import numpy as np

from kit.models import Graph, T, result
from support.running import delegated
from tflite_gl import GLDelegate
from tflite_gl.injection.policy import StandIn
from tflite_gl.internal import store_of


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


def shaders_for_frames():
    """Returns variants of the frames' kernel, which no model uses."""
    delegate = GLDelegate(strict=True)
    frame = delegate.frame(np.zeros((6, 4), np.uint8), "nv12")
    for shape in ((3, 2, 2), (2, 2, 1)):
        kept = runner_of(passing(shape), delegate, keep="y").run(x=frame.to_tensor((2, 2)))["y"]
    delegate.frame(kept, "gray").read("rgba")
    plans = store_of(delegate)._plans.values()
    return {dispatch.shader for plan in plans for dispatch in plan.record.dispatches}
