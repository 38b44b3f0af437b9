"""Pads tensors, also between their elements, with a value that may be known only at run time."""

from collections.abc import Sequence

from tflite_gl.errors import require
from tflite_gl.graph.movement import pad
from tflite_gl.graph.value import Value

Amounts = Sequence[Sequence[int]]


def pad_with(x: Value, amounts: Amounts, fill: Value) -> Value:
    require(fill.size == 1 and fill.dtype == x.dtype, "its fill is not one value of its type")
    if not any(map(any, amounts)):
        return x
    if fill.data is not None and fill.dtype.kind != "c":
        return pad(x, amounts, fill.data.item())
    inside = pad(x.builder.constant(True).broadcast_to(x.shape), amounts)
    return inside.choose(pad(x, amounts), fill.reshape())


def dilate(x: Value, steps: Sequence[int], fill: Value, amounts: Amounts | None = None) -> Value:
    """Moves the elements of each axis `step` apart, and then pads or crops its ends."""
    require(len(steps) == x.rank and min(steps, default=1) > 0, "its dilations are invalid")
    edges = [list(pair) for pair in amounts or [(0, 0)] * x.rank]
    for axis, step in enumerate(steps):
        if step > 1 and x.shape[axis] > 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            gaps = [(0, (step - 1) * (a == axis + 1)) for a in range(x.rank + 1)]
            x = pad_with(x.reshape(*before, size, 1, *after), gaps, fill)
            x = x.reshape(*before, size * step, *after)
            edges[axis][1] -= step - 1
    return pad_with(x, edges, fill)
