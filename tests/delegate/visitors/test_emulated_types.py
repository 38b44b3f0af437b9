"""Tests bfloat16 and float64 between two CASTs. tflite-runtime 2.14 cannot load bfloat16."""

import numpy as np
import pytest

from kit.data import values
from kit.models import Graph, T, result
from support.running import litert, plans, reference, run
from tflite_gl import GLDelegate

# Ties in both directions, a carry into the exponent, an overflow, and a NaN with a full mantissa.
EDGES = np.uint32(
    [0x3F808000, 0x3F818000, 0xBF808001, 0x3FFFFFFF, 0x7F7FFFFF, 0xFF800000, 0x7FFFFFFF, 1 << 31]
).view(np.float32)


def cast(graph, x, dtype):
    return graph.op("CAST", x, out=result(dtype))


def compare(graph, **options):
    """Requires exactly the CPU's outputs. Returns the delegate and its interpreter."""
    delegate = GLDelegate(**options)
    ours = litert.Interpreter(model_content=graph.build(), experimental_delegates=[delegate])
    expected = run(reference(graph), graph.feeds)
    for got, want in zip(run(ours, graph.feeds), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    return delegate, ours


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_a_round_trip_stays_in_one_partition(dtype):
    graph = Graph()
    x = graph.op("NEG", np.concatenate([EDGES, values((40,))]).reshape(6, 8))
    moved = graph.op("RESHAPE", cast(graph, x, dtype), [4, 12])
    graph.op("NEG", cast(graph, moved, "float32"))
    delegate, _alive = compare(graph, strict=True)
    assert len(plans(delegate)) == 1


@pytest.mark.parametrize(
    "types",
    [
        ("int32", "bfloat16", "int32"),
        ("int16", "float64", "float32"),
        ("float16", "float64", "bfloat16", "float16"),
    ],
    ids="-".join,
)
def test_a_round_trip_from_other_types(types):
    graph, x = Graph(), T(np.arange(-3000, 3000, 77).astype(types[0]))
    for dtype in types[1:]:
        x = cast(graph, x, dtype)
    compare(graph, strict=True)


def test_integers_that_float32_would_round_stay_on_the_cpu():
    graph = Graph()
    cast(graph, cast(graph, np.int32([2**24 + 1, -(2**30) - 3]), "float64"), "int32")
    delegate, _alive = compare(graph)
    assert "float32 cannot hold its int32 values" in delegate.report()


@pytest.mark.parametrize("seen_by", ["the caller", "a CPU node"])
def test_a_tensor_that_the_cpu_must_see_is_computed_there(seen_by):
    graph = Graph()
    wide = cast(graph, graph.op("NEG", values((3, 4))), "float64")
    narrow, flat = cast(graph, wide, "float32"), graph.op("RESHAPE", wide, [12])
    last = flat if seen_by == "the caller" else cast(graph, flat, "float32")
    graph.outputs = [narrow, last]
    delegate, _alive = compare(graph, exclude=[] if last is flat else ["RESHAPE"])
    assert f"1 of {len(graph.ops)} nodes on the GPU" in delegate.report()
    assert "only supported between two CASTs" in delegate.report()
