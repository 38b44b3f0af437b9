"""Frames as cameras deliver them, and the way back to pixels. PyAV and OpenCV are the oracles."""

import av
import cv2
import numpy as np
import pytest
from av.video.reformatter import Interpolation
from PIL import Image

from kit.data import values
from support.families import forced_family
from support.gl import spy
from support.runners import chain, passing, runner_of
from tflite_gl import GLDelegate

WIDTH, HEIGHT = 200, 46


def photo(width=WIDTH, height=HEIGHT):
    return cv2.resize(values((3, 5, 3), "uint8"), (width, height))


def pixels_of(delegate, frame, size=None, **keywords):
    width, height = size or frame.size
    runner = runner_of(passing((height, width, 3)), delegate)
    return runner.run(x=frame.to_tensor((width, height), **keywords))["y"]


def decoded(path, codec, pixel_format, rgb):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=1, width=rgb.shape[1], height=rgb.shape[0])
        stream.pix_fmt = pixel_format
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(rgb)), *stream.encode()])
    with av.open(path) as container:
        return next(container.decode(video=0))


@pytest.mark.parametrize(
    ("codec", "pixel_format", "format", "range", "size"),
    [
        ("libx264", "yuv420p", "i420", "limited", (WIDTH, HEIGHT)),
        ("mjpeg", "yuvj420p", "i420", "full", (WIDTH, HEIGHT)),
        ("mjpeg", "yuvj420p", "i420", "full", (201, 47)),
        ("mjpeg", "yuvj422p", "i422", "full", (WIDTH, HEIGHT)),
        ("mjpeg", "yuvj444p", "i444", "full", (WIDTH, HEIGHT)),
    ],
)
def test_padded_planes_agree_with_pyav(
    delegate, tmp_path, codec, pixel_format, format, range, size
):
    # Flat colours, since libraries interpolate the chroma differently at its edges.
    rgb = cv2.resize(values((2, 4, 3), "uint8"), size, interpolation=cv2.INTER_NEAREST)
    video = decoded(tmp_path / "video.mkv", codec, pixel_format, rgb)
    assert video.planes[0].line_size > video.width
    planes = tuple(
        np.frombuffer(p, np.uint8).reshape(p.height, p.line_size)[:, : p.width]
        for p in video.planes
    )
    ours = pixels_of(delegate, delegate.frame(planes, format, range=range))
    edges = cv2.morphologyEx(np.dstack(planes[1:]), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    is_flat = ~cv2.resize(edges, size, interpolation=cv2.INTER_NEAREST).any(-1)
    assert is_flat.mean() > 0.3
    # By default FFmpeg truncates, and is itself up to three steps from the exact colour.
    exactly = Interpolation.POINT | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    theirs = video.to_ndarray(format="rgb24", interpolation=exactly)
    np.testing.assert_allclose(ours[is_flat], theirs[is_flat], atol=2)


def padded(plane):
    return np.pad(plane, [(0, 0), (3, 21), *[(0, 0)] * (plane.ndim - 2)])[:, 3:-21]


NV12 = values((69, 62), "uint8")
Y, UV = NV12[:46], NV12[46:]
SAME_PIXELS = {
    "two planes": ((padded(Y), padded(UV)), "nv12"),
    "chroma in pairs": ((Y, padded(UV.reshape(23, 31, 2))), "nv12"),
    "one padded array": (padded(NV12), "nv12"),
    "nv21": ((Y, UV.reshape(23, 31, 2)[..., ::-1]), "nv21"),
    "i420": ((padded(Y), UV[:, ::2], padded(UV[:, 1::2])), "i420"),
    "yv12": ((Y, UV[:, 1::2], UV[:, ::2]), "yv12"),
    "a crop of a large plane": ((np.tile(Y, 9)[:, :62], UV), "nv12"),
    "planes stored upside down": ((Y[::-1].copy()[::-1], UV[::-1].copy()[::-1]), "nv12"),
}


@pytest.mark.parametrize("kind", SAME_PIXELS)
def test_planes_may_have_any_strides(delegate, kind):
    frame = delegate.frame(*SAME_PIXELS[kind])
    expected = cv2.cvtColor(NV12, cv2.COLOR_YUV2RGB_NV12)
    np.testing.assert_allclose(pixels_of(delegate, frame), expected, atol=1)
    np.testing.assert_array_equal(frame.read("nv12"), NV12)


def test_a_frame_is_a_copy(delegate):
    rgb = photo()
    frame = delegate.frame(pixels := rgb.copy(), "rgb")
    pixels[:] = 0
    np.testing.assert_array_equal(frame.read("rgb"), rgb)


def test_flipped_views_and_mirrored_inputs(delegate):
    rgb = photo()
    np.testing.assert_array_equal(
        delegate.frame(rgb[::-1, ::-1, ::-1], "bgr").read("rgb"), rgb[::-1, ::-1]
    )
    frame, options = delegate.frame(rgb, "rgb"), {"roi": (60, 20, 50, 30, 0.4), "fit": "letterbox"}
    plain, mirrored = (
        pixels_of(delegate, frame, (21, 21), mirror=m, **options) for m in (False, True)
    )
    np.testing.assert_allclose(mirrored, plain[:, ::-1], atol=0.01)
    image = frame.to_tensor((100, 23), mirror=True)
    np.testing.assert_allclose(image.matrix, [[-2, 0, 200], [0, 2, 0]])
    np.testing.assert_allclose(image.to_frame([10, 1]), [180, 2])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_a_pillow_image(delegate, mode):
    image = Image.fromarray(photo()).convert(mode)
    np.testing.assert_array_equal(delegate.frame(image, "rgb").read("rgb"), image.convert("RGB"))


@pytest.mark.parametrize("size", [(50, 23), (40, 2), (57, 31), (199, 45), (3, 7), (200, 46)])
@pytest.mark.parametrize("format", ["rgb", "nv12"])
def test_the_area_filter_agrees_with_opencv(delegate, format, size):
    pixels = values((HEIGHT, WIDTH, 3) if format == "rgb" else (HEIGHT * 3 // 2, WIDTH), "uint8")
    rgb = pixels if format == "rgb" else cv2.cvtColor(pixels, cv2.COLOR_YUV2RGB_NV12)
    ours = pixels_of(delegate, delegate.frame(pixels, format), size, filter="area")
    np.testing.assert_allclose(
        ours, cv2.resize(np.float32(rgb), size, interpolation=cv2.INTER_AREA), atol=1
    )


def test_the_area_filter_on_a_turned_region_and_when_it_enlarges(delegate):
    rgb = values((HEIGHT, WIDTH, 3), "uint8")
    frame = delegate.frame(rgb, "rgb")
    turned = pixels_of(delegate, frame, (8, 25), roi=(60, 22, 40, 75, np.pi / 2), filter="area")
    part = cv2.resize(rgb[2:42, 22:98].repeat(2, 1)[:, 1:-1], (25, 8), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(turned, np.rot90(part), atol=1)
    large = pixels_of(delegate, frame, (250, 60), filter="area")
    np.testing.assert_allclose(large, cv2.resize(rgb, (250, 60)), atol=1)


def test_a_frame_may_be_larger_than_a_texture():
    delegate, rgb = GLDelegate(limits="minimum"), photo(4608, 1300)
    ours = pixels_of(delegate, delegate.frame(rgb, "rgb"), (72, 26))
    np.testing.assert_allclose(ours, cv2.resize(rgb, (72, 26)), atol=1)


FROM_RGB = {
    "rgb": None,
    "bgr": cv2.COLOR_RGB2BGR,
    "rgba": cv2.COLOR_RGB2RGBA,
    "bgra": cv2.COLOR_RGB2BGRA,
    "gray": cv2.COLOR_RGB2GRAY,
    "i420": cv2.COLOR_RGB2YUV_I420,
    "yv12": cv2.COLOR_RGB2YUV_YV12,
    "yuyv": cv2.COLOR_RGB2YUV_YUY2,
    "uyvy": cv2.COLOR_RGB2YUV_UYVY,
}


@pytest.mark.parametrize("format", FROM_RGB)
def test_reading_agrees_with_opencv(delegate, format):
    rgb = values((42, 50, 3), "uint8")
    expected = rgb if format == "rgb" else cv2.cvtColor(rgb, FROM_RGB[format])
    actual = delegate.frame(rgb, "rgb").read(format)
    assert (actual.shape, actual.dtype) == (expected.shape, np.uint8)
    np.testing.assert_allclose(actual.astype(int), expected, atol=1)
    np.testing.assert_array_equal(delegate.frame(actual, format).read(format), actual)


@pytest.mark.parametrize(
    ("format", "code"),
    [
        ("nv12", cv2.COLOR_YUV2BGR_NV12),
        ("nv21", cv2.COLOR_YUV2BGR_NV21),
        ("yv12", cv2.COLOR_YUV2BGR_YV12),
        ("uyvy", cv2.COLOR_YUV2BGR_UYVY),
    ],
)
def test_opencv_reads_our_yuv_as_we_do(delegate, format, code):
    yuv = delegate.frame(photo(), "rgb").read(format)
    expected = cv2.cvtColor(yuv, code).astype(int)
    np.testing.assert_allclose(delegate.frame(yuv, format).read("bgr"), expected, atol=1)
    assert np.abs(expected - photo()[..., ::-1]).mean() < 3


@pytest.mark.parametrize("format", ["i422", "i444"])
def test_yuv_is_written_in_the_frames_own_matrix_and_range(delegate, format):
    red = np.full((2, 4, 3), (255, 0, 0), np.uint8)
    yuv = delegate.frame(red, "rgb", "bt709", "full").read(format)
    assert list(dict.fromkeys(yuv.flat)) == [54, 99, 255]


@pytest.mark.parametrize(
    ("shape", "format", "axes"),
    [
        ((1, 6, 10, 3), "rgb", (0, 1, 2, 3)),
        ((1, 3, 6, 10), "rgb", (0, 2, 3, 1)),
        ((1, 3, 3, 3), "rgb", (0, 1, 2, 3)),
        ((3, 6, 10), "bgr", (1, 2, 0)),
        ((1, 1, 6, 10), "gray", (0, 2, 3, 1)),
        ((1, 6, 10, 1), "gray", (0, 1, 2, 3)),
        ((6, 10), "gray", (0, 1)),
    ],
)
def test_a_kept_image_becomes_a_frame(delegate, shape, format, axes):
    x, mean = values(shape), 120 if format == "gray" else np.array([100, 120, 140])
    kept = runner_of(chain(shape, "NEG"), delegate, keep=["y"]).run(x=x)["y"]
    actual = delegate.frame(kept, format, mean=mean, std=200).read(format)
    expected = (-x.transpose(axes) * 200 + mean).round().clip(0, 255)
    np.testing.assert_allclose(actual, expected.squeeze(), atol=1)
    assert {0, 255} <= set(actual.flat)


@pytest.mark.parametrize("family", ["software", "Intel"])
def test_an_upscalers_result_comes_back_at_its_size_in_bytes(family, monkeypatch):
    shape = (1, 120, 160, 3)
    with forced_family(family):
        delegate = GLDelegate(strict=True)
    kept = runner_of(chain(shape, "ABS"), delegate, keep=["y"]).run(x=values(shape))["y"]
    maps = spy(monkeypatch, "MapBufferRange")
    yuv = delegate.frame(kept, "rgb", std=255).read("i420")
    assert max(arguments[2] for _, arguments in maps) <= yuv.nbytes + 64 == 120 * 160 * 3 // 2 + 64


def kept_of(delegate, shape, dtype="float32"):
    return runner_of(passing(shape, dtype), delegate, keep=["y"]).run(x=values(shape, dtype))["y"]


WRONG = {
    r"the planes \(y, u, v\), but 2": lambda d: d.frame((Y, UV), "i420"),
    r"the planes \(rgb\), but 2": lambda d: d.frame((Y, UV), "rgb"),
    r"plane uv must have the shape \[23, 62\] or": lambda d: d.frame((Y, UV[1:]), "nv12"),
    r"plane v must have the shape \[23, 31\]": lambda d: d.frame((Y, UV[:, ::2], UV), "i420"),
    r"plane y must have the shape \[height": lambda d: d.frame((Y[0], UV), "nv12"),
    "uint8, not uint16": lambda d: d.frame((Y, np.uint16(UV)), "nv12"),
    "padded rows, so it is ambiguous": lambda d: d.frame(padded(NV12), "i420"),
    "mirror=True": lambda d: d.frame(NV12[:, ::-1], "nv12"),
    "range='tv'": lambda d: d.frame(NV12, "nv12", range="tv"),
    "only a kept tensor takes mean": lambda d: d.frame(NV12, "nv12", std=255),
    "Pillow image has the format": lambda d: d.frame(Image.new("RGB", (2, 2)), "nv12"),
    "over 8 bits": lambda d: d.frame(Image.new("I;16", (2, 2)), "gray"),
    r"\[1, 1000\] is not one rgb image": lambda d: d.frame(kept_of(d, (1, 1000)), "rgb"),
    r"\[2, 4, 4, 3\] is not one rgb image": lambda d: d.frame(kept_of(d, (2, 4, 4, 3)), "rgb"),
    "int64 is not an image": lambda d: d.frame(kept_of(d, (4, 4), "int64"), "gray"),
    "cannot have the format 'nv12'": lambda d: d.frame(kept_of(d, (6, 4)), "nv12"),
    "has an odd side": lambda d: d.frame(Y[1:], "gray").read("nv12"),
    "filter='cubic'": lambda d: d.frame(Y, "gray").to_tensor((2, 2), filter="cubic"),
    "averages at most": lambda d: d.frame(photo(400, 400), "rgb").to_tensor((2, 2), filter="area"),
}


@pytest.mark.parametrize("message", WRONG)
def test_an_error_names_its_cause(delegate, message):
    with pytest.raises(ValueError, match=message):
        WRONG[message](delegate)
