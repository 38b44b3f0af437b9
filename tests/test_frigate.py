"""The Frigate detector, started and called as Frigate does it.

With a checkout of Frigate in FRIGATE_SOURCE, its own classes take the place of the stand-in. They
need pydantic, requests, ruamel.yaml and OpenCV.
"""

import json
import os
import shutil
import sys

import numpy as np
import pytest

from kit.data import tensor
from kit.models import Graph, const, result
from support.processes import ROOT, TESTS, execute, saved

FRIGATE = """
import json, logging, multiprocessing, os, sys
import numpy as np

if not os.getenv("FRIGATE_SOURCE"):
    import support.frigate
    support.frigate.install()
    import frigate_detector
else:
    # Frigate lists the modules of this package as it is imported.
    plugins = sys.modules["frigate.detectors.plugins"] = type(sys)("frigate.detectors.plugins")
    plugins.__path__ = ["plugins"]
from frigate.detectors import create_detector
from frigate.detectors.detector_config import BaseDetectorConfig, ModelConfig

def detect(config):
    logging.basicConfig(level=logging.INFO)
    detector = create_detector(config)
    for frame in np.load("frames.npy"):
        print(json.dumps(detector.detect_raw(tensor_input=frame).tolist()))

if __name__ == "__main__":
    (kind,) = (k for k in BaseDetectorConfig.__subclasses__() if "OpenGl" in k.__name__)
    model = ModelConfig(path="ssd.tflite", width=1, height=1, labelmap_path=None)
    config = kind(type="opengl_tfl", model=model, **json.loads(sys.argv[1]))
    multiprocessing.get_context("forkserver").Process(target=detect, args=[config]).start()
"""
BOXES = [[0, 0, 0.5, 0.5], [0.25, 0.25, 1, 1], [0.5, 0, 1, 0.5]]


def detector_model():
    """With an SSD's outputs. The three boxes' scores are the channels of its one pixel."""
    graph = Graph()
    pixel = graph.op(
        "DEQUANTIZE", tensor((1, 1, 1, 3), "uint8", scale=1 / 256, zero=0), out=result()
    )
    scores = graph.op("RESHAPE", pixel, [1, 3])
    fixed = [[BOXES], [[7, 8, 9]], [3]]
    boxes, classes, count = (graph.op("ABS", const(each, "float32")) for each in fixed)
    graph.outputs = [boxes, classes, scores, count]
    return graph


@pytest.mark.parametrize(
    ("settings", "logged"),
    [({}, "5 of 5 nodes on the GPU"), ({"only_if_faster": True}, "ms on the GPU")],
)
def test_the_detector_gives_frigate_its_rows(settings, logged, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(detector_model(), "ssd.tflite")
    np.save("frames.npy", np.uint8([[192, 128, 0], [0, 0, 0]]).reshape(2, 1, 1, 1, 3))
    (tmp_path / "main.py").write_text(FRIGATE)
    (plugins := tmp_path / "plugins").mkdir()
    shutil.copy(ROOT / "examples/frigate_detector.py", plugins)
    if source := os.getenv("FRIGATE_SOURCE"):
        shutil.copy(f"{source}/frigate/detectors/plugins/cpu_tfl.py", plugins)
    paths = [str(TESTS), source or str(plugins)]
    command = [sys.executable, "main.py", json.dumps(settings)]
    done = execute(command, {"PYTHONPATH": os.pathsep.join(paths)})
    assert logged in done.stderr
    nothing = [[0] * 6] * 20
    expected = [[[7, 0.75, *BOXES[0]], [8, 0.5, *BOXES[1]], *nothing[2:]], nothing]
    assert list(map(json.loads, done.stdout.splitlines())) == expected
