"""Puts SSD and YOLO behind one interface, which takes a frame and gives boxes in its pixels."""

from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common import image_input, normalization_of, open_model
from yolo import Yolo, read_export_metadata

LETTERBOX_GREY = 114


class Detection(NamedTuple):
    corners: np.ndarray
    """The box as [[left, top], [right, bottom]], in the frame's pixels."""
    label: int
    score: float


class Detector:
    """Runs an SSD with TFLite's post-processing op, or a YOLO as Ultralytics exports it."""

    def __init__(
        self, model: Path, delegate, min_score: float, labels: list[str] | None = None
    ) -> None:
        """Compiles the model. Raises ValueError if it is not a detector that this can decode."""
        self._delegate, self._min_score = delegate, min_score
        self._runner = delegate.runner(open_model(model, [delegate]), dequantize=True)
        self._input, self._size = image_input(self._runner)
        self._preparing = {"fit": "letterbox", "fill": LETTERBOX_GREY, "std": 255}
        # An SSD's file does not hold its outputs' shapes, so a blank frame has to show them.
        blank = list(self.submit(np.zeros((2, 2, 3), np.uint8))[0].result().values())
        shapes, metadata = [list(each.shape) for each in blank], read_export_metadata(model)
        if not metadata and sorted(map(len, shapes)) == [1, 2, 2, 3]:
            self._yolo, self._preparing = None, normalization_of(self._runner, self._input)
        else:
            self._yolo = Yolo(metadata, self._size, shapes)
            self._yolo.check_for_extras(blank, len(labels or ()))
        self.labels = labels or (self._yolo.names if self._yolo else self._runner.labels) or []

    def submit(self, pixels: np.ndarray) -> tuple[Future, object]:
        """Starts on a frame as OpenCV decodes it, and returns the arguments for `finish`."""
        image = self._delegate.frame(pixels, "bgr").to_tensor(self._size, **self._preparing)
        return self._runner.submit(**{self._input: image}), image

    def finish(self, future: Future, image) -> list[Detection]:
        """Waits for a frame's result, and returns the objects in it."""
        outputs = list(future.result().values())
        if self._yolo:
            corners, labels, scores = self._yolo.decode(outputs, self._min_score)
        else:
            corners, labels, scores = _decode_ssd(outputs, self._size)
        corners = image.to_frame(corners.reshape(-1, 2, 2))
        found = zip(corners, labels.astype(int).tolist(), scores.tolist(), strict=True)
        return [Detection(*each) for each in found if each[2] >= self._min_score]


def _decode_ssd(outputs: list[np.ndarray], size: tuple[int, int]):
    """Returns the boxes' corners in the input's pixels, their classes and their scores."""
    # TensorFlow 2 exports them in another order.
    boxes, labels, scores, count = (
        outputs if outputs[0].ndim == 3 else (outputs[n] for n in (1, 3, 0, 2))
    )
    count = int(count.item())
    corners = boxes[0, :count][:, [1, 0, 3, 2]] * np.tile(size, 2)
    return corners, labels[0, :count], scores[0, :count]
