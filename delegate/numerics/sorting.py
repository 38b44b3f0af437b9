"""Sorts values, and searches sorted ones."""

import math

from tflite_gl.graph.algebra import reduce
from tflite_gl.graph.movement import cut_axis, look_up, positions, stack, with_size
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Combine, Merge
from tflite_gl.kernels.logical.tensor import BOOL, FLOAT32, INT32, INT64
from tflite_gl.numerics.casts import to_bits


def largest_first(x: Value, count: int) -> Value:
    """Returns the indices of the `count` largest values in each row. Ties keep their order."""
    lines, length = x.shape
    ties = (-positions(x, x.shape, 1)).broadcast_to(x.shape)
    keys = stack([*_ordered_words(x), ties, ties], 2).reshape(lines, length, 1, 4)
    while keys.shape[1] > 1:
        keys = x.builder.add(Merge(keys.tensor, count))
    return _known_to_be_below(-cut_axis(keys, 3, range(2, 3)).reshape(lines, count), length)


def _known_to_be_below(indices: Value, size: int) -> Value:
    """Clips indices that are already in [0, size), so that a later gather can omit its check."""
    return indices.clip(0, size - 1)


def count_not_above(ascending: Value, x: Value) -> Value:
    """Returns, for each element of `x`, how many entries of the sorted list `ascending` are <= it.

    For a NaN, the count is the length of the list.
    """
    count = x.builder.constant(0, INT32).broadcast_to(x.shape)
    for bit in reversed(range(ascending.size.bit_length())):
        # A read past the list's end gives its last entry. The final clip corrects for that.
        is_above = x < look_up(ascending, count + (2**bit - 1))
        count = is_above.choose(count, count + 2**bit)
    return count.clip(0, ascending.size)


def _ordered_words(x: Value) -> tuple[Value, Value]:
    """Returns two int32 sort keys, whose lexicographic order is the order of the elements.

    A NaN ranks below all numbers.
    """
    if x.dtype == INT64:
        return (x >> 32).astype(INT32), x.astype(INT32) ^ -(2**31)
    word = to_bits(x).astype(INT32)
    if x.dtype == FLOAT32:
        word = (word < 0).choose(-(word & (2**31 - 1)), word)
        word = x.apply(Function.IS_NAN, dtype=BOOL).choose(1 - 2**31, word)
    return word, word


def first_extremum(x: Value, combine: Combine, axis: int) -> Value:
    """Returns the int32 index of the first largest or smallest value along an axis."""
    place, size = positions(x, x.shape, axis), x.shape[axis]
    found = x.equal(reduce(x, combine, [axis]))
    if x.dtype.kind == "f" and math.prod(x.shape[axis + 1 :]) == 1:
        # On the last axis, TFLite returns index 0 if the first value is a NaN.
        found = found | (x.apply(Function.IS_NAN, dtype=BOOL) & place.equal(0))
    first = reduce(found.choose(place, size), "minimum", [axis])
    if x.dtype.kind == "f":
        first = first.equal(size).choose(0, first)  # if every value is a NaN
    return _known_to_be_below(first, size).reshape(*with_size(x.shape, axis))
