"""A detector for Frigate that runs its SSD models on the GPU. docs/recipes.md says how to use it.

It belongs in Frigate's `frigate/detectors/plugins/`, where Frigate finds it by its classes.
"""

import logging
from typing import ClassVar, Literal

import numpy as np
from frigate.detectors.detection_api import DetectionApi
from frigate.detectors.detector_config import BaseDetectorConfig, ModelTypeEnum
from frigate.detectors.detector_utils import Interpreter, tflite_detect_raw, tflite_init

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
    num_threads: int = 3


class OpenGlDetector(DetectionApi):
    type_key = DETECTOR_KEY
    supported_models: ClassVar = [ModelTypeEnum.ssd]

    def __init__(self, detector_config: OpenGlDetectorConfig):
        super().__init__(detector_config)
        # Each detector has a process of its own, so this reaches no other model.
        delegate = tflite_gl.enable(
            device=detector_config.device,
            precision=detector_config.precision,
            only_if_faster=detector_config.only_if_faster,
        )
        interpreter = Interpreter(
            model_path=detector_config.model.path, num_threads=detector_config.num_threads
        )
        tflite_init(self, interpreter)
        # Frigate restarts a detector that spends ten seconds on a frame, as a first one may.
        (picture,) = self.tensor_input_details
        self.detect_raw(np.zeros(picture["shape"], picture["dtype"]))
        logger.info("%s", delegate.report())

    def detect_raw(self, tensor_input: np.ndarray) -> np.ndarray:
        return tflite_detect_raw(self, tensor_input)
