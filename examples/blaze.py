"""Decodes MediaPipe's face and palm detectors, which are SSDs with keypoints in one layout."""

from typing import NamedTuple

import numpy as np

from common import image_input

# For each of a model's two grids, the stride in pixels and the number of anchors in a cell.
GRIDS = ((8, 2), (16, 6))
MIN_SCORE, MAX_OVERLAP = 0.5, 0.3


class Detection(NamedTuple):
    box: np.ndarray
    """The box's left, top, right and bottom, in the frame's pixels."""
    keypoints: np.ndarray
    """The (x, y) of each keypoint, in the frame's pixels."""
    score: float


class BlazeDetector:
    """Runs a detector whose input is `(pixel - mean) / std`."""

    def __init__(self, runner, mean: float, std: float) -> None:
        self._runner, self._mean, self._std = runner, mean, std
        self._input, self._size = image_input(runner)
        self._anchors = anchor_centres(*self._size)

    def detect(self, frame) -> list[Detection]:
        """Returns the best detections first. Each is the weighted mean of overlapping boxes."""
        image = frame.to_tensor(self._size, fit="letterbox", mean=self._mean, std=self._std)
        offsets, logits = self._runner.run(**{self._input: image}).values()
        scores = 1 / (1 + np.exp(-logits.reshape(-1).clip(-50, 50)))
        likely = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= MIN_SCORE)]
        # Each anchor has a centre, a size, and then the keypoints.
        pairs, scores = offsets.reshape(len(self._anchors), -1, 2)[likely], scores[likely]
        points = pairs + self._anchors[likely, None]
        boxes = np.hstack([image.to_frame(points[:, 0] + n * pairs[:, 1] / 2) for n in (-1, 1)])
        keypoints = image.to_frame(points[:, 2:])
        left, found = list(range(len(scores))), []
        while left:
            best, *rest = left
            same = [best, *(i for i in rest if overlap(boxes[best], boxes[i]) > MAX_OVERLAP)]
            means = (np.average(each[same], 0, scores[same]) for each in (boxes, keypoints))
            found.append(Detection(*means, float(scores[best])))
            left = [index for index in rest if index not in same]
        return found


def anchor_centres(width: int, height: int) -> np.ndarray:
    centres = []
    for stride, anchors in GRIDS:
        ys, xs = (np.indices((height // stride, width // stride)).reshape(2, -1) + 0.5) * stride
        centres.append(np.stack([xs, ys], axis=1).repeat(anchors, axis=0))
    return np.concatenate(centres)


def overlap(box: np.ndarray, other: np.ndarray) -> float:
    """Returns the intersection over union of two boxes."""
    shared = np.prod(np.maximum(np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2]), 0))
    return shared / (np.prod(box[2:] - box[:2]) + np.prod(other[2:] - other[:2]) - shared)
