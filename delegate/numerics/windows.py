"""Turns TFLite's SAME and VALID padding into a window, and builds pooling operations."""

from tflite_gl.errors import require, require_fit
from tflite_gl.graph.algebra import reduce
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.operations import Combine, Pool
from tflite_gl.kernels.logical.tensor import Shape, accumulator, ceil_div
from tflite_gl.kernels.logical.window import Window

SAME, VALID = 1, 2
_LARGEST_REACH = 2**24


def sliding_window(
    padding: int, source: Shape, size: Shape, stride: Shape, dilation: Shape | None = None
) -> Window:
    """Returns a convolution's or a pool's window, with its padding and its output size.

    `source` is the input's spatial size, and `size` is the filter's.
    """
    dilation = dilation or (1,) * len(size)
    require(padding in (SAME, VALID), "its padding is neither SAME nor VALID")
    require(min(*size, *stride, *dilation) > 0, "a size, stride or dilation is not positive")
    outputs, before = [], []
    for length, taps, step, gap in zip(source, size, stride, dilation, strict=True):
        reach = (taps - 1) * gap + 1
        require(max(reach, step, gap) < _LARGEST_REACH, "its window is too large")
        count = ceil_div(length if padding == SAME else length - reach + 1, step)
        require_fit(count >= 0, f"its window is larger than its input of size {list(source)}")
        outputs.append(count)
        before.append(max((count - 1) * step + reach - length, 0) // 2)
    return Window(size, stride, dilation, tuple(before), tuple(outputs))


def pool(x: Value, window: Window, combine: Combine) -> Value:
    is_single = set(window.output_size) == {1} and not any(window.padding)
    if is_single and window.size == x.shape[1:-1]:
        total = x.astype(accumulator(x.dtype)) if combine == "add" else x
        return reduce(total, combine, range(1, x.rank - 1))
    return x.builder.add(Pool(x.tensor, window, combine))
