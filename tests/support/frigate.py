"""A stand-in for the part of Frigate 0.18 that a detector meets. Frigate is not on PyPI."""

import abc
import enum
import sys
from types import ModuleType, SimpleNamespace

import numpy as np

from support.running import Interpreter

MODEL_TYPES = {"ssd": "ssd", "yologeneric": "yolo-generic"}


class DetectionApi(abc.ABC):
    @abc.abstractmethod
    def __init__(self, detector_config):
        self.height, self.width = detector_config.model.height, detector_config.model.width

    @abc.abstractmethod
    def detect_raw(self, tensor_input): ...


class Config:
    def __init__(self, **fields):
        vars(self).update(fields)


def tflite_init(detector, interpreter):
    interpreter.allocate_tensors()
    detector.interpreter = interpreter
    detector.tensor_input_details = interpreter.get_input_details()


def tflite_detect_raw(detector, image):
    """Returns rows of a class, a score and a box. Like Frigate, it reads through tensor views."""
    interpreter = detector.interpreter
    interpreter.set_tensor(detector.tensor_input_details[0]["index"], image)
    interpreter.invoke()
    views = (interpreter.tensor(each["index"])()[0] for each in interpreter.get_output_details())
    boxes, classes, scores, count = views
    found = np.column_stack([classes, scores, boxes])[: int(count)]
    found = found[found[:, 1] >= 0.4][:20]
    return np.pad(found, ((0, 20 - len(found)), (0, 0)))


def post_process_yolo(outputs, width, height):
    """Converts a YOLO's output in pixels to Frigate's rows. Unlike Frigate's, it does no NMS."""
    (rows,) = (output[0].T for output in outputs)
    rows = rows[rows[:, 4:].max(axis=1) > 0.4]
    centres, sizes = (rows[:, pair] / (height, width) for pair in ([1, 0], [3, 2]))
    classes, scores = rows[:, 4:].argmax(axis=1), rows[:, 4:].max(axis=1)
    found = np.column_stack([classes, scores, centres - sizes / 2, centres + sizes / 2])
    return np.pad(found, ((0, 20 - len(found)), (0, 0)))


def create_detector(config):
    (kind,) = (kind for kind in DetectionApi.__subclasses__() if kind.type_key == config.type)
    return kind(config)


def install():
    modules = {
        "": {"create_detector": create_detector},
        ".detection_api": {"DetectionApi": DetectionApi},
        ".detector_config": {
            "BaseDetectorConfig": type("BaseDetectorConfig", (Config,), {}),
            "ModelConfig": Config,
            "ModelTypeEnum": enum.Enum("ModelTypeEnum", MODEL_TYPES, type=str),
        },
        ".detector_utils": {
            "Interpreter": Interpreter,
            "tflite_init": tflite_init,
            "tflite_detect_raw": tflite_detect_raw,
        },
    }
    sys.modules["frigate.util.model"] = SimpleNamespace(post_process_yolo=post_process_yolo)
    for suffix, names in modules.items():
        module = sys.modules[f"frigate.detectors{suffix}"] = ModuleType(suffix)
        vars(module).update(names)
