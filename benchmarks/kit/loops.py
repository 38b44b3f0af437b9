"""Builds recurrent layers as Keras 3 converts them: a loop that appends each step to a list."""

import numpy as np

from kit.data import values
from kit.models import Graph, T, build, const, result

WIDTH = 6


def spliced(body, items, at, row):
    """Adds the nodes for `concat(items[:at], row, items[at + 1:])` to a loop's body."""

    def bounds(first, rest):
        return body.op("CONCATENATION", body.op("RESHAPE", first, [1]), [rest, rest], axis=0)

    before = body.op("SLICE", items, [0, 0, 0], bounds(at, -1))
    after = body.op("SLICE", items, bounds(body.op("ADD", at, 1), 0), [-1, -1, -1])
    return body.op("CONCATENATION", before, row, after, axis=0)


def updated(body, items, at, row):
    starts = body.op("PACK", at, 0, 0, valuesCount=3, out=result("int32", shape=(3,)))
    return body.op("DYNAMIC_UPDATE_SLICE", items, row, starts)


def recurrent(iterations, batch=2, units=8, write=spliced, backwards=False, length=None):
    """Builds a WHILE loop that computes `h = tanh(x[t] @ w + h @ u)`, and stores each `h`."""
    length = length or iterations
    shapes = [(length, batch, units), (batch, units), (length, batch, WIDTH)]

    def carried():
        return [T(np.int32(0)), *(T(values(shape, seed=n)) for n, shape in enumerate(shapes))]

    main, condition, body = Graph(), Graph(given_inputs=carried()), Graph(given_inputs=carried())
    _, items, h, x = carried()
    starts, ends = [0, const(items.data), h, x], [result("int32"), result(), result(), result()]
    main.op("WHILE", *starts, out=ends, condSubgraphIndex=1, bodySubgraphIndex=2)
    main.outputs = ends[1:3]
    condition.op("LESS", condition.inputs[0], iterations, out=result("bool"))

    count, items, h, x = body.inputs
    at = body.op("SUB", length - 1, count) if backwards else count
    w, u = (const(values((units, depth), seed=depth) / 3) for depth in (WIDTH, units))
    given = body.op("FULLY_CONNECTED", body.op("GATHER", x, at), w, None)
    h = body.op("TANH", body.op("ADD", given, body.op("FULLY_CONNECTED", h, u, None)))
    items = write(body, items, at, body.op("RESHAPE", h, [1, batch, units]))
    body.outputs = [body.op("ADD", count, 1), items, h, x]
    return build([main, condition, body]), main.feeds
