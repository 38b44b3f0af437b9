"""Test cases for MediaPipe's landmark ops, which no stock runtime has."""

import numpy as np
from flatbuffers import flexbuffers

from kit.data import values
from kit.models import single
from support.cases.custom import resampled
from support.cases.registry import Case, case

WIDTH, HEIGHT = 7, 5


def _graph(op, *inputs, **options):
    options |= {"output_width": WIDTH, "output_height": HEIGHT}
    return single(op, *inputs, version=2, custom=bytes(flexbuffers.Dumps(options)))


def _affine(turn=0, scale=(1, 1), shift=(0, 0)):
    matrix = np.eye(4)
    matrix[:2, :2] = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) * scale
    matrix[:2, 3] = shift
    return matrix


MATRICES = np.float32([_affine(0.4, (1.1, 0.7), (1.3, -0.6)), _affine(-2, (0.6, 1.2), (3.1, 7.2))])
# Round the matrices, so that float32 holds the positions exactly.
MATRICES = np.round(MATRICES * 256) / 256


def _applied(points):
    """Applies MATRICES to points of shape [batch, ..., 2]."""
    whole = np.concatenate([points, np.broadcast_to([0, 1], points.shape)], -1)
    return np.einsum("bij,b...j->b...i", MATRICES[:, :2], whole)


@case("Landmarks2TransformMatrix")
def _matrix(op, dtype):
    landmarks, subset, scale = values((2, 11, 3), low=0, high=9), [0, 9, 3, 4, 7], (1.5, 1.25)
    expected = []
    for points in landmarks[..., 0] + 1j * landmarks[..., 1].astype(complex):
        turn = np.angle(points[6] - points[2]) - 0.25
        upright = (points[subset] * np.exp(-1j * turn)).view(float).reshape(-1, 2)
        centre, size = (upright.min(0) + upright.max(0)) / 2, np.ptp(upright, axis=0) * scale
        crop = _affine(scale=size / (WIDTH, HEIGHT)) @ _affine(shift=(-WIDTH / 2, -HEIGHT / 2))
        expected.append(_affine(turn) @ _affine(shift=centre) @ crop)
    options = {"left_rotation_idx": 2, "right_rotation_idx": 6, "target_rotation_radians": 0.25}
    graph = _graph(op, landmarks, subset_idxs=subset, scale_x=scale[0], scale_y=scale[1], **options)
    return Case(graph, np.float32(expected))


@case("TransformTensorBilinear")
def _crop(op, dtype):
    image = values((2, 7, 9, 5))
    centres = np.stack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), -1) + 0.5
    places = _applied(np.stack([centres] * 2)) - 0.5
    inside = ((places >= 0) & (places <= (8, 6))).all(-1, keepdims=True)
    return Case(_graph(op, image, MATRICES), np.float32(resampled(image, places) * inside))


@case("TransformLandmarks")
def _landmarks(op, dtype):
    landmarks = values((2, 5, 3))
    expected = np.concatenate([_applied(landmarks[..., :2]), landmarks[..., 2:]], -1)
    return Case(_graph(op, landmarks, MATRICES), np.float32(expected))
