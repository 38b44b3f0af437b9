"""Recognizes the layout of a YOLO export's output, and decodes its boxes.

| Export | Output | Values of one box |
|---|---|---|
| YOLOv8 and later | [1, values, boxes] | centre, size, class scores, extras |
| YOLOv5 | [1, boxes, values] | centre, size, objectness, class scores, extras |
| End-to-end, or with NMS | [1, boxes, values] | corners, score, class, extras |

The extras are a pose model's keypoints or a segmentation model's mask coefficients. Only the
export's metadata tells where the class scores end and the extras begin.
"""

import ast
import contextlib
import json
import math
import re
import zipfile
from enum import Enum
from pathlib import Path

import cv2
import numpy as np

MAX_OVERLAP, MAX_METADATA_BYTES, MAX_FINISHED_BOXES = 0.5, 2**20, 1000
STRIDES = [(8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)]
ANCHORS_PER_CELL = 3  # in YOLOv5
COCO_POSE_VALUES = 4 + 1 + 17 * 3
Layout = Enum("Layout", "V8 V5 END_TO_END")


class UnknownModelError(ValueError):
    """The model's outputs cannot be decoded. The message says what kind of model it is."""


def read_export_metadata(model: Path) -> dict:
    """Returns the dict that Ultralytics zips onto the end of an export, or an empty one."""
    errors = (OSError, zipfile.BadZipFile, IndexError, SyntaxError, ValueError)
    with contextlib.suppress(*errors), zipfile.ZipFile(model) as archive:
        name = "metadata.json" if "metadata.json" in archive.namelist() else archive.namelist()[0]
        text = archive.open(name).read(MAX_METADATA_BYTES).decode()
        metadata = json.loads(text) if name.endswith(".json") else ast.literal_eval(text)
        if isinstance(metadata, dict) and isinstance(metadata.get("names"), dict | list):
            return metadata
    return {}


class Yolo:
    """Decodes one export's output. Raises UnknownModelError for a kind that it cannot decode."""

    def __init__(self, metadata: dict, size: tuple[int, int], shapes: list[list[int]]) -> None:
        """Recognizes the layout from the input's width and height, and the outputs' shapes."""
        task, names = metadata.get("task", "detect"), metadata.get("names", [])
        if task == "obb":
            raise UnknownModelError("it is an OBB model, whose boxes are rotated")
        if task not in ("detect", "pose", "segment"):
            raise UnknownModelError(f"it is a YOLO for the task {task!r}, which has no boxes")
        if re.search(r"RTDETRDecoder|Ultralytics rt-?detr", str(metadata), re.IGNORECASE):
            raise UnknownModelError("it is an RT-DETR")
        ranks = sorted(map(len, shapes))
        if ranks == [3, 4] and not names:
            raise UnknownModelError("it looks like a segmentation model, but has no metadata")
        if ranks not in ([3], [3, 4]):
            raise UnknownModelError(f"its outputs {shapes} are neither an SSD's nor a YOLO's")
        self.names = [str(name) for name in (names.values() if isinstance(names, dict) else names)]
        self._size = size
        self._layout = _layout_of(next(s for s in shapes if len(s) == 3), size, metadata)

    def check_for_extras(self, outputs: list[np.ndarray], label_count: int) -> None:
        """Refuses a model with no metadata whose result for a blank frame is not all scores."""
        rows = self._rows(outputs)
        if self.names or self._layout is Layout.END_TO_END:
            return
        # Keypoints and angles are far from zero in most boxes, and scores are not.
        are_scores = (
            (np.abs(rows[:, 4:] - 0.5) < 0.51).all()
            and np.median(self._class_scores(rows), axis=0).max() < 0.25
            and (rows.shape[1] != COCO_POSE_VALUES or label_count == COCO_POSE_VALUES - 4)
        )
        if not are_scores:
            raise UnknownModelError("it looks like a pose or OBB model, but has no metadata")

    def decode(self, outputs: list[np.ndarray], min_score: float):
        """Returns the boxes' corners in the input's pixels, their classes and their scores."""
        rows = self._rows(outputs)
        if self._layout is Layout.END_TO_END:
            corners, scores, labels = rows[:, :4], rows[:, 4], rows[:, 5].round()
            return corners * self._scale((corners[:, :2] + corners[:, 2:]) / 2), labels, scores
        class_scores = self._class_scores(rows)
        # In OpenCV's NMS, a box of negative size would suppress boxes that it does not touch.
        likely = (class_scores.max(axis=1) >= min_score) & (rows[:, 2:4] > 0).all(axis=1)
        labels, scores = class_scores[likely].argmax(axis=1), class_scores[likely].max(axis=1)
        centres, sizes = np.hsplit(rows[likely, :4] * self._scale(rows[:, :2]), 2)
        starts = centres - sizes / 2
        boxes = np.hstack([starts, sizes]).tolist()
        kept = list(
            cv2.dnn.NMSBoxesBatched(boxes, scores.tolist(), labels.tolist(), 0, MAX_OVERLAP)
        )
        return np.hstack([starts, starts + sizes])[kept], labels[kept], scores[kept]

    def _rows(self, outputs: list[np.ndarray]) -> np.ndarray:
        """Returns a matrix with one row for each box."""
        output = next(each[0] for each in outputs if each.ndim == 3)
        return output.T if self._layout is Layout.V8 else output

    def _class_scores(self, rows: np.ndarray) -> np.ndarray:
        classes = slice(len(self.names) or None)
        if self._layout is Layout.V5:
            return rows[:, 4:5] * rows[:, 5:][:, classes]
        return rows[:, 4:][:, classes]

    def _scale(self, centres: np.ndarray) -> np.ndarray:
        """Returns the factors that turn a box into pixels. Most exports give fractions."""
        # Unused rows are zero, and a stray box can lie far outside the frame.
        are_fractions = centres.any() and np.median(centres[centres != 0]) < 2
        return np.tile(self._size if are_fractions else (1, 1), 2)


def _layout_of(shape: list[int], size: tuple[int, int], metadata: dict) -> Layout:
    _, first, second = shape
    cells = {
        sum(math.prod(math.ceil(side / stride) for side in size) for stride in strides)
        for strides in STRIDES
    }
    if metadata.get("end2end") or metadata.get("args", {}).get("nms"):
        return Layout.END_TO_END
    if second in cells:
        return Layout.V8
    # YOLOv5's own exporter names no task.
    if "task" not in metadata and (metadata or first / ANCHORS_PER_CELL in cells):
        return Layout.V5
    if 4 < first < second:
        return Layout.V8
    if second == 6 and first <= MAX_FINISHED_BOXES:
        return Layout.END_TO_END
    raise UnknownModelError(f"its output {shape} is not YOLOv5's, YOLOv8's or an end-to-end one's")
