"""Tests detect_objects.py and the Frigate detector on each layout that Ultralytics exports."""

import importlib
import io
import json
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

from detectors import Detector
from kit.data import tensor
from kit.models import Graph, const
from support import frigate
from tflite_gl import GLDelegate
from yolo import UnknownModelError

WIDTH, HEIGHT, CELLS = 128, 64, 168
CORNERS, BOX = [16, 8, 48, 40], [32 / WIDTH, 24 / HEIGHT, 32 / WIDTH, 32 / HEIGHT]
KEYPOINTS, MASKS, PROTOTYPES = [0.6, 0.7, 0.95] * 17, [3, -2] * 16, np.ones((32, 16, 32))
NAMES = {0: "cat", 1: "dog"}


def rows(count, found, background):
    """Returns `count` boxes, of which only the sixth is an object."""
    return np.float32([background] * 5 + [found] + [background] * (count - 6))


def v8(extras=(), scores=(0.1, 0.8)):
    return rows(CELLS, [*BOX, *scores, *extras], [*[0.5] * 4, *[0] * len(scores), *extras]).T


def v5(extras=(), scores=(0.1, 0.8)):
    """Returns YOLOv5's rows. The background boxes are huge, and have a high class score."""
    return rows(3 * CELLS, [*BOX, 1, *scores, *extras], [0.5, 0.5, 3, 3, 0.01, *scores, *extras])


def finished(extras=(), corners=CORNERS):
    return rows(300, [*corners, 0.8, 1, *extras], [0] * (6 + len(extras)))


def export(task, **more):
    return "metadata.json", json.dumps({"task": task, "names": NAMES, **more})


V5_EXPORT = "meta.txt", str({"stride": 32, "names": NAMES})
OLD_POSE_EXPORT = "temp_meta.txt", str({"task": "pose", "names": NAMES})
# Each kind has its outputs, its metadata, and the words with which Frigate's detector refuses it.
DECODED = {
    "v8": ([v8()], export("detect"), None),
    "v8 with no metadata": ([v8()], None, None),
    "52 classes": ([v8([0] * 50)], export("detect", names=["cat", "dog", *"x" * 50]), None),
    "v5": ([v5()], V5_EXPORT, "YOLOv5"),
    "v5 with no metadata": ([v5()], None, "YOLOv5"),
    "v5 segmentation": ([PROTOTYPES, v5(MASKS)], V5_EXPORT, "segmentation"),
    "pose": ([v8(KEYPOINTS)], export("pose"), "'pose'"),
    "older pose": ([v8(KEYPOINTS)], OLD_POSE_EXPORT, "'pose'"),
    "segmentation": ([v8(MASKS), PROTOTYPES], export("segment"), "'segment'"),
    "end-to-end": ([finished()], export("detect", end2end=True), "end-to-end"),
    "end-to-end with no metadata": ([finished()], None, "end-to-end"),
    "end-to-end pose": ([finished(KEYPOINTS)], export("pose", end2end=True), "'pose'"),
    "NMS in fractions": (
        [finished(corners=np.divide(CORNERS, [WIDTH, HEIGHT] * 2))],
        export("detect", args={"nms": True}),
        "end-to-end",
    ),
}
REFUSED = {
    "OBB": ([v8([0.7])], export("obb"), "(?i)obb"),
    "OBB with no metadata": ([v8([0.7])], None, "OBB"),
    "pose with no metadata": ([v8(KEYPOINTS)], None, "pose"),
    "COCO pose with no metadata": ([v8([0] * 51, [0.8])], None, "pose"),
    "segmentation with no metadata": ([v8(MASKS), PROTOTYPES], None, "segmentation"),
    "classification": ([np.ones(2)], export("classify"), "'classify'"),
    "RT-DETR": ([finished()], export("detect", head="RTDETRDecoder"), "RT-DETR"),
    "transposed": ([v8([0]).T], None, r"\[1, 168, 7\]"),
}


def saved_model(folder, outputs, metadata):
    """Saves a model that gives these outputs for any frame."""
    graph = Graph()
    mean = graph.op("MEAN", tensor((1, HEIGHT, WIDTH, 3)), [0, 1, 2, 3])
    zero = graph.op("MUL", mean, const(0, np.float32))
    graph.outputs = [graph.op("ADD", zero, const(each[None], np.float32)) for each in outputs]
    file = io.BytesIO(graph.build())
    if metadata:
        with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(*metadata)
    (path := folder / "model.tflite").write_bytes(file.getvalue())
    return path


def detect(path):
    detector = Detector(path, GLDelegate(), 0.5)
    frame = np.zeros((2 * HEIGHT, 2 * WIDTH, 3), np.uint8)
    return detector.labels, detector.finish(*detector.submit(frame))


@pytest.mark.parametrize("kind", DECODED)
def test_the_one_object_is_found(kind, tmp_path):
    outputs, metadata, _ = DECODED[kind]
    labels, (found,) = detect(saved_model(tmp_path, outputs, metadata))
    np.testing.assert_allclose(found.corners.ravel(), np.multiply(CORNERS, 2), atol=1e-3)
    assert (found.label, found.score) == (1, pytest.approx(0.8))
    assert labels[:2] == (["cat", "dog"] if metadata else [])


def test_a_stray_box_does_not_make_fractions_pass_for_pixels(tmp_path):
    output = v8()
    output[:2, 0] = 5
    _, (found,) = detect(saved_model(tmp_path, [output], export("detect")))
    np.testing.assert_allclose(found.corners.ravel(), np.multiply(CORNERS, 2), atol=1e-3)


def test_a_yolov5_of_one_class_is_not_taken_for_finished_detections(tmp_path):
    _, (found,) = detect(saved_model(tmp_path, [v5(scores=[0.99])], None))
    np.testing.assert_allclose(found.corners.ravel(), np.multiply(CORNERS, 2), atol=1e-3)


@pytest.mark.parametrize("kind", REFUSED)
def test_other_kinds_are_refused_by_name(kind, tmp_path):
    outputs, metadata, words = REFUSED[kind]
    with pytest.raises(UnknownModelError, match=words):
        detect(saved_model(tmp_path, outputs, metadata))


@pytest.fixture
def start_in_frigate(monkeypatch):
    """Returns a function that starts the detector on the CPU, in the stand-in for Frigate."""
    monkeypatch.setattr("tflite_gl.enable", lambda **_: SimpleNamespace(report=str))
    frigate.install()
    plugin = importlib.import_module("frigate_detector")

    def start(path):
        kind = plugin.ModelTypeEnum.yologeneric
        model = frigate.Config(path=str(path), width=WIDTH, height=HEIGHT, model_type=kind)
        return plugin.OpenGlDetector(plugin.OpenGlDetectorConfig(model=model))

    yield start
    for name in [name for name in sys.modules if name.startswith("frigate")]:
        del sys.modules[name]


@pytest.mark.parametrize("kind", DECODED | REFUSED)
def test_frigate_gets_the_right_box_or_a_refusal(kind, tmp_path, start_in_frigate):
    outputs, metadata, words = (DECODED | REFUSED)[kind]
    path = saved_model(tmp_path, outputs, metadata)
    if words:
        with pytest.raises(ValueError, match=words):
            start_in_frigate(path)
    else:
        found = start_in_frigate(path).detect_raw(np.zeros((1, HEIGHT, WIDTH, 3), np.uint8))
        np.testing.assert_allclose(found[:2], [[1, 0.8, 1 / 8, 1 / 8, 5 / 8, 3 / 8], [0] * 6])
