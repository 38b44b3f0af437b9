"""StableHLO's general forms, and REDUCE_WINDOW. They compute on integers as they are stored."""

from collections.abc import Sequence

from tflite_gl.abi.options import ReduceWindowOptions, StablehloGatherOptions, StablehloPadOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import ANY_TYPE, FLOAT, QUANTIZED, visits
from tflite_gl.errors import require
from tflite_gl.graph.movement import positions, split, take, with_size
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import BOOL, INT32, INT64, Shape
from tflite_gl.kernels.logical.views import strided, strides_of
from tflite_gl.numerics.combining import Combine, combined, combined_along
from tflite_gl.numerics.padding import dilate

_COMBINES: dict[str, Combine] = {
    "STABLEHLO_ADD": "add",
    "STABLEHLO_MULTIPLY": "multiply",
    "STABLEHLO_MINIMUM": "minimum",
    "STABLEHLO_MAXIMUM": "maximum",
}
_BAD_AXES = "its axes do not fit its tensors"
_WINDOW_TYPES = f"{FLOAT} {QUANTIZED} int32 int64 bool"
# By TfLiteReduceWindowFunction, from 1. The last two take each value for its truth.
_WINDOW_FUNCTIONS = ("add", "multiply", "minimum", "maximum", "all", "any")


@visits(" ".join(_COMBINES), ANY_TYPE, inputs=2)
@visits("STABLEHLO_AND", "int8 uint8 int16 uint16 int32 uint32 int64 bool", inputs=2)
def visit_elementwise_operator(node: Node) -> Value:
    a, b = node.operands()
    require(a.shape == b.shape, "its inputs differ in shape")
    return a & b if node.op == "STABLEHLO_AND" else combined(a, b, _COMBINES[node.op])


@visits("STABLEHLO_PAD", ANY_TYPE, inputs=2)
def visit_pad_operator(node: Node) -> Value:
    (x, fill), options = node.operands(), node.options(StablehloPadOptions)
    edges = list(zip(options.edge_padding_low, options.edge_padding_high, strict=True))
    steps = [gap + 1 for gap in options.interior_padding]
    return dilate(x, steps[: x.rank], fill, edges[: x.rank])


@visits("REDUCE_WINDOW", _WINDOW_TYPES, inputs=5, limits="constant window")
def visit_reduce_window_operator(node: Node) -> Value:
    function = node.options(ReduceWindowOptions).reduce_function
    require(0 < function <= len(_WINDOW_FUNCTIONS), "its function is unknown")
    window = [node.integers(position, "window") for position in (2, 3, 4)]
    return _reduce_window(node.input(0), node.input(1), _WINDOW_FUNCTIONS[function - 1], window)


def _reduce_window(x: Value, first: Value, function: str, window: Sequence[Sequence[int]]) -> Value:
    """One axis after the other. `window` holds the sizes, the strides and the dilations."""
    require(first.size == 1 and first.dtype == x.dtype, "it starts from no one value of its type")
    fits = all(len(numbers) == x.rank and min(numbers, default=1) > 0 for numbers in window)
    require(fits, "its window does not fit its input")
    if function in ("all", "any"):
        extremum = "minimum" if function == "all" else "maximum"
        return _reduce_window(x.astype(BOOL), first.astype(BOOL), extremum, window).astype(x.dtype)
    combine = _COMBINES[f"STABLEHLO_{function.upper()}"]
    for axis, (size, step, gap) in enumerate(zip(*window, strict=True)):
        count = max((x.shape[axis] - (size - 1) * gap - 1) // step + 1, 0)
        shape, strides = with_size(x.shape, axis, count), tuple(strides_of(x.shape))
        if 0 in shape:
            x = x.builder.constant(0, x.dtype).broadcast_to(shape)
            continue
        between_taps = strides[axis] * gap * (size > 1)
        strides = with_size(strides, axis, strides[axis] * step * (count > 1))
        taps = x.view(strided((size, *shape), (between_taps, *strides)), (size, *shape))
        x = combined_along(taps, 0, combine)
    return combined(first.reshape(), x, combine)


class _Slices:
    """A tensor that is made of slices of an operand, each at a start that the indices give.

    Its `window_axes` run within a slice, along those of the operand's axes that are not `dropped`.
    Its other axes are those of the indices, but for `vector_axis`.
    """

    def __init__(
        self,
        operand: Value,
        indices: Value,
        *,
        vector_axis: int,
        start_axes: Shape,
        window_axes: Shape,
        dropped: Shape,
    ) -> None:
        require(indices.dtype in (INT32, INT64), "its indices are not int32 or int64")
        require(0 <= vector_axis <= indices.rank, _BAD_AXES)
        if vector_axis == indices.rank:
            indices = indices.reshape(*indices.shape, 1)
        self._batch = with_size(indices.shape, vector_axis)
        self._rank = len(self._batch) + len(window_axes)
        inner = [axis for axis in range(operand.rank) if axis not in dropped]
        require(
            _are_axes(start_axes, operand.rank)
            and _are_axes(dropped, operand.rank)
            and _are_axes(window_axes, self._rank)
            and list(window_axes) == sorted(window_axes)
            and (len(start_axes), len(window_axes)) == (indices.shape[vector_axis], len(inner)),
            _BAD_AXES,
        )
        self._operand = operand
        self.along = dict(zip(inner, window_axes, strict=True))
        """For an axis of the operand, the axis that runs along it."""
        self._starts = dict(
            zip(start_axes, split(indices, vector_axis, [1] * len(start_axes)), strict=True)
        )

    def shape(self, sizes: Sequence[int]) -> Shape:
        """For slices of these sizes."""
        batch = iter(self._batch)
        inner = {own: sizes[axis] for axis, own in self.along.items()}
        return tuple(inner[own] if own in inner else next(batch) for own in range(self._rank))

    def whole_axes(self, sizes: Sequence[int]) -> int:
        """How many last axes it shares with the operand. Those move together, as rows."""
        count = 0
        for axis in reversed(range(self._operand.rank)):
            in_place = self.along.get(axis) == self._rank - 1 - count and axis not in self._starts
            if not in_place or sizes[axis] != self._operand.shape[axis]:
                break
            count += 1
        return count

    def coordinates(self, sizes: Sequence[int]) -> list[tuple[Value, Value]]:
        """On each axis of the operand before the whole ones: the rows' starts and offsets."""
        whole, zero = self.whole_axes(sizes), self._operand.builder.constant(0, INT32)
        rows = self.shape(sizes)[: self._rank - whole]
        by_slice = self.shape([1] * len(sizes))[: len(rows)]
        return [
            (
                self._starts[axis].reshape(*by_slice) if axis in self._starts else zero,
                positions(zero, rows, self.along[axis]) if axis in self.along else zero,
            )
            for axis in range(self._operand.rank - whole)
        ]


def _are_axes(axes: Shape, rank: int) -> bool:
    return len(set(axes) & set(range(rank))) == len(axes)


@visits("STABLEHLO_GATHER", ANY_TYPE, inputs=2)
def visit_gather_operator(node: Node) -> Value:
    """A slice that would leave the operand is moved back into it."""
    (x, indices), options = node.inputs, node.options(StablehloGatherOptions)
    slices = _Slices(
        x,
        indices,
        vector_axis=options.index_vector_dim,
        start_axes=options.start_index_map,
        window_axes=options.offset_dims,
        dropped=options.collapsed_slice_dims,
    )
    sizes = options.slice_sizes
    fits = len(sizes) == x.rank and all(0 <= n <= m for n, m in zip(sizes, x.shape, strict=True))
    require(fits and x.size, "its slices do not fit its input")
    require(all(sizes[axis] == 1 for axis in options.collapsed_slice_dims), _BAD_AXES)
    shape, whole = slices.shape(sizes), slices.whole_axes(sizes)
    row = node.builder.constant(0, INT32)
    for axis, (start, offset) in enumerate(slices.coordinates(sizes)):
        row = (
            row * x.shape[axis] + start.clip(0, x.shape[axis] - sizes[axis]).astype(INT32) + offset
        )
    return take(x, x.rank - whole, row.broadcast_to(shape[: len(shape) - whole]))
