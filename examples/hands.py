"""Tracks hands with MediaPipe's two models, and with the regions and thresholds of its own graph.

The palm detector finds a hand once. After that, the hand's landmarks in one frame say where to crop
the next, so the detector runs only while a hand is missing.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from blaze import BlazeDetector, Detection, overlap
from common import image_input

MIN_PRESENCE, MAX_OVERLAP = 0.5, 0.5
WRIST, PALM_MIDDLE_KNUCKLE = 0, 2
# The landmarks of the index, middle and ring fingers' knuckles, and their weights in a hand's axis.
KNUCKLES, KNUCKLE_WEIGHTS = [5, 9, 13], [1, 2, 1]
# The region follows these landmarks. It leaves out the fingers' ends, which move fast.
STEADY_LANDMARKS = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]


class Region(NamedTuple):
    """A rotated square of a frame, which `to_tensor` takes as its `roi`."""

    x: float
    y: float
    width: float
    height: float
    angle: float

    @property
    def box(self) -> np.ndarray:
        """The left, top, right and bottom that the region would have if it were not rotated."""
        return np.tile([self.x, self.y], 2) + np.array([-1, -1, 1, 1]) * self.width / 2


class Hand(NamedTuple):
    number: int
    """A hand keeps its number for as long as it is tracked."""
    is_right: bool
    """Whether it is a right hand, or a left one in a mirror."""
    landmarks: np.ndarray
    """The (x, y) in the frame of the wrist, and then of four joints for each finger."""
    region: Region
    """The crop in which the landmarks were found."""


class HandTracker:
    """Follows up to `most_hands` hands through the frames of one video."""

    def __init__(self, palm_runner, landmark_runner, most_hands: int) -> None:
        self._palms, self._runner = BlazeDetector(palm_runner, mean=0, std=255), landmark_runner
        self._input, self._size = image_input(landmark_runner)
        self._most_hands, self._numbers = most_hands, itertools.count(1)
        self._hands: list[Hand] = []

    def track(self, frame) -> list[Hand]:
        """Returns the hands in the video's next frame."""
        wanted = [(hand.number, region_of_landmarks(hand.landmarks)) for hand in self._hands]
        wanted = without_duplicates(wanted)
        if len(wanted) < self._most_hands:
            wanted += [(None, region_of_palm(palm)) for palm in self._palms.detect(frame)]
            wanted = without_duplicates(wanted)[: self._most_hands]
        self._hands = self._find_landmarks(frame, wanted) if wanted else []
        return self._hands

    def _find_landmarks(self, frame, wanted: list[tuple[int | None, Region]]) -> list[Hand]:
        crops = [frame.to_tensor(self._size, roi=region, std=255) for _, region in wanted]
        # The model takes one image, so the runner runs each crop in turn and joins the results.
        points, presence, handedness, _ = self._runner.run(**{self._input: crops}).values()
        return [
            Hand(
                number or next(self._numbers),
                bool(handedness[place, 0] > 0.5),
                crops[place].to_frame(points[place].reshape(-1, 3)[:, :2]),
                region,
            )
            for place, (number, region) in enumerate(wanted)
            if presence[place, 0] > MIN_PRESENCE
        ]


def without_duplicates(wanted: list[tuple[int | None, Region]]) -> list[tuple[int | None, Region]]:
    """Keeps the first of any regions that show the same hand."""
    kept = []
    for number, region in wanted:
        if all(overlap(region.box, other.box) <= MAX_OVERLAP for _, other in kept):
            kept.append((number, region))
    return kept


def region_of_palm(palm: Detection) -> Region:
    axes = upright_axes(palm.keypoints[WRIST], palm.keypoints[PALM_MIDDLE_KNUCKLE])
    start, end = palm.box.reshape(2, 2)
    return enlarged((start + end) / 2, end - start, axes, scale=2.6, shift=0.5)


def region_of_landmarks(landmarks: np.ndarray) -> Region:
    axes = upright_axes(landmarks[WRIST], np.average(landmarks[KNUCKLES], 0, KNUCKLE_WEIGHTS))
    upright = landmarks[STEADY_LANDMARKS] @ axes.T
    start, end = upright.min(axis=0), upright.max(axis=0)
    return enlarged((start + end) / 2 @ axes, end - start, axes, scale=2, shift=0.1)


def upright_axes(wrist: np.ndarray, knuckle: np.ndarray) -> np.ndarray:
    """Returns, as rows, the x and y axes of a crop in which the fingers point up."""
    x, y = knuckle - wrist
    angle = math.atan2(x, -y)
    return np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])


def enlarged(
    centre: np.ndarray, size: np.ndarray, axes: np.ndarray, scale: float, shift: float
) -> Region:
    """Moves a box towards the fingers by `shift` of its height, and grows it into a square."""
    side, angle = scale * max(size), math.atan2(axes[0, 1], axes[0, 0])
    return Region(*(centre - shift * size[1] * axes[1]), side, side, angle)
