"""Makes a model's inputs from seeded noise, or from the user's arrays and images."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from tflite_gl.errors import BadFileError
from tflite_gl.files.images import pixels_for
from tflite_gl.files.models import Model
from tflite_gl.files.opening import opened
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.stock.signatures import Port


def read_inputs(model: Model, paths: Sequence[Path], channels: str | None) -> dict[str, Array]:
    """Reads files into the inputs of a model's chosen signature, in order."""
    ports, arrays = model.signature.inputs, list[Array]()
    for path in paths:
        with opened(path) as file:
            try:
                arrays += _read(path, file, ports, len(arrays), channels)
            except ValueError as error:
                raise BadFileError(f"{path}: {error}") from None
    if len(arrays) < len(ports):
        counts = f"the model has {len(ports)} inputs, and only {len(arrays)} were given"
        raise BadFileError(f"{paths[-1]}: {counts}")
    return dict(zip(ports, arrays, strict=True))


def noise_for(model: Model, seed: int) -> dict[str, Array]:
    generator = np.random.default_rng(abs(seed))
    try:
        return {name: _noise(generator, port) for name, port in model.signature.inputs.items()}
    except (ValueError, MemoryError) as error:
        raise BadFileError(f"{model.path}: its inputs cannot be made: {error}") from None


def _noise(generator: np.random.Generator, port: Port) -> Array:
    dtype, shape = port.dtype, port.shape
    if dtype.kind in "fc":
        return np.asarray(generator.uniform(-1, 1, shape), dtype)
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        limits = np.iinfo(dtype.name)
        return np.asarray(generator.integers(limits.min, limits.max + 1, shape), dtype)
    # Wider integers are usually indices, and 0 and 1 are valid for almost any axis.
    return np.asarray(generator.integers(0, 2, shape), dtype)


class _MisfitError(ValueError):
    """A file is valid, but does not fit the model's input."""


def _read(
    path: Path, file: IO[bytes], ports: dict[str, Port], given: int, channels: str | None
) -> list[Array]:
    """Reads a .npy file, a .npz file or an image into arrays for the model's next inputs.

    `given` is the number of inputs that earlier files have filled.
    """
    waiting, head = list(ports.values())[given:], file.read(6)
    file.seek(0)
    if not waiting:
        raise _MisfitError(f"it does not fit the model's {given} input(s)")
    is_zip = head.startswith(b"PK")
    if not (is_zip or head == b"\x93NUMPY" or path.suffix.lower() in (".npy", ".npz")):
        return [_scaled(pixels_for(file, waiting[0], channels), waiting[0].dtype)]
    try:
        return _archive(file, waiting, ports) if is_zip else [_array(file, waiting[0])]
    except (_MisfitError, MemoryError):
        raise
    except Exception:  # zipfile, zlib and NumPy each raise their own kinds
        raise ValueError("not a readable .npy or .npz file") from None


def _scaled(pixels: Array, dtype: np.dtype[np.generic]) -> Array:
    """Converts uint8 pixels to `dtype`: floats span [-1, 1], int8 and int16 their full range."""
    values = pixels.astype(np.float64)
    if dtype.kind == "f":
        values = values / 127.5 - 1
    elif dtype.name in ("int8", "int16"):
        values = (values - 128) * 256 ** (dtype.itemsize - 1)
    return values.astype(dtype, order="C")


def _archive(file: IO[bytes], waiting: list[Port], ports: dict[str, Port]) -> list[Array]:
    with zipfile.ZipFile(file) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        if not members or len(members) > len(waiting):
            counts = f"{len(members)} files, and the model has {len(ports)} input(s)"
            raise _MisfitError(f"it does not fit: it holds {counts}")
        namings = [port.tensor_name for port in waiting], list(ports)[-len(waiting) :]
        order = next((names for names in namings if set(names) == set(members)), members)
        pairs = zip(order, waiting, strict=False)
        return [_array(archive.open(members[name]), port) for name, port in pairs]


def _array(file: IO[bytes], port: Port) -> Array:
    """Reads a .npy array for an input. It checks the shape first, since the array may be huge."""
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    shape = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)[0]
    wanted, dtype, name = list(port.stored_shape), port.dtype, f"input {port.tensor_name!r}"
    if not port.takes(shape):
        raise _MisfitError(f"its shape is {list(shape)}, but {name} needs {wanted}")
    file.seek(0)
    values = npy.read_array(file)
    if values.dtype.kind in "biuf" or values.dtype.kind == dtype.kind:
        with np.errstate(all="ignore"):
            converted: Array = values.astype(dtype, order="C")
        # Floats may be rounded, but must not overflow.
        preserved = np.isfinite if dtype.kind in "fc" else np.asarray
        if np.array_equal(preserved(converted), preserved(values)):
            return converted
    raise _MisfitError(f"its {values.dtype} values do not fit {name}, which is {dtype}")
