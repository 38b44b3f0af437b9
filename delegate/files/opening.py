"""Opens the user's files, and finds the models inside a `.task` or `.litertlm` bundle.

MediaPipe's `.task` is a zip file, which may hold further bundles. `hands.task/detector.tflite`
names a member, and so does `gemma.litertlm/embedder.tflite`.
"""

import contextlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from tflite_gl.errors import BadFileError
from tflite_gl.files import litertlm

_DEEPEST_BUNDLE = 3
# A bundle may unpack to this many bytes, or to this many times its own size if that is more.
_UNPACKED_BYTES, _UNPACKED_RATIO = 2**29, 20
# zipfile raises a RuntimeError for a member that is encrypted, or compressed by an unknown method.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class _Member(NamedTuple):
    name: Path
    file: IO[bytes]
    size: int


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that must not be empty. A pipe is read into memory, so that it can seek."""
    try:
        with path.open("rb") as file:
            if not file.peek(1):
                raise BadFileError(f"{path}: the file is empty")
            yield file if file.seekable() else io.BytesIO(file.read())
    except OSError as error:
        raise BadFileError(f"{path}: {error.strerror or error}") from None


def read_model(path: Path) -> bytes:
    with _models_in_file(path) as models:
        for name, file, size in models:
            if name == path:
                return file.read(size)
    if path.exists():
        raise BadFileError(f"{path}: not a TensorFlow Lite model, nor a bundle that holds one")
    names = ", ".join(str(name) for name in bundled_models(file_of(path))) or "none"
    raise BadFileError(f"{path}: there is no such model; the bundle holds {names}")


def bundled_models(path: Path) -> list[Path]:
    """Lists the models in a bundle. The list is empty if the path names anything else."""
    if not os.path.isfile(file_of(path)):  # noqa: PTH113 - unlike Path, it never raises
        return []
    with _models_in_file(path) as models:
        return [name for name, *_ in models if path in name.parents]


def file_of(path: Path) -> Path:
    """Returns the file on disk that holds what a path names, which may be a bundle's member."""
    with contextlib.suppress(OSError):
        return next((parent for parent in path.parents if parent.is_file()), path)
    return path


@contextlib.contextmanager
def _models_in_file(path: Path) -> Iterator[Iterator[_Member]]:
    outermost = file_of(path)
    with opened(outermost) as file:
        whole = _Member(outermost, file, file.seek(0, os.SEEK_END))
        file.seek(0)
        with zip_errors_explained(outermost):
            yield _models_in(whole, UnpackingLimit(whole.size), _DEEPEST_BUNDLE)


@contextlib.contextmanager
def zip_errors_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BadFileError:
        raise
    except _ZIP_ERRORS as error:
        raise BadFileError(f"{path}: the bundle cannot be read: {error}") from None


def is_zip(head: bytes) -> bool:
    """Returns whether a file's first 8 bytes start a zip archive, which MediaPipe may pad."""
    return b"PK\3\4" in head


def _models_in(member: _Member, limit: "UnpackingLimit", depth: int) -> Iterator[_Member]:
    """Yields each model in a file: the file itself, or the models in a bundle, nested or not."""
    head = member.file.read(8)
    member.file.seek(0)
    # This comes first, because a model's labels are kept in a zip file at its end.
    if head[4:] == b"TFL3":
        yield member
    elif head == litertlm.MAGIC:
        for section in litertlm.read_sections(member.file, member.name):
            if section.kind == "TFLiteModel":
                member.file.seek(section.start)
                yield _Member(member.name / section.name, member.file, section.size)
    elif depth and is_zip(head):
        with zipfile.ZipFile(member.file) as bundle:
            limit.count(bundle.infolist())
            for entry in bundle.infolist():
                with bundle.open(entry) as file:
                    name = member.name / entry.filename.lstrip("/")
                    yield from _models_in(_Member(name, file, entry.file_size), limit, depth - 1)


class UnpackingLimit:
    """Limits the bytes that a bundle and its nested bundles unpack to, based on its file size."""

    def __init__(self, size: int) -> None:
        self._limit, self._unpacked = max(_UNPACKED_BYTES, _UNPACKED_RATIO * size), 0

    def count(self, entries: list[zipfile.ZipInfo]) -> None:
        """Raises ValueError if these entries take the total past the limit."""
        self._unpacked += sum(entry.file_size for entry in entries)
        if self._unpacked > self._limit:
            sizes = f"{self._unpacked >> 20:,} MiB, and the limit is {self._limit >> 20:,} MiB"
            raise ValueError(f"it unpacks to {sizes}")
        # Other methods inflate without a bound, whatever size an entry declares.
        if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
            raise ValueError("a member is neither stored nor deflated")
