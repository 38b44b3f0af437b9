"""Runs the code of docs/video.md, and checks the colours that its recipes deliver."""

import re
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import av
import cv2
import numpy as np
import pytest

from kit.data import tensor
from kit.models import result, single
from support.processes import ROOT, python, saved
from support.running import RUNTIME
from tflite_gl import GLDelegate

PAGE = (ROOT / "docs/video.md").read_text(encoding="utf-8")
BLOCKS = dict(re.findall(r"(?ms)^#+ ([^\n]*)\n[^#]*?^```python\n(.*?)^```", PAGE))
COLOUR = (220, 40, 90)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def colours_from(recipe):
    names = {"np": np, "delegate": GLDelegate()}
    exec(BLOCKS[recipe], names)
    return names["frame"].read("rgb").astype(int)


def write_video(codec, pixel_format, matrix="itu601", size=(200, 120)):
    pixels = np.full((*size[::-1], 3), COLOUR, np.uint8)
    frame = av.VideoFrame.from_ndarray(pixels).reformat(format=pixel_format, dst_colorspace=matrix)
    with av.open("video.mkv", "w") as file:
        stream = file.add_stream(codec, 10, width=size[0], height=size[1], pix_fmt=pixel_format)
        if matrix == "itu709":
            stream.codec_context.colorspace = 1
        file.mux([*stream.encode(frame), *stream.encode()])


def test_from_a_frame_to_a_result_and_back_to_pixels():
    assert list(BLOCKS) == ["Video", "Back to pixels", "PyAV", "Picamera2", "OpenCV"]
    images, small = tensor((1, 320, 320, 3), name="images"), tensor((1, 36, 64, 3), name="small")
    saved(
        single("SLICE", images, [0] * 4, [1, 1, 1, 2], out=result(name="corners")),
        "detector.tflite",
    )
    saved(single("RESIZE_BILINEAR", small, [72, 128], out=result(name="large")), "upscaler.tflite")
    code = (BLOCKS["Video"] + BLOCKS["Back to pixels"]).replace("ai_edge_litert", RUNTIME)
    assert python(code + "print(corners.shape, i420.shape)") == "(1, 1, 1, 2) (108, 128)\n"


@pytest.mark.parametrize(
    "kind",
    [("h264", "yuv420p"), ("h264", "yuv420p", "itu709"), ("mjpeg", "yuvj422p")],
    ids="-".join,
)
def test_pyav(kind):
    write_video(*kind)
    assert np.abs(colours_from("PyAV") - COLOUR).max() <= 3


def test_opencv():
    write_video("h264", "yuv420p")
    assert np.abs(colours_from("OpenCV") - COLOUR).max() <= 3


def test_picamera2_on_a_mock(monkeypatch):
    """Picamera2 gives YUV420 as [height * 3 / 2, stride], and its chroma has half that stride."""
    y, v, u = cv2.cvtColor(np.uint8([[COLOUR]]), cv2.COLOR_RGB2YCrCb).ravel()
    planes = [
        np.pad(np.full((600 // n, 800 // n), value), [(0, 0), (0, 32 // n)]).reshape(-1, 832)
        for value, n in ((y, 1), (u, 2), (v, 2))
    ]
    camera = Mock(capture_array=lambda: np.vstack(planes))
    monkeypatch.setitem(sys.modules, "picamera2", SimpleNamespace(Picamera2=lambda: camera))
    assert np.abs(colours_from("Picamera2") - COLOUR).max() <= 2
