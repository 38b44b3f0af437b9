"""Puts SSD and YOLO behind one interface, which takes a frame and gives boxes in its pixels."""

from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import numpy as np
from yolo import UnknownModelError, Yolo, read_export_metadata

from common import open_model
from tflite_gl import GLDelegate

LETTERBOX_GREY = 114


class Detection(NamedTuple):
    corners: np.ndarray
    """[[left, top], [right, bottom]]"""
    label: int
    score: float


class Detector:
    """Runs an SSD with TFLite's post-processing op, or a YOLO as Ultralytics exports it."""

    def __init__(
        self, model: Path, delegate: GLDelegate, min_score: float, labels: list[str] | None = None
    ) -> None:
        """Compiles the model. Raises UnknownModelError if its outputs cannot be decoded."""
        interpreter = open_model(model, [delegate])
        self._delegate, self._runner = delegate, delegate.runner(interpreter)
        interpreter.allocate_tensors()  # an SSD's outputs have no shapes before this
        signature = interpreter.get_signature_runner() if interpreter.get_signature_list() else None
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        shape, self._min_score = inputs[0]["shape"].tolist(), min_score
        if len(inputs) > 1 or len(shape) != 4 or shape[0] != 1:
            raise UnknownModelError("its input is not one image")
        self._input = next(iter(signature.get_input_details())) if signature else inputs[0]["name"]
        self._size = tuple(shape[:1:-1] if shape[1] == 3 else shape[2:0:-1])
        self._quantization = {each["shape"].size: each["quantization"] for each in outputs}
        shapes, metadata = [each["shape"].tolist() for each in outputs], read_export_metadata(model)
        if not metadata and sorted(map(len, shapes)) == [1, 2, 2, 3]:
            is_float = inputs[0]["dtype"] == np.float32
            self._yolo, self._preparing = None, {"mean": 127.5, "std": 127.5} if is_float else {}
        else:
            self._yolo = Yolo(metadata, self._size, shapes)
            self._preparing = {"fit": "letterbox", "fill": LETTERBOX_GREY, "std": 255}
        blank = self._outputs_of(self.submit(np.zeros((2, 2, 3), np.uint8))[0])
        if self._yolo:
            self._yolo.check_for_extras(blank, len(labels or ()))
        self.labels = labels or (self._yolo.names if self._yolo else [])

    def submit(self, pixels: np.ndarray) -> tuple[Future, object]:
        """Starts on a frame as OpenCV decodes it, and returns the arguments for `finish`."""
        image = self._delegate.frame(pixels, "bgr").to_tensor(self._size, **self._preparing)
        return self._runner.submit(**{self._input: image}), image

    def finish(self, future: Future, image) -> list[Detection]:
        """Waits for a frame's result, and returns the objects in it."""
        outputs = self._outputs_of(future)
        if self._yolo:
            corners, labels, scores = self._yolo.decode(outputs, self._min_score)
        else:
            corners, labels, scores = _decode_ssd(outputs, self._size)
        corners = image.to_frame(corners.reshape(-1, 2, 2))
        found = zip(corners, labels.astype(int).tolist(), scores.tolist(), strict=True)
        return [Detection(*each) for each in found if each[2] >= self._min_score]

    def _outputs_of(self, future: Future) -> list[np.ndarray]:
        def dequantized(output: np.ndarray) -> np.ndarray:
            scale, zero_point = self._quantization[output.ndim]
            return (output.astype(np.float32) - zero_point) * scale if scale else output

        return list(map(dequantized, future.result().values()))


def _decode_ssd(outputs: list[np.ndarray], size: tuple[int, int]):
    """Returns the boxes' corners in the input's pixels, their classes and their scores."""
    # TensorFlow 2 exports them in another order.
    boxes, labels, scores, count = (
        outputs if outputs[0].ndim == 3 else (outputs[n] for n in (1, 3, 0, 2))
    )
    count = int(count.item())
    corners = boxes[0, :count][:, [1, 0, 3, 2]] * np.tile(size, 2)
    return corners, labels[0, :count], scores[0, :count]
