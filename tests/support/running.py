"""Runs models on the delegate and on the reference kernels, and compares the two."""

import importlib
import importlib.util
import os
from unittest import mock

import numpy as np
from ai_edge_litert import interpreter as litert

from tflite_gl import GLDelegate
from tflite_gl.internal import subgraphs_of

# The oracle always comes from ai-edge-litert. The delegate runs in tflite-runtime if that is
# installed.
_DEFAULT = "tflite_runtime" if importlib.util.find_spec("tflite_runtime") else "ai_edge_litert"
RUNTIME = os.environ.get("TEST_RUNTIME", _DEFAULT)
runtime = importlib.import_module(f"{RUNTIME}.interpreter")
Interpreter = runtime.Interpreter


def content_of(model):
    return model if isinstance(model, bytes) else model.build()


def reference(model, resolver="BUILTIN_REF"):
    kind = getattr(litert.OpResolverType, resolver)
    return litert.Interpreter(model_content=content_of(model), experimental_op_resolver_type=kind)


def delegated(model, delegate=None, **options):
    delegate = delegate or GLDelegate(**{"strict": True, **options})
    delegates = [delegate] if isinstance(delegate, GLDelegate) else []
    return Interpreter(model_content=content_of(model), experimental_delegates=delegates)


def delegated_in_litert(model, delegate):
    """Uses ai-edge-litert, since tflite-runtime cannot load weights with scales in blocks."""
    return litert.Interpreter(model_content=content_of(model), experimental_delegates=[delegate])


def invoke(interpreter, feeds):
    for detail, data in zip(interpreter.get_input_details(), feeds, strict=True):
        if data.size:
            interpreter.set_tensor(detail["index"], data)
    interpreter.invoke()
    return [_output(interpreter, detail) for detail in interpreter.get_output_details()]


def _output(interpreter, detail):
    if 0 in detail["shape"]:
        return np.zeros(detail["shape"], detail["dtype"])
    return interpreter.get_tensor(detail["index"])


def run(interpreter, feeds):
    """Resizes the inputs to fit the feeds, allocates, invokes, and returns the outputs."""
    for detail, data in zip(interpreter.get_input_details(), feeds, strict=True):
        if tuple(detail["shape"]) != data.shape:
            interpreter.resize_tensor_input(detail["index"], data.shape)
    interpreter.allocate_tensors()
    return invoke(interpreter, feeds)


def assert_close(actual, expected, steps=0, tolerance=2e-5):
    """Asserts that floats agree to a share of the largest finite value, and integers to `steps`."""
    assert len(actual) == len(expected)
    for got, want in zip(actual, map(np.asarray, expected), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind in "fc":
            ordinary = np.abs(want[np.abs(want) < np.finfo(want.dtype).max]).astype(float)
            share = max(tolerance, float(np.finfo(want.dtype).eps))
            np.testing.assert_allclose(got, want, rtol=0, atol=share * ordinary.max(initial=1e-3))
        elif steps:
            np.testing.assert_allclose(
                got.astype(np.int64), want.astype(np.int64), rtol=0, atol=steps
            )
        else:
            np.testing.assert_array_equal(got, want)


def assert_each_close(actual, expected, steps=0, tolerance=1e-5):
    """Asserts that each float has a small relative error.

    Sums that cancel are allowed an absolute error too: a tenth of the median value's.
    """
    assert_close(actual, expected, steps, 2 * tolerance)
    for got, want in zip(actual, map(np.asarray, expected), strict=True):
        if want.dtype.kind in "fc":
            sizes = np.abs(want[np.isfinite(want) & (want != 0)])
            share = max(tolerance, float(np.finfo(want.dtype).eps))
            usual = float(np.median(sizes.astype(float))) if sizes.size else 0
            np.testing.assert_allclose(got, want, rtol=share, atol=share * usual / 10)


def check(graph, steps=0, tolerance=2e-5, expected=None, runs=1, **options):
    """Runs a graph with strict=True, and compares it with the reference kernels or `expected`."""
    content = graph.build()
    ours = delegated(content, **options)
    ours.allocate_tensors()
    if expected is not None:
        assert_close(invoke(ours, graph.feeds), expected, steps, tolerance)
        return
    theirs = reference(content)
    theirs.allocate_tensors()
    for _ in range(runs):
        assert_close(invoke(ours, graph.feeds), invoke(theirs, graph.feeds), steps, tolerance)


def plans(delegate):
    """Returns the record of each partition's current plan."""
    return [
        partition.plan for subgraph in subgraphs_of(delegate) for partition in subgraph.partitions
    ]


def dispatches(graph, **options):
    """Checks a graph against the reference kernels, and returns the dispatches that compute it."""
    actual = run(delegated(graph, **options), graph.feeds)
    assert_close(actual, run(reference(graph), graph.feeds))
    delegate = GLDelegate(strict=True, **options)
    with transfers_by_texture():
        interpreter = delegated(graph, delegate)
        assert_close(run(interpreter, graph.feeds), actual)
    return [dispatch for plan in plans(delegate) for dispatch in plan.dispatches]


def transfers_by_texture():
    """Returns a patch that turns off transfer buffers, so that no dispatch only copies data."""
    return mock.patch("tflite_gl.compiler.memory.placement.route_through_buffers", return_value={})


def kernels(graph, **options):
    return [dispatch.shader.kernel for dispatch in dispatches(graph, **options)]


def plan_of(graph, **options):
    delegate = GLDelegate(strict=True, **options)
    with transfers_by_texture():
        interpreter = delegated(graph, delegate)
        interpreter.allocate_tensors()
    return plans(delegate)[0]


def refusal(graph, **options):
    """Checks a graph that must leave a node on the CPU, and returns the delegate's report."""
    delegate = GLDelegate(**options)
    actual = run(delegated(graph, delegate), graph.feeds)
    assert_close(actual, run(reference(graph), graph.feeds))
    assert "On the CPU" in delegate.report()
    return delegate.report()
