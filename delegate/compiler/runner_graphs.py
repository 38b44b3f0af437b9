"""Builds a runner's small helper graphs, which convert video frames and manage GPU tensors."""

from tflite_gl.compiler.graph_io import GraphIO
from tflite_gl.compiler.schedule import BoundTexture
from tflite_gl.compiler.specs import (
    PARAMETERS,
    PIXELS,
    RESULT,
    Fill,
    FrameToTensor,
    JoinKept,
    PixelSource,
    ReadFrame,
    ReadKept,
    RunnerSpec,
    SelfTest,
)
from tflite_gl.graph.algebra import matmul, reduce
from tflite_gl.graph.movement import concatenate, cut, stack
from tflite_gl.graph.value import Value
from tflite_gl.kernels.formats import texture_format
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.images import PARAMETER_WORDS, ImageLayout, ImageToTensor
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32, UINT8, DType, Tensor
from tflite_gl.numerics.casts import cast


def build_runner_graph(spec: RunnerSpec, io: GraphIO) -> None:
    io.builder.source = type(spec).__name__
    match spec:
        case ReadKept(shape, dtype):
            io.download(RESULT, io.take_kept(0, shape, dtype))
        case JoinKept(shapes, dtype, joined_shape):
            parts = [io.take_kept(number, shape, dtype) for number, shape in enumerate(shapes)]
            io.keep(RESULT, stack(parts, 0).reshape(*joined_shape))
        case Fill(shape, dtype, value):
            io.keep(RESULT, io.builder.constant(value, dtype).broadcast_to(shape))
        case FrameToTensor(source, layout, shape, dtype, taps):
            images = _sampled(io, source, layout, dtype, taps)
            io.boundary.kept_out[RESULT] = images.reshape(*shape).tensor
        case ReadFrame(source, layout, planes, chroma_shifts):
            image = _sampled(io, source, layout, UINT8, taps=1)
            io.download(RESULT, _as_planes(image, planes, chroma_shifts) if planes else image)
        case SelfTest(rows, weights):
            x = io.upload(0, (rows, len(weights)), FLOAT32)
            product = matmul(x, io.builder.constant(weights, FLOAT32))
            io.download(RESULT, reduce(product.astype(INT32), "add", [0]))


def _sampled(
    io: GraphIO, source: PixelSource, layout: ImageLayout, dtype: DType, taps: int
) -> Value:
    if source.callers_size:
        pixels = Tensor((1, *source.callers_size, 4), FLOAT32)
        io.boundary.textures_in[PIXELS] = BoundTexture(pixels, texture_format(FLOAT32))
    else:
        pixels = io.take_kept(PIXELS, (source.texels, 4), source.dtype).tensor
    parameters = io.upload(PARAMETERS, (layout.images, PARAMETER_WORDS), INT32).tensor
    is_normalized = source.callers_size is not None
    values = io.builder.compute(ImageToTensor(pixels, parameters, layout, is_normalized, taps))
    return cast(values if dtype.kind == "f" else values.apply(Function.ROUND_HALF_EVEN), dtype)


def _as_planes(image: Value, planes: tuple[str, ...], shifts: tuple[int, int]) -> Value:
    """Subsamples the chroma of a YUV image as OpenCV does, and returns its planes' bytes."""
    _, height, width, _ = image.shape

    def samples(name: str, first_column: int, shift_x: int, shift_y: int) -> Value:
        rows, columns = range(0, height, 1 + shift_y), range(first_column, width, 1 + shift_x)
        channel = "yuv".index(name)
        part = cut(image, [range(1), rows, columns, range(channel, channel + 1)])
        return part.reshape(part.size)

    def chroma(name: str) -> Value:
        # 4:2:2 averages each pair of pixels, and 4:2:0 takes the first pixel of each block.
        if shifts != (1, 0):
            return samples(name, 0, *shifts)
        left, right = (samples(name, column, *shifts).astype(INT32) for column in (0, 1))
        return ((left + right + 1) >> 1).astype(UINT8)

    if len(planes) == 1:
        lumas = [samples("y", column, *shifts) for column in (0, 1)]
        return stack([lumas.pop(0) if name == "y" else chroma(name) for name in planes[0]], 1)
    chromas = (stack(list(map(chroma, names)), 1) for names in planes[1:])
    return concatenate([samples("y", 0, 0, 0), *(each.reshape(each.size) for each in chromas)], 0)
