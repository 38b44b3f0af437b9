"""Creates a graph, and adds its inputs and outputs.

These are uploads, downloads, and "kept" tensors, which stay on the GPU between runs.
"""

import functools

from tflite_gl.compiler.schedule import Boundary, Transfer
from tflite_gl.compiler.specs import Key
from tflite_gl.graph.movement import pad_axis, split
from tflite_gl.graph.statements import Graph
from tflite_gl.graph.value import GraphBuilder, Value
from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32, DType, Shape, Tensor, accumulator
from tflite_gl.kernels.target import Target
from tflite_gl.numerics.casts import to_bits

# Up to this size, the CPU pads and narrows rows in less time than it takes to issue a dispatch.
_MAX_PADDED_TEXELS = 1024
# The limit is higher for an input image on a software renderer, where the CPU runs that dispatch.
_MAX_PADDED_PIXELS = 2**19


class GraphIO:
    def __init__(self, target: Target) -> None:
        self._target = target
        self.builder, self.boundary = GraphBuilder(target.limits.tensor_texels), Boundary()

    def upload(self, key: Key, shape: Shape, dtype: DType) -> Value:
        """Adds an input that is uploaded in each run, and returns its value.

        A large input may be uploaded as a flat array. A shader then pads its rows to whole texels.
        """
        crossing = self.builder.placeholder(shape, dtype)  # refuses a shape beyond the device
        tensor = crossing.tensor
        is_image = tensor.channels >= 3 and tensor.texels <= _MAX_PADDED_PIXELS
        if not (_crosses_as_it_is(tensor) or (is_image and self._target.family.dispatches_block)):
            crossing = self.builder.placeholder((crossing.size,), dtype)
        if crossing.size:
            self.boundary.uploads.append(Transfer(key, dtype, shape, crossing.tensor))
        return crossing.reshape(*shape)

    def download(self, key: Key, value: Value) -> None:
        if value.size:
            tensor = self._readable(self._computed(value) if self._is_foreign(value) else value)
            self.boundary.downloads.append(Transfer(key, value.dtype, value.shape, tensor))

    def take_kept(self, key: Key, shape: Shape, dtype: DType) -> Value:
        value = self.builder.placeholder(shape, dtype)
        if value.size:
            self.boundary.kept_in[key] = value.tensor
        return value

    def keep(self, key: Key, value: Value) -> None:
        if value.size:
            self.boundary.kept_out[key] = self._computed(value).tensor

    def finish(self) -> tuple[Graph, Boundary]:
        self.boundary.checks = {self._readable(flag): text for flag, text in self.builder.checks}
        return self.builder.graph, self.boundary

    def _is_foreign(self, value: Value) -> bool:
        """Returns whether a value may be stored in a texture that the plan does not own.

        Such a value (a constant, a kept input or new state) must be copied before it is read back.
        """
        boundary = self.boundary
        states = map(boundary.assignments.get, boundary.state.values())
        return value.is_constant or value.tensor in (*boundary.kept_in.values(), *states)

    def _computed(self, value: Value) -> Value:
        return self.builder.compute(Elementwise(Read(value.tensor), value.shape))

    def _readable(self, value: Value) -> Tensor:
        """Converts a value to words of at least 32 bits, which glReadPixels is sure to support."""
        if value.dtype.itemsize < 4 and value.tensor.texels > _MAX_PADDED_TEXELS:
            return _packed_in_words(value).tensor
        if value.dtype != FLOAT32 or not self._target.limits.reads_floats:
            value = to_bits(value)
        value = value.astype(accumulator(value.dtype))
        is_dense = value.tensor.channels >= 3 and self._target.family.dispatches_block
        stays = is_dense or _crosses_as_it_is(value.tensor)
        return (value if stays else value.reshape(value.size)).tensor


def _crosses_as_it_is(tensor: Tensor) -> bool:
    return tensor.channels % 4 == 0 or tensor.rows == 1 or tensor.texels <= _MAX_PADDED_TEXELS


def _packed_in_words(value: Value) -> Value:
    """Packs narrow elements into 32-bit words, in the order in which they lie in memory."""
    bits, count = 8 * value.dtype.itemsize, 4 // value.dtype.itemsize
    flat = pad_axis(value.reshape(value.size), 0, 0, -value.size % count)
    fields = split(flat.reshape(flat.size // count, count), 1, [1] * count)
    words: list[Value] = [
        (to_bits(field.reshape(field.size)).astype(INT32) & (2**bits - 1)) << (place * bits)
        for place, field in enumerate(fields)
    ]
    return functools.reduce(Value.__or__, words)
