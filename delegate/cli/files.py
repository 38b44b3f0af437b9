"""Opening the user's files, and finding the models inside a MediaPipe `.task` bundle.

A bundle is a zip file, which may hold further bundles. `hands.task/detector.tflite` names a member.
"""

import contextlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tflite_gl.cli.common import CommandError

_DEEPEST_BUNDLE = 3
# zipfile raises a RuntimeError for a member that is encrypted, or packed in a way that it lacks.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A file that is not empty, and in which one can seek even if it is a pipe."""
    try:
        with path.open("rb") as file:
            if not file.peek(1):
                raise CommandError(f"{path}: the file is empty")
            yield file if file.seekable() else io.BytesIO(file.read())
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror or error}") from None


def read_model(path: Path) -> bytes:
    with _models_in_file(path) as models:
        for name, file in models:
            if name == path:
                return file.read()
    if path.exists():
        raise CommandError(f"{path}: not a TensorFlow Lite model, nor a bundle that holds one")
    names = ", ".join(str(name) for name in bundled_models(_file_of(path))) or "none"
    raise CommandError(f"{path}: there is no such model; the bundle holds {names}")


def bundled_models(path: Path) -> list[Path]:
    """The models inside what a path names: none, unless that is a bundle."""
    if not os.path.isfile(_file_of(path)):  # noqa: PTH113 - unlike Path, it never raises
        return []
    with _models_in_file(path) as models:
        return [name for name, _ in models if path in name.parents]


def _file_of(path: Path) -> Path:
    with contextlib.suppress(OSError):
        return next((parent for parent in path.parents if parent.is_file()), path)
    return path


@contextlib.contextmanager
def _models_in_file(path: Path) -> Iterator[Iterator[tuple[Path, IO[bytes]]]]:
    outermost = _file_of(path)
    with opened(outermost) as file:
        try:
            yield _models(outermost, file, _DEEPEST_BUNDLE)
        except _ZIP_ERRORS as error:
            raise CommandError(f"{outermost}: the bundle cannot be read: {error}") from None


def _models(name: Path, file: IO[bytes], depth: int) -> Iterator[tuple[Path, IO[bytes]]]:
    head = file.read(8)
    file.seek(0)
    # This comes first, because a model's labels are kept in a zip file at its end.
    if head[4:] == b"TFL3":
        yield name, file
    # MediaPipe pads the front of a bundle, to align its first member.
    elif depth and b"PK\3\4" in head:
        with zipfile.ZipFile(file) as bundle:
            for member in bundle.infolist():
                with bundle.open(member) as inner:
                    yield from _models(name / member.filename.lstrip("/"), inner, depth - 1)
