"""Binary search."""

from tflite_gl.graph.movement import look_up
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import INT32


def count_not_above(ascending: Value, x: Value) -> Value:
    """For each element, how many of a sorted list do not exceed it. None exceeds a NaN."""
    count = x.builder.constant(0, INT32).broadcast_to(x.shape)
    for bit in reversed(range(ascending.size.bit_length())):
        # Past the list's end its last entry is read, which the last line makes up for.
        is_above = x < look_up(ascending, count + (2**bit - 1))
        count = is_above.choose(count, count + 2**bit)
    return count.clip(0, ascending.size)
