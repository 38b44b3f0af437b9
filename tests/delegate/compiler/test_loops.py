"""Recurrent layers as Keras 3 converts them: a loop that gathers its input and fills a list."""

import numpy as np
import pytest

from support.data import values
from support.models import Graph, T, build, const, result
from support.running import assert_close, delegated, plans, reference, run
from tflite_gl import GLDelegate

WIDTH = 6


def spliced(body, items, at, row):
    """concat(items[:at], row, items[at + 1:])"""

    def bounds(first, rest):
        return body.op("CONCATENATION", body.op("RESHAPE", first, [1]), [rest, rest], axis=0)

    before = body.op("SLICE", items, [0, 0, 0], bounds(at, -1))
    after = body.op("SLICE", items, bounds(body.op("ADD", at, 1), 0), [-1, -1, -1])
    return body.op("CONCATENATION", before, row, after, axis=0)


def updated(body, items, at, row):
    starts = body.op("PACK", at, 0, 0, valuesCount=3, out=result("int32", shape=(3,)))
    return body.op("DYNAMIC_UPDATE_SLICE", items, row, starts)


def recurrent(turns, batch=2, units=8, write=spliced, backwards=False, length=None):
    """h = tanh(x[t] @ w + h @ u), with each h in a list."""
    length = length or turns
    shapes = [(length, batch, units), (batch, units), (length, batch, WIDTH)]

    def carried():
        return [T(np.int32(0)), *(T(values(shape, seed=n)) for n, shape in enumerate(shapes))]

    main, condition, body = Graph(), Graph(given_inputs=carried()), Graph(given_inputs=carried())
    _, items, h, x = carried()
    starts, ends = [0, const(items.data), h, x], [result("int32"), result(), result(), result()]
    main.op("WHILE", *starts, out=ends, condSubgraphIndex=1, bodySubgraphIndex=2)
    main.outputs = ends[1:3]
    condition.op("LESS", condition.inputs[0], turns, out=result("bool"))

    count, items, h, x = body.inputs
    at = body.op("SUB", length - 1, count) if backwards else count
    w, u = (const(values((units, depth), seed=depth) / 3) for depth in (WIDTH, units))
    given = body.op("FULLY_CONNECTED", body.op("GATHER", x, at), w, None)
    h = body.op("TANH", body.op("ADD", given, body.op("FULLY_CONNECTED", h, u, None)))
    items = write(body, items, at, body.op("RESHAPE", h, [1, batch, units]))
    body.outputs = [body.op("ADD", count, 1), items, h, x]
    return build([main, condition, body]), main.feeds


def plan_of(content, feeds):
    delegate = GLDelegate(strict=True)
    interpreter = delegated(content, delegate)
    assert_close(run(interpreter, feeds), run(reference(content), feeds))
    (plan,) = plans(delegate)
    return plan


@pytest.mark.parametrize("write", [spliced, updated])
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(("batch", "units"), [(1, 8), (3, 5)])
def test_a_turn_is_one_dispatch_and_needs_no_new_program(write, backwards, batch, units):
    short, long = (plan_of(*recurrent(turns, batch, units, write, backwards)) for turns in (9, 12))
    assert len(long.dispatches) - len(short.dispatches) == 3
    assert len({d.shader for d in long.dispatches}) <= len({d.shader for d in short.dispatches})
    assert long.weight_bytes == short.weight_bytes
    assert long.waits == 1


@pytest.mark.parametrize("turns", [1, 2, 8])
def test_a_loop_that_fills_only_a_part_of_its_list(turns):
    plan_of(*recurrent(turns, length=10))


@pytest.mark.parametrize("size", [2, 3, 5, 6, 9])
@pytest.mark.parametrize("start", [0, 1, 2])
def test_slices_of_a_concatenation(start, size):
    graph = Graph()
    pieces = [graph.op("TANH", values((2, n, 3), seed=n)) for n in (2, 3, 6)]
    graph.op("SLICE", graph.op("CONCATENATION", *pieces, axis=1), [0, start, 0], [-1, size, -1])
    plan_of(graph.build(), graph.feeds)


@pytest.mark.parametrize("indices", [3, [4, 2, 0], [[0, 1], [2, 3]], [1, 1], [0, 1, 3]])
@pytest.mark.parametrize("axis", [0, 1])
def test_gathering_at_constant_indices(indices, axis):
    graph = Graph()
    graph.op("GATHER", values((5, 6)), indices, axis=axis)
    plan_of(graph.build(), graph.feeds)
