"""Visitors for MediaPipe's operators that crop an image around landmarks.

Their 4×4 matrices map a point (x, y, 0, 1) of the crop to the source image. Only version 2 of each
op is supported. The runtime hides the version of an op that it lacks, but version 1 has other ranks
and options, and is refused by those.
"""

import math
from dataclasses import dataclass

import numpy as np

from tflite_gl.abi.named_options import read_named
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, visits
from tflite_gl.errors import require
from tflite_gl.graph.algebra import reduce
from tflite_gl.graph.movement import concatenate, cut_axis, pad_axis, split, take_axis
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32
from tflite_gl.kernels.logical.views import strided
from tflite_gl.numerics.sampling import coordinate, sample_bilinearly

_LONGEST_SIDE = 2**11
_PHASES = np.pi / 2 * np.array([[1, 2, -1, 0], [0, 1, 2, -1]])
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


def _transformed(matrix: Value, points: Value) -> Value:
    """Applies the matrix to points [batch, ..., coordinates], and returns their new x and y."""
    batch, *between, _ = points.shape
    require(matrix.shape[-2:] == (4, 4) and matrix.size == 16 * batch, "it has no 4×4 matrix")
    a, b, shift = (
        matrix.view(
            strided((batch, math.prod(between), 2), (16, 0, 4), column), (batch, *between, 2)
        )
        for column in (0, 1, 3)
    )
    return a * coordinate(points, 0, 2) + b * coordinate(points, 1, 2) + shift


@visits("Landmarks2TransformMatrix", FLOAT, max_version=2, limits=_SECOND_VERSION, custom=True)
def visit_landmarks_to_transform_matrix_operator(node: Node) -> Value:
    """Computes the matrix of a crop that encloses a subset of the landmarks.

    The crop is rotated to follow the line between two landmarks.
    """
    (landmarks,), options = node.operands(), read_named(_CropOptions, node.info.custom_options)
    require(landmarks.shape[2:] == (3,) and landmarks.size, "its landmarks are not 3-D points")
    batch, count, _ = landmarks.shape

    def chosen(*indices: int) -> Value:
        require(indices and all(0 <= i < count for i in indices), "a landmark is out of range")
        return take_axis(landmarks, 1, node.builder.constant(indices, INT32))

    line = chosen(options.right_rotation_idx) - chosen(options.left_rotation_idx)
    slope = coordinate(line, 1, 1).apply(Function.ANGLE_OF, coordinate(line, 0, 1))
    # The unit vectors to the crop's right, bottom, left and top, as [batch, 2, 4].
    directions = (slope + (_PHASES - options.target_rotation_radians)).apply(Function.SINE)
    subset, (across, down) = chosen(*options.subset_idxs), split(directions, 1, [1, 1])
    distances = coordinate(subset, 0, 4) * across + coordinate(subset, 1, 4) * down
    sides = directions * reduce(distances, "maximum", [1])

    # Each column of the matrix is a weighted sum of the four sides. The columns are the step of one
    # pixel to the right, the step of one pixel down, zero, and the top left corner.
    (width, height), x, y = _size(options), options.scale_x, options.scale_y
    weights = np.array([
        [x / width, 0, 0, (1 - x) / 2],
        [0, y / height, 0, (1 - y) / 2],
        [-x / width, 0, 0, (1 + x) / 2],
        [0, -y / height, 0, (1 + y) / 2],
    ])  # fmt: skip
    rows = reduce(sides.reshape(batch, 2, 4, 1) * weights, "add", [2]).reshape(batch, 2, 4)
    return pad_axis(rows, 1, 0, 2) + np.diag([0, 0, 1, 1])


@visits(
    "TransformTensorBilinear", FLOAT, inputs=2, max_version=2, limits=_SECOND_VERSION, custom=True
)
def visit_transform_tensor_bilinear_operator(node: Node) -> Value:
    """Samples the crop from the image. Points beyond the outermost pixel centres give zero."""
    image, matrix = node.operands()
    require(image.rank == 4 and image.size, "it needs a 4-D image")
    batch, height, width, _ = image.shape
    columns, lines = _size(read_named(_CropSize, node.info.custom_options))
    centres = np.stack(np.meshgrid(np.arange(columns), np.arange(lines)), axis=-1) + 0.5
    grid = node.builder.constant(centres, FLOAT32).broadcast_to((batch, lines, columns, 2))
    points = _transformed(matrix, grid) - 0.5
    is_inside = reduce(
        (points >= 0) & (points <= np.array([width - 1, height - 1])), "minimum", [3]
    )
    return is_inside.choose(sample_bilinearly(image, points), 0)


@visits("TransformLandmarks", FLOAT, inputs=2, max_version=2, limits=_SECOND_VERSION, custom=True)
def visit_transform_landmarks_operator(node: Node) -> Value:
    """Maps landmarks from the crop back to the image. Their depth is unchanged."""
    landmarks, matrix = node.operands()
    require(landmarks.rank == 3 and landmarks.shape[2] in (2, 3), "its landmarks are not points")
    depths = cut_axis(landmarks, 2, range(2, landmarks.shape[2]))
    return concatenate([_transformed(matrix, landmarks), depths], 2)
