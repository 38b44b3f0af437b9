"""Tests seeded random shapes, options, quantizations and graphs."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from kit.data import tensor, weights_for, wider
from kit.models import Graph, result, single
from support.running import check

SHAPES = arrays.array_shapes(min_dims=1, max_dims=5, max_side=6)
ACTIVATIONS = st.integers(0, 3)


@st.composite
def quantizations(draw, dtype):
    if dtype == "float32":
        return {}
    limits = np.iinfo(dtype)
    zero = 0 if dtype == "int16" else draw(st.integers(limits.min, limits.max))
    return {"scale": draw(st.floats(2, 60)) / 2**limits.bits, "zero": zero}


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
@given(data=st.data())
def test_broadcasting_arithmetic(dtype, data):
    shapes = data.draw(
        arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=6, max_side=5)
    ).input_shapes
    a, b = (
        tensor(s, dtype, seed=i, **data.draw(quantizations(dtype))) for i, s in enumerate(shapes)
    )
    out = result(dtype, **data.draw(quantizations(dtype)))
    op, activation = data.draw(st.sampled_from(["ADD", "SUB", "MUL"])), data.draw(ACTIVATIONS)
    check(single(op, a, b, out=out, fusedActivationFunction=activation))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@given(data=st.data())
def test_windows(dtype, data):
    def draw(low, high):
        return data.draw(st.integers(low, high))

    x = tensor(
        (draw(1, 2), draw(7, 12), draw(7, 12), draw(1, 9)), dtype, **data.draw(quantizations(dtype))
    )
    size, depth = (draw(1, 4), draw(1, 4)), x.shape[3]
    options = {"padding": draw(0, 1), "strideH": draw(1, 3), "strideW": draw(1, 3)}
    options["fusedActivationFunction"] = data.draw(ACTIVATIONS)
    op = data.draw(
        st.sampled_from(["CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D"])
    )
    if "POOL" in op:
        check(single(op, x, filterHeight=size[0], filterWidth=size[1], **options))
        return
    options |= {"dilationHFactor": draw(1, 2), "dilationWFactor": draw(1, 2), "out": wider(x)}
    if op == "CONV_2D":
        check(single(op, x, *weights_for(x, (draw(1, 19), *size, depth)), **options))
    else:
        multiplier = draw(1, 3)
        filters = weights_for(x, (1, *size, depth * multiplier), 3)
        check(single(op, x, *filters, depthMultiplier=multiplier, **options))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@given(data=st.data())
def test_reductions(dtype, data):
    x = tensor(data.draw(SHAPES), dtype, **data.draw(quantizations(dtype)))
    rank = len(x.shape)
    axes = data.draw(st.lists(st.integers(-rank, rank - 1), min_size=1, max_size=4))
    op = data.draw(st.sampled_from(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"]))
    out = result(dtype, **data.draw(quantizations(dtype))) if op in ("MEAN", "SUM") else None
    check(single(op, x, axes, out=out, keepDims=data.draw(st.booleans())), tolerance=1e-4)


@given(data=st.data())
def test_strided_slices(data):
    x = tensor(data.draw(SHAPES))
    slices = [data.draw(st.slices(size)) for size in x.shape]
    expected = x.data[tuple(slices)]
    assume(expected.size)
    bounds = [
        [getattr(s, name) or int(name == "step") for s in slices]
        for name in ("start", "stop", "step")
    ]
    masks = [
        sum((getattr(s, name) is None) << i for i, s in enumerate(slices))
        for name in ("start", "stop")
    ]
    check(
        single("STRIDED_SLICE", x, *bounds, beginMask=masks[0], endMask=masks[1]),
        expected=[expected],
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@given(data=st.data())
def test_activations_are_exact(dtype, data):
    x = tensor((40, 13), dtype, **data.draw(quantizations(dtype)))
    graph, low = Graph(), np.iinfo(dtype).min
    out = result(dtype, **data.draw(quantizations(dtype)))
    graph.outputs = [
        graph.op("HARD_SWISH", x, out=out.like()),
        graph.op("RELU6", x, out=out.like()),
        graph.op("LEAKY_RELU", x, out=out.like(), alpha=data.draw(st.floats(0.01, 2))),
        graph.op("QUANTIZE", x, out=out.like()),
        graph.op("LOGISTIC", x, out=result(dtype, 1 / 256, low)),
        graph.op("SOFTMAX", x, out=result(dtype, 1 / 256, low), beta=data.draw(st.floats(0.1, 4))),
    ]
    check(graph)
