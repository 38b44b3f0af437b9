"""A model's inputs: seeded noise, or the user's arrays and pictures."""

import argparse
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from tflite_gl.cli.common import CommandError
from tflite_gl.cli.files import opened
from tflite_gl.cli.models import Detail, Model, Signature
from tflite_gl.cli.pictures import CHANNEL_AXES, pixels_for
from tflite_gl.kernels.logical.tensor import Array


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .tflite file, or a .task bundle")
    parser.add_argument("--signature", metavar="NAME", help="which of the model's signatures")
    parser.add_argument(
        "--input",
        "-i",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a .npy, .npz or picture file; repeat it for several inputs (default: seeded noise)",
    )
    parser.add_argument(
        "--channels",
        choices=CHANNEL_AXES,
        help="where a picture's channels go, if the input's shape does not tell",
    )
    parser.add_argument("--seed", type=int, default=0, help="for the noise")


def load_inputs(model: Model, arguments: argparse.Namespace) -> list[Array]:
    """For the model's chosen signature."""
    signature = model.signature
    if not arguments.input:
        return noise_for(model, arguments.seed)
    inputs: list[Array] = []
    for path in arguments.input:
        with opened(path) as file:
            try:
                inputs += _read(path, file, signature, len(inputs), arguments.channels)
            except ValueError as error:
                raise CommandError(f"{path}: {error}") from None
    if len(inputs) < len(signature.inputs):
        counts = f"the model has {len(signature.inputs)} inputs, and only {len(inputs)} were given"
        raise CommandError(f"{arguments.input[-1]}: {counts}")
    return inputs


def noise_for(model: Model, seed: int) -> list[Array]:
    generator = np.random.default_rng(abs(seed))
    try:
        return [_noise(generator, detail) for detail in model.signature.inputs]
    except (ValueError, MemoryError) as error:
        raise CommandError(f"{model.path}: its inputs cannot be made: {error}") from None


def _noise(generator: np.random.Generator, detail: Detail) -> Array:
    dtype, shape = np.dtype(detail["dtype"]), tuple(detail["shape"])
    if dtype.kind in "fc":
        return np.asarray(generator.uniform(-1, 1, shape), dtype)
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        limits = np.iinfo(dtype.name)
        return np.asarray(generator.integers(limits.min, limits.max + 1, shape), dtype)
    # Wider integers are mostly indices, and these are valid wherever there are two of something.
    return np.asarray(generator.integers(0, 2, shape), dtype)


class _MisfitError(ValueError):
    """The file is sound, but not what the model takes."""


def _read(
    path: Path, file: IO[bytes], signature: Signature, given: int, channels: str | None
) -> list[Array]:
    """One file's arrays, for the inputs after those already given."""
    waiting, head = signature.inputs[given:], file.read(6)
    file.seek(0)
    if not waiting:
        raise _MisfitError(f"it does not fit the model's {given} input(s)")
    is_zip = head.startswith(b"PK")
    if not (is_zip or head == b"\x93NUMPY" or path.suffix.lower() in (".npy", ".npz")):
        return [_scaled(pixels_for(file, waiting[0], channels), np.dtype(waiting[0]["dtype"]))]
    try:
        return _archive(file, waiting, signature) if is_zip else [_array(file, waiting[0])]
    except (_MisfitError, MemoryError):
        raise
    except Exception:  # zipfile, zlib and the parser of an array's header each have their own
        raise ValueError("not a readable .npy or .npz file") from None


def _scaled(pixels: Array, dtype: np.dtype[np.generic]) -> Array:
    """Floats span -1 to 1, and signed integers of 8 or 16 bits the range of their type."""
    values = pixels.astype(np.float64)
    if dtype.kind == "f":
        values = values / 127.5 - 1
    elif dtype.name in ("int8", "int16"):
        values = (values - 128) * 256 ** (dtype.itemsize - 1)
    return values.astype(dtype, order="C")


def _archive(file: IO[bytes], waiting: list[Detail], signature: Signature) -> list[Array]:
    with zipfile.ZipFile(file) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        if not members or len(members) > len(waiting):
            counts = f"{len(members)} files, and the model has {len(signature.inputs)} input(s)"
            raise _MisfitError(f"it does not fit: it holds {counts}")
        namings = (
            [detail["name"] for detail in waiting],
            [signature.input_names.get(detail["index"], "") for detail in waiting],
        )
        order = next((names for names in namings if set(names) == set(members)), members)
        pairs = zip(order, waiting, strict=False)
        return [_array(archive.open(members[name]), detail) for name, detail in pairs]


def _array(file: IO[bytes], detail: Detail) -> Array:
    """The shape is checked before the values are read, since those may be far too many."""
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    shape = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)[0]
    wanted, dtype = detail["shape_signature"].tolist(), np.dtype(detail["dtype"])
    name = f"input {detail['name']!r}"
    if len(wanted) != len(shape) or any(
        n not in (-1, m) for n, m in zip(wanted, shape, strict=True)
    ):
        raise _MisfitError(f"its shape is {list(shape)}, but {name} needs {wanted}")
    file.seek(0)
    values = npy.read_array(file)
    if values.dtype.kind in "biuf" or values.dtype.kind == dtype.kind:
        with np.errstate(all="ignore"):
            converted: Array = values.astype(dtype, order="C")
        # Floats may be rounded, but must not overflow.
        essence = np.isfinite if dtype.kind in "fc" else np.asarray
        if np.array_equal(essence(converted), essence(values)):
            return converted
    raise _MisfitError(f"its {values.dtype} values do not fit {name}, which is {dtype}")
