import io
import struct
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kit.data import small_network, tensor, values
from kit.models import single
from support.processes import ROOT, execute, saved
from tflite_gl.errors import BadFileError
from tflite_gl.files.inputs import read_inputs
from tflite_gl.files.models import Model

pytestmark = pytest.mark.usefixtures("newest_runtime")
GREY, COLOUR = values((6, 5), "uint8"), values((6, 5, 3), "uint8")


def loaded(file, shape, dtype="uint8", channels=None, **keywords):
    model = Model(Path(saved(single("RESHAPE", tensor(shape, dtype, **keywords), [-1]))))
    (array,) = read_inputs(model, [Path(file)], channels).values()
    return array


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_verify_with_each_kind_of_input(command, dtype):
    graph = small_network(dtype=dtype)
    np.save("one.npy", values((2, 5, 6, 3), dtype))
    np.savez("all.npz", graph.feeds[0])
    Image.fromarray(COLOUR).save("une photo.png")
    assert "match the CPU's" in command("verify", saved(graph))
    for file in ("one.npy", "all.npz", "une photo.png"):
        assert command("verify", saved(graph), "--input", file, "--json")["verdict"] == "match"


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("16.png", GREY.astype(np.uint16) * 257),
        ("16.pgm", GREY.astype(np.int32) * 257),
        ("16.tiff", GREY.astype(np.uint16) * 257),
        ("big-endian.tiff", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("32.tiff", GREY.astype(np.int32)),
        ("unit.tiff", GREY.astype(np.float32) / 255),
        ("bytes.tiff", GREY.astype(np.float32)),
        ("opaque.png", np.dstack([GREY, np.full_like(GREY, 255)])),
    ],
)
def test_a_image_of_any_depth_gives_the_same_pixels(name, stored):
    Image.fromarray(stored).save(name)
    np.testing.assert_array_equal(loaded(name, (1, 6, 5, 3))[0], np.dstack([GREY] * 3))


def test_what_is_transparent_is_white_unless_the_model_takes_alpha():
    Image.new("RGBA", (5, 6), (9, 9, 9, 0)).save("clear.png")
    assert loaded("clear.png", (1, 6, 5, 3))[0, 0, 0].tolist() == [255, 255, 255]
    assert loaded("clear.png", (1, 6, 5, 4))[0, 0, 0].tolist() == [9, 9, 9, 0]


def test_a_image_goes_into_an_input_with_its_channels_first():
    Image.fromarray(COLOUR).save("photo.png")
    expected = COLOUR.transpose(2, 0, 1)[None] / 127.5 - 1
    np.testing.assert_allclose(loaded("photo.png", (1, 3, 6, 5), "float32"), expected, atol=1e-6)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_sides_that_the_model_leaves_open_keep_the_images_size(order):
    Image.fromarray(COLOUR).save("photo.png")
    shape, signature = (tuple(each[i] for i in order) for each in ((1, 1, 1, 3), (1, -1, -1, 3)))
    actual = loaded("photo.png", shape, signature=signature)
    np.testing.assert_array_equal(actual, COLOUR[None].transpose(order))


def test_an_ambiguous_shape_needs_the_users_word():
    Image.fromarray(COLOUR[:3, :3]).save("photo.png")
    with pytest.raises(BadFileError, match=r"\[1, 3, 3, 3\].*--channels first"):
        loaded("photo.png", (1, 3, 3, 3))
    first, last = (loaded("photo.png", (1, 3, 3, 3), channels=c)[0] for c in ("first", "last"))
    np.testing.assert_array_equal(last, COLOUR[:3, :3])
    np.testing.assert_array_equal(first, last.transpose(2, 0, 1))


def test_the_classifier_takes_channels_first_with_a_mean_for_each():
    saved(single("MEAN", tensor((1, 3, 6, 5)), [2, 3], out=tensor((1, 3)).like(shape=(1, 3))))
    Path("labels.txt").write_text("red\ngreen\nblue\x1b[2J\n")
    Image.new("RGB", (9, 9), (10, 200, 90)).save("photo.png")
    files = ["le modèle.tflite", "labels.txt", "photo.png", "--mean=0,100,50", "--std=100"]
    done = execute([sys.executable, ROOT / "examples/classify.py", *files])
    assert done.stdout.splitlines()[-3:] == ["1.00  green", r"0.40  blue\x1b[2J", "0.10  red"]


def written(save, *arguments, **keywords):
    save(file := io.BytesIO(), *arguments, **keywords)
    return file.getvalue()


def zip_of_text(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "some text")


def claiming_size(png, width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


RIGHT = values((1, 6, 5, 3), "int8")
NPY, NPZ = written(np.save, RIGHT), written(np.savez_compressed, RIGHT)
PNG = written(Image.fromarray(COLOUR).save, "png")
BAD_FILES = {
    "shape.npy": (written(np.save, values((1, 4, 4))), "shape is [1, 4, 4]"),
    "floats.npy": (written(np.save, values((1, 6, 5, 3))), "do not fit"),
    "huge.npy": (NPY.replace(b"(1, 6, 5, 3), }     ", b"(999999, 999999), } "), "999999"),
    "header.npy": (NPY.replace(b"3), }", b"3,  }"), "not a readable"),
    "short.npy": (NPY[:-9], "not a readable"),
    "objects.npy": (written(np.save, RIGHT.astype(object)), "not a readable"),
    "damaged.npz": (NPZ[:70] + bytes(20) + NPZ[90:], "not a readable"),
    "short.npz": (NPZ[:-30], "not a readable"),
    "others.npz": (written(zip_of_text), "not a readable"),
    "two.npz": (written(np.savez, RIGHT, RIGHT), "holds 2 files"),
    "empty.png": (b"", "empty"),
    "text.png": (b"some text", "not a readable image"),
    "short.png": (PNG[:60], "damaged"),
    "huge.png": (claiming_size(PNG, 20_000, 10_000), "megapixels"),
    "signed.tiff": (written(Image.fromarray(values((6, 5))).save, "tiff"), "which is white"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_input_gets_one_line(command, name):
    content, cause = BAD_FILES[name]
    Path(name).write_bytes(content)
    (line,) = command("verify", saved(small_network(dtype="int8")), "-i", name, code=2).splitlines()
    assert line.startswith(f"tflite-gl: {name}: ")
    assert cause in line


def test_doubles_that_overflow_a_float_input_are_refused():
    np.save("large.npy", np.array([1.0, 1e300]))
    with pytest.raises(BadFileError, match="do not fit"):
        loaded("large.npy", (2,), "float32")
