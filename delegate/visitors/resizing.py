"""Visitors for resizing images."""

import numpy as np

from tflite_gl.abi.options import ResizeOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import ANY_TYPE, FLOAT, QUANTIZED, visits
from tflite_gl.errors import require
from tflite_gl.graph.movement import positions, repeat, take
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import round_half_away
from tflite_gl.kernels.logical.operations import Resize, blend_table
from tflite_gl.kernels.logical.tensor import (
    FLOAT32,
    INT8,
    INT16,
    INT64,
    UINT8,
    Array,
    DType,
    Tensor,
)
from tflite_gl.numerics.linear import in_bytes

# The fractional bits of an interpolation weight. TFLite uses 10 for signed types. It interpolates
# uint8 in floats, which 11 bits approximate.
_WEIGHT_BITS = {INT8: 10, INT16: 10, UINT8: 11}
_LARGEST_SIDE = 2**20


def _sizes(node: Node, x: Value) -> list[tuple[int, int]]:
    """Returns the pairs (old height, new height) and (old width, new width)."""
    new = node.integers(1, "size")
    require(x.rank == 4 and len(new) == 2, "it needs a 4-D input and two sizes")
    require(min(*new, *x.shape[1:3]) > 0 and max(new) <= _LARGEST_SIDE, "a size is out of range")
    return list(zip(x.shape[1:3], new, strict=True))


def _span(old: int, new: int, options: ResizeOptions) -> tuple[int, int]:
    return (old - 1, new - 1) if options.align_corners and new > 1 else (old, new)


def _scaled_positions(old: int, new: int, options: ResizeOptions) -> Array:
    """Returns each output pixel's position in the source, computed in float32 to match TFLite."""
    source, target = np.array(_span(old, new, options), np.float32)
    centres = np.arange(new, dtype=np.float32) + np.float32(0.5 * options.half_pixel_centers)
    return np.asarray(centres * (source / target))


def _blend(old: int, new: int, options: ResizeOptions, dtype: DType) -> Tensor:
    """Returns a table of each output pixel's two source pixels and their weights, for one axis."""
    if dtype in (INT8, INT16):
        source, target = _span(old, new, options)
        step = (1024 * source + target // 2) // target
        at = (
            np.arange(new, dtype=INT64) * step + (step // 2 - 512) * options.half_pixel_centers
        ) / 1024
    else:
        at = _scaled_positions(old, new, options) - np.float32(0.5 * options.half_pixel_centers)
    low, high = np.clip(np.floor(at), 0, old - 1), np.clip(np.ceil(at), 0, old - 1)
    share = (at - low).astype(np.float32)
    if dtype == FLOAT32:
        return blend_table(low, high, np.float32(1) - share, share)
    whole = 1 << _WEIGHT_BITS[dtype]
    weight = np.rint(np.where(low == high, 0, share) * whole).astype(np.int32)
    return blend_table(low, high, whole - weight, weight)


@visits("RESIZE_BILINEAR", f"{FLOAT} {QUANTIZED}", inputs=2, max_version=4, limits="constant size")
def visit_resize_bilinear_operator(node: Node) -> Value:
    x, options = node.input(0), node.options(ResizeOptions)
    require(not (options.align_corners and options.half_pixel_centers), "its options conflict")
    lines, columns = (_blend(old, new, options, x.dtype) for old, new in _sizes(node, x))

    def blend(source: Value) -> Value:
        return node.builder.add(Resize(source.tensor, lines, columns))

    if x.dtype == FLOAT32:
        return blend(x)
    sums, bits = in_bytes(x, blend) if x.dtype == INT16 else blend(x), 2 * _WEIGHT_BITS[x.dtype]
    halves_away_from_zero = sums + (1 << (bits - 1)) - (sums < 0).astype(sums.dtype)
    return (halves_away_from_zero >> bits).astype(x.dtype)


def _nearest(old: int, new: int, options: ResizeOptions) -> Array:
    at = _scaled_positions(old, new, options)
    whole = round_half_away(at) if options.align_corners else np.floor(at)
    return np.asarray(np.clip(whole, 0, old - 1), np.int32)


@visits(
    "RESIZE_NEAREST_NEIGHBOR",
    ANY_TYPE,
    inputs=2,
    max_version=4,
    limits="constant size",
)
def visit_resize_nearest_neighbor_operator(node: Node) -> Value:
    x = node.input(0)
    sizes = _sizes(node, x)
    ys, xs = picks = [_nearest(old, new, node.options(ResizeOptions)) for old, new in sizes]
    counts = [new // old for old, new in sizes]
    repeats = [np.arange(old).repeat(new // old) for old, new in sizes]
    if all(map(np.array_equal, picks, repeats)):
        return repeat(x, (1, *counts, 1))
    images = positions(x, x.shape[:3], 0)
    return take(x, 3, (images * x.shape[1] + ys[:, None]) * x.shape[2] + xs)
