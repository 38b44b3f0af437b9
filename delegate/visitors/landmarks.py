"""MediaPipe's operators that crop a picture around landmarks.

Their matrices are 4×4, and take a crop's (x, y, 0, 1) to the picture that it was cut from. A
runtime hides the version of an op that it lacks, but the first has other ranks and options.
"""

from dataclasses import dataclass

import numpy as np

from tflite_gl.abi.named_options import read_named
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, visits
from tflite_gl.errors import require
from tflite_gl.graph.algebra import reduce
from tflite_gl.graph.movement import concatenate, positions, split, take_axis
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32
from tflite_gl.numerics.sampling import sample_bilinearly

_LONGEST_SIDE = 2**14
_SECOND_VERSION = "version 2 only, as in MediaPipe"


@dataclass(frozen=True)
class _CropSize:
    output_width: int
    output_height: int


@dataclass(frozen=True)
class _CropOptions(_CropSize):
    left_rotation_idx: int
    right_rotation_idx: int
    target_rotation_radians: float
    subset_idxs: tuple[int, ...]
    scale_x: float
    scale_y: float


def _size(options: _CropSize) -> tuple[int, int]:
    size = options.output_width, options.output_height
    require(all(0 < side <= _LONGEST_SIDE for side in size), "its output size is out of range")
    return size


def _transformed(matrix: Value, xs: Value, ys: Value) -> list[Value]:
    """The new x and y of points whose first axis is the batch."""
    require(matrix.shape[-2:] == (4, 4) and matrix.size == 16 * xs.shape[0], "it has no 4×4 matrix")
    entries = split(matrix.reshape(xs.shape[0], *[1] * (xs.rank - 2), 16), xs.rank - 1, [1] * 8)
    return [a * xs + b * ys + shift for a, b, _, shift in (entries[:4], entries[4:])]


@visits("Landmarks2TransformMatrix", FLOAT, max_version=2, limits=_SECOND_VERSION)
def visit_landmarks_to_transform_matrix_operator(node: Node) -> Value:
    """The crop is turned as the line between two landmarks is, and encloses a subset of them."""
    (landmarks,), options = node.operands(), read_named(_CropOptions, node.info.custom_options)
    require(landmarks.shape[2:] == (3,) and landmarks.size, "its landmarks are not 3-D points")
    batch, count, _ = landmarks.shape

    def points(*indices: int) -> list[Value]:
        require(indices and all(0 <= i < count for i in indices), "a landmark is out of range")
        chosen = take_axis(landmarks, 1, node.builder.constant(indices, INT32))
        return [part.reshape(batch, len(indices)) for part in split(chosen, 2, [1, 1])]

    left_x, left_y = points(options.left_rotation_idx)
    right_x, right_y = points(options.right_rotation_idx)
    slope = (right_y - left_y).apply(Function.ANGLE_OF, right_x - left_x)
    angle = slope - options.target_rotation_radians
    cos, sin = angle.apply(Function.COSINE), angle.apply(Function.SINE)

    # Along each of the crop's axes: the size of a pixel, and where the crop begins.
    xs, ys = points(*options.subset_idxs)
    turned, scales = (cos * xs + sin * ys, cos * ys - sin * xs), (options.scale_x, options.scale_y)
    steps, starts = [], []
    for along, scale, pixels in zip(turned, scales, _size(options), strict=True):
        low, high = reduce(along, "minimum", [1]), reduce(along, "maximum", [1])
        steps.append((high - low) * (scale / pixels))
        starts.append((low + high - (high - low) * scale) * 0.5)

    zero = node.builder.constant(np.zeros((batch, 1)), FLOAT32)
    rows = [
        entry
        for a, b in ((cos, -sin), (sin, cos))
        for entry in (a * steps[0], b * steps[1], zero, a * starts[0] + b * starts[1])
    ]
    rest = node.builder.constant(np.tile(np.eye(4)[2:].reshape(8), (batch, 1)), FLOAT32)
    return concatenate([*rows, rest], 1).reshape(batch, 4, 4)


@visits("TransformTensorBilinear", FLOAT, inputs=2, max_version=2, limits=_SECOND_VERSION)
def visit_transform_tensor_bilinear_operator(node: Node) -> Value:
    """Cuts the crop out. A pixel whose centre is outside those of the picture is zero."""
    picture, matrix = node.operands()
    require(picture.rank == 4 and picture.size, "it needs a 4-D picture")
    batch, height, width, _ = picture.shape
    columns, lines = _size(read_named(_CropSize, node.info.custom_options))
    shape = batch, lines, columns, 1
    centres = [
        (positions(picture, shape, axis).astype(FLOAT32) + 0.5).broadcast_to(shape)
        for axis in (2, 1)
    ]
    xs, ys = (centre - 0.5 for centre in _transformed(matrix, *centres))
    inside = (xs >= 0) & (xs <= width - 1) & (ys >= 0) & (ys <= height - 1)
    return inside.choose(sample_bilinearly(picture, xs, ys), 0)


@visits("TransformLandmarks", FLOAT, inputs=2, max_version=2, limits=_SECOND_VERSION)
def visit_transform_landmarks_operator(node: Node) -> Value:
    """Takes landmarks of the crop back to the picture. Their depth stays as it is."""
    landmarks, matrix = node.operands()
    require(landmarks.rank == 3 and landmarks.shape[2] in (2, 3), "its landmarks are not points")
    xs, ys, depths = split(landmarks, 2, [1, 1, landmarks.shape[2] - 2])
    return concatenate([*_transformed(matrix, xs, ys), depths], 2)
