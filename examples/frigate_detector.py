"""A detector for Frigate that runs SSD and YOLO on the GPU. docs/recipes.md says how to use it.

It belongs in Frigate's `frigate/detectors/plugins/`, where Frigate finds it by its classes.
"""

import logging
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
        # Each detector has a process of its own, so this reaches no other model.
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
        # Frigate restarts a detector that spends ten seconds on a frame, as a first one may.
        (image,) = self.tensor_input_details
        self._is_yolo = detector_config.model.model_type == ModelTypeEnum.yologeneric
        self.detect_raw(np.zeros(image["shape"], np.uint8 if self._is_yolo else image["dtype"]))
        logger.info("%s", delegate.report())

    def detect_raw(self, tensor_input: np.ndarray) -> np.ndarray:
        if not self._is_yolo:
            return tflite_detect_raw(self, tensor_input)
        (image,), (output,) = self.tensor_input_details, self.interpreter.get_output_details()
        self.interpreter.set_tensor(image["index"], _for_yolo(tensor_input, image))
        self.interpreter.invoke()
        scale, zero_point = output["quantization"]
        rows = self.interpreter.get_tensor(output["index"]).astype(np.float32)
        rows = (rows - zero_point) * (scale or 1)
        # Ultralytics exports boxes as fractions, and Frigate takes them in pixels.
        if rows[0, :4].max() < 2:
            rows[0, :4] *= np.array([[self.width], [self.height]] * 2)
        return post_process_yolo([rows], self.width, self.height)


def _for_yolo(pixels: np.ndarray, detail: dict) -> np.ndarray:
    """From bytes, or from the 0 to 1 of `input_dtype: float`."""
    values = pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels
    if values.shape != tuple(detail["shape"]):
        values = values.transpose(0, 3, 1, 2)
    scale, zero_point = detail["quantization"]
    if scale:
        limits = np.iinfo(detail["dtype"])
        values = np.clip(np.round(values / scale) + zero_point, limits.min, limits.max)
    return np.ascontiguousarray(values, detail["dtype"])
