"""SSD and YOLO behind one interface: from a frame to boxes in its pixels."""

import sys
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from common import open_model
from tflite_gl import GLDelegate

MAX_OVERLAP, YOLO_BARS = 0.5, 114


class Detection(NamedTuple):
    corners: np.ndarray
    """[[left, top], [right, bottom]]"""
    label: int
    score: float


class Detector:
    """An SSD with TFLite's post-processing op, or a YOLO as Ultralytics exports it."""

    def __init__(self, model: Path, delegate: GLDelegate, min_score: float) -> None:
        interpreter = open_model(model, [delegate])
        self._delegate, self._runner = delegate, delegate.runner(interpreter)
        signature = interpreter.get_signature_runner() if interpreter.get_signature_list() else None
        inputs, self._outputs = interpreter.get_input_details(), interpreter.get_output_details()
        shape, self._min_score = inputs[0]["shape"].tolist(), min_score
        if len(inputs) > 1 or len(shape) != 4 or len(self._outputs) not in (1, 4):
            sys.exit(f"{model} is neither an SSD nor a YOLO.")
        self._input = next(iter(signature.get_input_details())) if signature else inputs[0]["name"]
        self._size = tuple(shape[:1:-1] if shape[1] == 3 else shape[2:0:-1])
        if len(self._outputs) == 1:
            self._preparing = {"fit": "letterbox", "fill": YOLO_BARS, "std": 255}
        else:
            is_float = inputs[0]["dtype"] == np.float32
            self._preparing = {"mean": 127.5, "std": 127.5} if is_float else {}

    def submit(self, pixels: np.ndarray) -> tuple[Future, object]:
        """Takes a frame as OpenCV decodes it, and gives what `finish` needs."""
        image = self._delegate.frame(pixels, "bgr").to_tensor(self._size, **self._preparing)
        return self._runner.submit(**{self._input: image}), image

    def finish(self, future: Future, image) -> list[Detection]:
        outputs = list(future.result().values())
        corners, labels, scores = self._of_yolo(*outputs) if len(outputs) == 1 else _of_ssd(outputs)
        is_fraction = len(outputs) > 1 or np.abs(corners).max(initial=0) < 2
        corners = image.to_frame(corners.reshape(-1, 2, 2) * (self._size if is_fraction else 1))
        found = zip(corners, labels.astype(int).tolist(), scores.tolist(), strict=True)
        return [Detection(*each) for each in found if each[2] >= self._min_score]

    def _of_yolo(self, output: np.ndarray):
        scale, zero_point = self._outputs[0]["quantization"]
        rows = (output[0].astype(np.float32) - zero_point) * scale if scale else output[0]
        if rows.shape[1] == 6 < rows.shape[0]:  # it has done its own suppression
            return rows[:, :4], rows[:, 5], rows[:, 4]
        rows = rows[:, rows[4:].max(axis=0) >= self._min_score].T
        starts, sizes = rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]
        labels, scores = rows[:, 4:].argmax(axis=1), rows[:, 4:].max(axis=1)
        boxes = np.hstack([starts, sizes]).tolist()
        kept = list(
            cv2.dnn.NMSBoxesBatched(boxes, scores.tolist(), labels.tolist(), 0, MAX_OVERLAP)
        )
        return np.hstack([starts, starts + sizes])[kept], labels[kept], scores[kept]


def _of_ssd(outputs: list[np.ndarray]):
    # TensorFlow 2 exports them in another order.
    boxes, labels, scores, count = (
        outputs if outputs[0].ndim == 3 else (outputs[n] for n in (1, 3, 0, 2))
    )
    count = int(count.item())
    return boxes[0, :count][:, [1, 0, 3, 2]], labels[0, :count], scores[0, :count]
