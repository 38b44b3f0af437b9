"""Runs MediaPipe's real hand models on a drawn hand, whose joints are known."""

import re

import cv2
import numpy as np
import pytest

import assets
from hands import HandTracker
from support.processes import NO_DRIVER, example
from support.running import Interpreter
from tflite_gl import GLDelegate

# The palm of a right hand with spread fingers, in MediaPipe's order of landmarks.
JOINTS = np.array(
    [
        [(0, 85)] * 4,
        [(32, 68), (56, 42), (74, 18), (90, -2)],
        [(32, -8), (42, -48), (47, -73), (51, -95)],
        [(7, -14), (8, -58), (8, -86), (8, -110)],
        [(-16, -9), (-23, -50), (-27, -76), (-30, -99)],
        [(-36, 3), (-51, -28), (-60, -47), (-68, -66)],
    ]
).reshape(-1, 2)[3:]
SKIN, EDGE = (140, 165, 220), (95, 115, 170)


def drawn_hand(degrees=0, x=200):
    """Returns a BGR picture of the hand, turned and moved, and the joints in it."""
    pixels = np.full((300, 400, 3), (70, 60, 50), np.uint8)
    joints = JOINTS @ cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2].T + (x, 150)
    points = joints.round().astype(np.int32)
    for colour, width in ((EDGE, 22), (SKIN, 16)):
        cv2.polylines(pixels, list(points[1:].reshape(5, 4, 2)), False, colour, width)
        cv2.polylines(pixels, [palm := points[[0, 1, 2, 5, 9, 13, 17]]], True, colour, width)
        cv2.fillPoly(pixels, [palm], colour)
        cv2.line(
            pixels, points[0].tolist(), (2 * points[0] - points[9]).tolist(), colour, width + 44
        )
    return cv2.GaussianBlur(pixels, (5, 5), 0), joints


def test_a_hand_is_detected_once_and_then_followed_as_it_turns(monkeypatch):
    delegate = GLDelegate(strict=True)
    palms, landmarks = (
        delegate.runner(Interpreter(str(assets.fetch(model)), experimental_delegates=[delegate]))
        for model in assets.LITE_HAND_MODELS
    )
    detections, detect = [], palms.run
    monkeypatch.setattr(palms, "run", lambda **image: detections.append(1) or detect(**image))
    tracker = HandTracker(palms, landmarks, most_hands=1)
    for step in range(8):
        pixels, joints = drawn_hand(degrees=20 + 20 * step, x=170 + 8 * step)
        (hand,) = tracker.track(delegate.frame(pixels, "bgr"))
        assert np.linalg.norm(hand.landmarks - joints, axis=1).mean() < 10
        assert (hand.number, hand.is_right) == (1, True)
    assert len(detections) == 1
    assert tracker.track(delegate.frame(0 * pixels, "bgr")) == []
    assert tracker.track(delegate.frame(drawn_hand()[0], "bgr"))[0].number == 2


def test_two_hands_in_a_video_with_no_driver(tmp_path):
    video = cv2.VideoWriter(
        str(tmp_path / "a.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (800, 300)
    )
    for step in range(5):
        pixels, _ = drawn_hand(degrees=10 * step)
        video.write(np.hstack([pixels, pixels[:, ::-1]]))
    video.release()
    flags = "--output", tmp_path / "b.mp4"
    printed = example("track_hands", tmp_path / "a.avi", *flags, environment=NO_DRIVER)
    assert sorted(re.findall(r"(\w+) hand \d in (\d+)", printed)) == [("left", "5"), ("right", "5")]
    blue, green, red = cv2.split(cv2.VideoCapture(str(tmp_path / "b.mp4")).read()[1].astype(int))
    assert (green > np.maximum(blue, red) + 60)[50:150, 150:250].sum() > 100


def test_a_photo_gives_a_photo(tmp_path):
    pixels, joints = drawn_hand()
    cv2.imwrite(str(tmp_path / "a.png"), pixels)
    flags = "--output", tmp_path / "b.png"
    printed = example("track_hands", tmp_path / "a.png", *flags, environment=NO_DRIVER)
    (wrist,) = re.findall(r"right hand 1 with its wrist at \((\S+), (\S+)\)", printed)
    assert np.array(wrist, float) == pytest.approx(joints[0], abs=20)
    assert (cv2.imread(str(tmp_path / "b.png")) == (0, 255, 0)).all(axis=2).any()
