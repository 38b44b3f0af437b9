"""Starts and calls the Frigate detector as Frigate does.

With a checkout of Frigate in FRIGATE_SOURCE, its own classes take the place of the stand-in. They
need pydantic, requests, ruamel.yaml and OpenCV.
"""

import json
import os
import shutil
import sys

import numpy as np
import pytest

from support.detectors import BOXES, ssd, yolo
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
    model = ModelConfig(
        path="model.tflite", width=1, height=1, labelmap_path=None, model_type=sys.argv[2]
    )
    config = kind(type="opengl_tfl", model=model, **json.loads(sys.argv[1]))
    multiprocessing.get_context("forkserver").Process(target=detect, args=[config]).start()
"""
MODELS = {"ssd": ssd, "yolo-generic": yolo}


@pytest.mark.parametrize(
    ("kind", "settings", "logged"),
    [
        ("ssd", {}, "5 of 5 nodes on the GPU"),
        ("ssd", {"only_if_faster": True}, "ms on the GPU"),
        ("yolo-generic", {}, "2 of 2 nodes on the GPU"),
        ("yolo-generic", {"prefer": "cpu_time"}, "ms of CPU time on the GPU"),
    ],
)
def test_the_detector_gives_frigate_its_rows(kind, settings, logged, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(MODELS[kind](), "model.tflite")
    np.save("frames.npy", np.uint8([[192, 128, 0], [0, 0, 0]]).reshape(2, 1, 1, 1, 3))
    (tmp_path / "main.py").write_text(FRIGATE)
    (plugins := tmp_path / "plugins").mkdir()
    shutil.copy(ROOT / "examples/frigate_detector.py", plugins)
    if source := os.getenv("FRIGATE_SOURCE"):
        shutil.copy(f"{source}/frigate/detectors/plugins/cpu_tfl.py", plugins)
    paths = [str(TESTS), source or str(plugins)]
    command = [sys.executable, "main.py", json.dumps(settings), kind]
    done = execute(command, {"PYTHONPATH": os.pathsep.join(paths)})
    assert logged in done.stderr
    nothing = [[0] * 6] * 20
    expected = [[[7, 0.75, *BOXES[0]], [8, 0.5, *BOXES[1]], *nothing[2:]], nothing]
    np.testing.assert_allclose(list(map(json.loads, done.stdout.splitlines())), expected, atol=1e-6)
