"""Transposed convolution, as an ordinary one."""

from tflite_gl.errors import require
from tflite_gl.graph.algebra import convolve
from tflite_gl.graph.movement import cut, pad, transpose
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import Shape, ceil_div
from tflite_gl.kernels.logical.window import Window


def convolve_transposed(
    x: Value, weights: Value, forward: Window, size: Shape, zero_point: int = 0
) -> Value:
    """Undoes the geometry of a window, to an output of a given size.

    Each position within a stride sees its own share of the taps. One ordinary convolution
    computes all of those positions as channels, which then move out into the picture.
    """
    outputs, _, _, depth = weights.shape
    require(x.shape[3] == depth, "its weights do not fit its input")
    sy, sx = forward.stride
    ty, tx = (ceil_div(n, step) for n, step in zip(forward.size, forward.stride, strict=True))
    whole = pad(
        weights, [(0, 0), (0, ty * sy - forward.size[0]), (0, tx * sx - forward.size[1]), (0, 0)]
    )
    phased = whole.reshape(outputs, ty, sy, tx, sx, depth)
    flipped = cut(
        phased, [range(n)[:: -1 if a in (1, 3) else 1] for a, n in enumerate(phased.shape)]
    )
    arranged = transpose(flipped, (1, 3, 5, 2, 4, 0)).reshape(1, ty * tx, depth, sy * sx * outputs)

    (first_y, top), (first_x, left) = map(divmod, forward.padding, forward.stride)
    height, width = ceil_div(top + size[0], sy), ceil_div(left + size[1], sx)
    padding = ty - 1 - first_y, tx - 1 - first_x
    sums = convolve(
        x, arranged, Window((ty, tx), (1, 1), (1, 1), padding, (height, width)), zero_point
    )

    batch = x.shape[0]
    spread = transpose(sums.reshape(batch, height, width, sy, sx, outputs), (0, 1, 3, 2, 4, 5))
    picture = spread.reshape(batch, height * sy, width * sx, outputs)
    return cut(
        picture,
        [range(batch), range(top, top + size[0]), range(left, left + size[1]), range(outputs)],
    )
