"""A model's file, held open so that a change to it cannot go unnoticed."""

import os
import weakref
import zlib
from pathlib import Path

from tflite_gl.errors import DelegateError

# A larger file is only sampled, since a bundle can have gigabytes that are never read.
_CHUNK_BYTES, _MAX_WHOLE_BYTES, _SAMPLES = 2**16, 2**27, 64


class HeldFile:
    """An open file that can detect whether its content has been overwritten.

    Deleting the file, or renaming another file over it, is harmless.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._status = self._read_status()
        self._checksum = self._read_checksum()

    @property
    def size(self) -> int:
        return self._status[0]

    @property
    def is_at_its_path(self) -> bool:
        try:
            return os.path.samestat(self.path.stat(), os.fstat(self._file.fileno()))
        except OSError:
            return False

    def read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.readall() if size >= self.size - start else self._file.read(size)

    def require_unchanged(self) -> None:
        """Raises DelegateError if the file's content has changed since it was opened."""
        status = self._read_status()
        if status != self._status:
            # A sampled checksum can miss a change, so a large file must keep its modification time.
            fields = 2 if self.size > _MAX_WHOLE_BYTES else 1
            if status[:fields] != self._status[:fields] or self._read_checksum() != self._checksum:
                raise DelegateError(
                    f"the model's file was overwritten while it was in use ({self.path}). Make a "
                    "new interpreter, and update models by renaming a new file over the old one"
                )
            self._status = status

    def _read_status(self) -> tuple[int, int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _read_checksum(self) -> int:
        checksum, step = 0, self.size // _SAMPLES if self.size > _MAX_WHOLE_BYTES else _CHUNK_BYTES
        for start in range(0, self.size, step):
            checksum = zlib.crc32(self.read(start, _CHUNK_BYTES), checksum)
        return checksum
