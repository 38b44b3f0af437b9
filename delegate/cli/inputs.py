"""A model's inputs: seeded noise, or the user's arrays and pictures."""

import argparse
import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tflite_gl.cli.common import CommandError
from tflite_gl.cli.models import Model, read_file
from tflite_gl.kernels.logical.tensor import Array

Detail = dict[str, Any]
_PICTURE_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .tflite file")
    parser.add_argument(
        "--input",
        "-i",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a .npy, .npz or picture file; repeat it for several inputs (default: seeded noise)",
    )
    parser.add_argument("--seed", type=int, default=0, help="for the noise")


def load_inputs(model: Model, arguments: argparse.Namespace) -> list[Array]:
    if not arguments.input:
        generator = np.random.default_rng(abs(arguments.seed))
        return [_noise(generator, detail) for detail in model.inputs]
    inputs: list[Array] = []
    for path in arguments.input:
        waiting = model.inputs[len(inputs) :]
        arrays = _read(path, waiting) if waiting else []
        if not 0 < len(arrays) <= len(waiting):
            raise CommandError(f"{path}: it does not fit the model's {len(model.inputs)} input(s)")
        inputs += [_fitted(path, *pair) for pair in zip(arrays, waiting, strict=False)]
    if len(inputs) < len(model.inputs):
        counts = f"the model has {len(model.inputs)} inputs, and only {len(inputs)} were given"
        raise CommandError(f"{arguments.input[-1]}: {counts}")
    return inputs


def _noise(generator: np.random.Generator, detail: Detail) -> Array:
    dtype, shape = np.dtype(detail["dtype"]), tuple(detail["shape"])
    if dtype.kind in "fc":
        return np.asarray(generator.uniform(-1, 1, shape), dtype)
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        limits = np.iinfo(dtype.name)
        return np.asarray(generator.integers(limits.min, limits.max + 1, shape), dtype)
    # Wider integers are mostly indices, and these are valid wherever there are two of something.
    return np.asarray(generator.integers(0, 2, shape), dtype)


def _read(path: Path, waiting: list[Detail]) -> list[Array]:
    file = io.BytesIO(read_file(path))
    try:
        if path.suffix.lower() not in (".npy", ".npz"):
            return [_picture(path, Image.open(file), waiting[0])]
        loaded = np.load(file)
        if isinstance(loaded, np.ndarray):
            return [loaded]
        names = [detail["name"] for detail in waiting]
        return [loaded[name] for name in (names if set(names) == set(loaded) else loaded)]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise CommandError(f"{path}: not a readable .npy, .npz or picture file") from None


def _picture(path: Path, picture: Image.Image, detail: Detail) -> Array:
    """Resized to the input. Floats span -1 to 1, and integers the range of their type."""
    shape, dtype = tuple(detail["shape"]), np.dtype(detail["dtype"])
    if len(shape) != 4 or shape[3] not in _PICTURE_MODES:
        raise CommandError(f"{path}: the input of shape {np.array(shape).tolist()} is no picture")
    upright = (ImageOps.exif_transpose(picture) or picture).convert(_PICTURE_MODES[shape[3]])
    pixels = np.asarray(upright.resize((shape[2], shape[1])), np.float64).reshape(shape[1:])
    if dtype.kind == "f":
        pixels = pixels / 127.5 - 1
    elif dtype.name in ("int8", "int16"):
        pixels = (pixels - 128) * 256 ** (dtype.itemsize - 1)
    return np.broadcast_to(pixels, shape).astype(dtype)


def _fitted(path: Path, values: Array, detail: Detail) -> Array:
    wanted, dtype = detail["shape_signature"].tolist(), np.dtype(detail["dtype"])
    name = f"input {detail['name']!r}"
    fits = len(wanted) == values.ndim and all(
        n in (-1, m) for n, m in zip(wanted, values.shape, strict=True)
    )
    if not fits:
        raise CommandError(f"{path}: its shape is {list(values.shape)}, but {name} needs {wanted}")
    if values.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = values.astype(dtype, order="C")
        if dtype.kind == "f" or np.array_equal(converted, values):
            return converted
    raise CommandError(f"{path}: its {values.dtype} values do not fit {name}, which is {dtype}")
