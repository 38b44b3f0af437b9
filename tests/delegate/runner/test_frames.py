"""Tests frames, with OpenCV as the oracle."""

import gc
import math
import tracemalloc

import cv2
import numpy as np
import pytest

from support.families import forced_family
from support.gl import host_context, host_texture, live_objects, spy
from support.runners import passing, runner_of
from tflite_gl import GLDelegate

TO_RGB = {
    "bgr": cv2.COLOR_BGR2RGB,
    "rgba": cv2.COLOR_RGBA2RGB,
    "bgra": cv2.COLOR_BGRA2RGB,
    "gray": cv2.COLOR_GRAY2RGB,
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "i420": cv2.COLOR_YUV2RGB_I420,
    "yuyv": cv2.COLOR_YUV2RGB_YUY2,
}
SHAPES = {
    "rgb": (45, 61, 3),
    "bgr": (45, 61, 3),
    "rgba": (45, 61, 4),
    "bgra": (45, 61, 4),
    "gray": (45, 61),
    "nv12": (69, 62),
    "i420": (69, 62),
    "yuyv": (45, 62, 2),
}
SIZE = (23, 17)


def pixels_in(format, seed=0):
    """Makes a strided frame. OpenCV rounds positions to 1/32 of a pixel, so it is smooth."""
    rows, columns, *channels = SHAPES[format]
    noise = np.random.default_rng(seed).integers(0, 256, (rows // 6, columns // 6, *channels))
    smooth = cv2.resize(noise.astype(np.uint8), (columns, rows))
    return np.repeat(smooth, 2, axis=1)[:, ::2]


def as_rgb(pixels, format):
    return cv2.cvtColor(pixels.copy(), TO_RGB[format]) if format in TO_RGB else pixels.copy()


@pytest.fixture
def converted(new_delegate):
    def converted(pixels, format, shape=(1, 17, 23, 3), model=None, **keywords):
        delegate = new_delegate(strict=True)
        image = delegate.frame(pixels, format).to_tensor(SIZE, **keywords)
        return runner_of(model or passing(shape), delegate).run(x=image)["y"]

    return converted


def warped(rgb, roi, fill):
    x, y, width, height, angle = roi
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    linear = turn * (width / SIZE[0], height / SIZE[1])
    offset = np.array([x, y]) - 0.5 + linear @ (0.5 - np.array(SIZE) / 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    matrix = np.column_stack([linear, offset])
    return cv2.warpAffine(rgb, matrix, SIZE, flags=flags, borderValue=(fill,) * 3)


@pytest.mark.parametrize("family", ["software", "Mali"])
@pytest.mark.parametrize("format", SHAPES)
def test_each_format_agrees_with_opencv(converted, format, family):
    # Every position is then a multiple of 1/32, so that OpenCV 4 does not round it.
    roi = (30.25, 21.75, SIZE[0] * 40 / 32, SIZE[1] * 35 / 32, math.atan2(3, 4))
    pixels = pixels_in(format)
    rgb = as_rgb(pixels, format)
    with forced_family(family):
        whole, part = converted(pixels, format), converted(pixels, format, roi=roi)
    np.testing.assert_allclose(whole[0], cv2.resize(rgb, SIZE), atol=2)
    np.testing.assert_allclose(part[0], warped(rgb, roi, 0), atol=2)


def test_beyond_the_frame_is_the_fill(converted):
    pixels, roi = pixels_in("rgb") // 4 + 70, (55, 3, 50, 40, -1.1)
    expected = warped(pixels, roi, 100)
    assert (expected == 100).mean() > 0.3
    np.testing.assert_allclose(converted(pixels, "rgb", roi=roi, fill=100)[0], expected, atol=2)


def test_letterbox_and_crop_are_centred(converted):
    pixels = cv2.resize(pixels_in("rgb"), (46, 22))
    bars = np.pad(cv2.resize(pixels, (23, 11)), ((3, 3), (0, 0), (0, 0)), constant_values=114)
    np.testing.assert_allclose(converted(pixels, "rgb", fit="letterbox", fill=114)[0], bars, atol=1)
    wide = cv2.resize(pixels, (41, 17))
    np.testing.assert_allclose(converted(wide, "rgb", fit="crop")[0], wide[:, 9:32], atol=1e-3)


def test_bt709(delegate):
    red = np.concatenate([np.full((2, 2), 63), [[102, 240]]]).astype(np.uint8)
    image = delegate.frame(red, "nv12", matrix="bt709").to_tensor((1, 1))
    colour = runner_of(passing((1, 1, 1, 3)), delegate).run(x=image)["y"]
    np.testing.assert_allclose(colour.ravel(), [255, 0, 0], atol=1)


MEAN, STD = np.array([120, 110, 100]), np.array([60, 50, 70])
INPUTS = {
    "channels first": (passing((1, 3, 17, 23)), {}, lambda x: x.transpose(2, 0, 1)[None]),
    "no batch": (passing((17, 23, 3)), {"order": "bgr"}, lambda x: x[..., ::-1]),
    "gray": (passing((17, 23, 1)), {}, lambda x: x @ [[0.299], [0.587], [0.114]]),
    "normalized": (passing((17, 23, 3)), {"mean": MEAN, "std": STD}, lambda x: (x - MEAN) / STD),
    "uint8": (passing((17, 23, 3), "uint8", 0.1, 7), {}, lambda x: x),
    "int8": (passing((17, 23, 3), "int8", 0.1, 7), {}, lambda x: x - 128),
    "quantized": (
        passing((17, 23, 3), "int8", 0.01, -5),
        {"mean": 100, "std": 100},
        lambda x: np.clip(x - 105, -128, 127),
    ),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_an_image_takes_its_inputs_layout_and_type(converted, kind):
    (model, keywords, expected), pixels = INPUTS[kind], pixels_in("rgb")[:17, :23]
    actual = converted(pixels, "rgb", model=model, **keywords)
    np.testing.assert_allclose(actual, expected(pixels.astype(float)), atol=1e-3)


def test_a_list_is_a_batch_from_any_frames(delegate):
    size = (*SIZE[::-1], 3)
    one, two = (delegate.frame(pixels_in(format), format) for format in ("nv12", "bgr"))
    images = [one.to_tensor(SIZE), one.to_tensor(SIZE, roi=(9, 9, 9, 9, 1)), two.to_tensor(SIZE)]
    runner = runner_of(passing((1, *size), signature=(-1, *size)), delegate)
    each = np.concatenate([runner.run(x=image)["y"] for image in images])
    np.testing.assert_allclose(runner.run(x=images)["y"], each, atol=1e-3)


def test_points_go_back_to_the_frame():
    frame = GLDelegate().frame(np.zeros((100, 200), np.uint8), "gray")
    boxed = frame.to_tensor((50, 50), fit="letterbox")
    np.testing.assert_allclose(boxed.to_frame([[0, 12.5], [50, 37.5]]), [[0, 0], [200, 100]])
    turned = frame.to_tensor((10, 10), roi=(60, 40, 20, 20, math.pi / 2))
    np.testing.assert_allclose(turned.to_frame([10, 5]), [60, 50])


def test_a_frame_may_be_the_callers_texture():
    pixels = pixels_in("rgba").copy()
    with host_context():
        delegate = GLDelegate(context="current")
        image = delegate.frame(host_texture(pixels), "rgba").to_tensor(SIZE)
        actual = runner_of(passing((17, 23, 3)), delegate).submit(x=image).result()["y"]
    np.testing.assert_allclose(actual, cv2.resize(as_rgb(pixels, "rgba"), SIZE), atol=1)


RGB = pixels_in("rgb")
WRONG = {
    "format='yuv'": lambda d: d.frame(RGB, "yuv"),
    "uint8, not float32": lambda d: d.frame(np.float32(RGB), "rgb"),
    "uint8, not NoneType": lambda d: d.frame(None, "rgb"),
    r"rgba needs the shape \[height, width, 4\]": lambda d: d.frame(RGB, "rgba"),
    "even sides": lambda d: d.frame(RGB[..., 0], "nv12"),
    "over the device's limit": lambda d: d.frame(np.zeros((2, 2**17), np.uint8), "gray"),
    "context='current'": lambda d: d.frame(3, "rgba"),
    "has a NaN": lambda d: d.frame(RGB, "rgb").to_tensor(SIZE, roi=(1, np.nan, 5, 5, 0)),
    "is empty": lambda d: d.frame(RGB, "rgb").to_tensor(SIZE, roi=(1, 1, 0, 5, 0)),
    "fit='zoom'": lambda d: d.frame(RGB, "rgb").to_tensor(SIZE, fit="zoom"),
    "std cannot be 0": lambda d: d.frame(RGB, "rgb").to_tensor(SIZE, std=0),
    "mean has 2 numbers": lambda d: d.frame(RGB, "rgb").to_tensor(SIZE, mean=(1, 2)),
    r"not 1 image\(s\) of 17x23": lambda d: d.frame(RGB, "rgb").to_tensor(SIZE[::-1]),
    "pass its to_tensor": lambda d: d.frame(RGB, "rgb"),
}


@pytest.mark.parametrize("message", WRONG)
def test_an_error_names_its_cause(delegate, message):
    runner = runner_of(passing((1, 17, 23, 3)), delegate)
    with pytest.raises(ValueError, match=message):
        runner.submit(x=WRONG[message](delegate))


def test_another_delegates_frame_is_refused():
    with pytest.raises(ValueError, match="another delegate"):
        runner_of(passing((1, 17, 23, 3))).submit(x=GLDelegate().frame(RGB, "rgb").to_tensor(SIZE))


def stream(delegate, runner, count):
    for number in range(count):
        frame = delegate.frame(RGB, "rgb")
        runner.run(x=frame.to_tensor(SIZE, roi=(20 + number % 9, 20, 9, 9, number), mean=number))


def test_a_new_frame_and_region_compile_and_allocate_nothing(monkeypatch):
    delegate = GLDelegate()
    runner = runner_of(passing((1, 17, 23, 3)), delegate)
    calls = spy(monkeypatch, "CreateProgram", "GenTextures", "GenBuffers", "DispatchCompute")
    stream(delegate, runner, 4)
    calls.clear()
    stream(delegate, runner, 10)
    assert [name for name, _ in calls] == ["DispatchCompute"] * 20


@pytest.mark.soak
def test_ten_thousand_frames_leak_nothing():
    delegate = GLDelegate()
    runner = runner_of(passing((1, 17, 23, 3)), delegate)
    stream(delegate, runner, 7_000)
    tracemalloc.start()
    counts = []
    for _ in range(3):
        stream(delegate, runner, 1_000)
        gc.collect()
        counts.append((live_objects(), tracemalloc.get_traced_memory()[0]))
    tracemalloc.stop()
    objects, memory = np.diff(counts, axis=0).min(axis=0)
    assert objects <= 0
    assert memory < 8_000
