"""A detector for Frigate that runs SSD and YOLO on the GPU. docs/recipes.md says how to use it.

It belongs in Frigate's `frigate/detectors/plugins/`, where Frigate finds it by its classes.
"""

import ast
import contextlib
import json
import logging
import zipfile
from typing import ClassVar, Literal

import numpy as np
from frigate.detectors.detection_api import DetectionApi
from frigate.detectors.detector_config import BaseDetectorConfig, ModelTypeEnum
from frigate.detectors.detector_utils import Interpreter, tflite_detect_raw, tflite_init
from frigate.util.model import post_process_yolo

import tflite_gl

logger = logging.getLogger(__name__)

# Frigate gives its own CPU model to a detector whose key ends like this.
DETECTOR_KEY = "opengl_tfl"
COCO_POSE_VALUES = 4 + 1 + 17 * 3


class OpenGlDetectorConfig(BaseDetectorConfig):
    """Runs TensorFlow Lite models on any OpenGL ES 3.1 GPU, through tflite-gl."""

    type: Literal[DETECTOR_KEY]
    device: int | str | None = None
    precision: Literal["fp32", "fp16", "fast"] = "fp32"
    only_if_faster: bool = False
    prefer: Literal["latency", "cpu_time"] = "latency"
    num_threads: int = 3


class OpenGlDetector(DetectionApi):
    type_key = DETECTOR_KEY
    supported_models: ClassVar = [ModelTypeEnum.ssd, ModelTypeEnum.yologeneric]

    def __init__(self, detector_config: OpenGlDetectorConfig):
        super().__init__(detector_config)
        # Each detector has its own process, so this affects no other model.
        delegate = tflite_gl.enable(
            device=detector_config.device,
            precision=detector_config.precision,
            only_if_faster=detector_config.only_if_faster,
            prefer=detector_config.prefer,
        )
        interpreter = Interpreter(
            model_path=detector_config.model.path, num_threads=detector_config.num_threads
        )
        tflite_init(self, interpreter)
        # Compile on a blank frame now. Frigate restarts a detector that takes ten seconds on one.
        (image,), path = self.tensor_input_details, detector_config.model.path
        self._is_yolo = detector_config.model.model_type == ModelTypeEnum.yologeneric
        if not self._is_yolo:
            self.detect_raw(np.zeros(image["shape"], image["dtype"]))
        elif kind := _unsupported_kind(path, self._run_yolo(np.zeros(image["shape"], np.uint8))):
            raise ValueError(
                f"{path} is {kind}. yolo-generic needs a detection model of YOLOv8 or later "
                "(or YOLOv5u), exported without NMS and without an end-to-end head."
            )
        logger.info("%s", delegate.report())

    def detect_raw(self, tensor_input: np.ndarray) -> np.ndarray:
        if not self._is_yolo:
            return tflite_detect_raw(self, tensor_input)
        (rows,) = self._run_yolo(tensor_input)
        # Ultralytics exports boxes as fractions, and Frigate takes them in pixels.
        if np.median(rows[0, :2]) < 2:
            rows[0, :4] *= np.array([[self.width], [self.height]] * 2)
        return post_process_yolo([rows], self.width, self.height)

    def _run_yolo(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Returns the model's outputs as floats."""
        (image,), outputs = self.tensor_input_details, []
        self.interpreter.set_tensor(image["index"], _yolo_input(pixels, image))
        self.interpreter.invoke()
        for detail in self.interpreter.get_output_details():
            scale, zero_point = detail["quantization"]
            values = self.interpreter.get_tensor(detail["index"]).astype(np.float32)
            outputs.append((values - zero_point) * (scale or 1))
        return outputs


def _unsupported_kind(path: str, blank: list[np.ndarray]) -> str | None:
    """Names the kind of a YOLO that Frigate would misread, given its outputs for a blank frame.

    Frigate reads one output of shape [1, 4 + classes, boxes].
    """
    metadata, shapes = {}, [list(output.shape) for output in blank]
    # Ultralytics zips its metadata onto the end of the model, as JSON or as a Python literal.
    errors = (zipfile.BadZipFile, IndexError, SyntaxError, TypeError, ValueError)
    with contextlib.suppress(*errors), zipfile.ZipFile(path) as archive:
        name = archive.namelist()[-1]
        parse = json.loads if name.endswith(".json") else ast.literal_eval
        metadata = dict(parse(archive.open(name).read(2**20).decode()))
    if metadata.get("task", "detect") != "detect":
        return f"a YOLO for the task {metadata['task']!r}"
    if list(map(len, shapes)) != [3]:
        return f"a segmentation model or no YOLO, with the outputs {shapes}"
    _, values, boxes = shapes[0]
    if not 4 < values < boxes:
        return f"a YOLOv5, an end-to-end model or an RT-DETR, with the output {shapes[0]}"
    # Keypoints and angles are far from zero in most boxes, and scores are not.
    scores = blank[0][0, 4:]
    has_extras = scores.min() < -0.01 or np.median(scores, axis=1).max() > 0.25
    if not metadata and (has_extras or values == COCO_POSE_VALUES):
        return "probably a pose or OBB model, and has no metadata that says otherwise"
    return None


def _yolo_input(pixels: np.ndarray, detail: dict) -> np.ndarray:
    """Converts a frame of bytes, or of floats from 0 to 1, to the model's layout and type."""
    values = pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels
    if values.shape != tuple(detail["shape"]):
        values = values.transpose(0, 3, 1, 2)
    scale, zero_point = detail["quantization"]
    if scale:
        limits = np.iinfo(detail["dtype"])
        values = np.clip(np.round(values / scale) + zero_point, limits.min, limits.max)
    return np.ascontiguousarray(values, detail["dtype"])
