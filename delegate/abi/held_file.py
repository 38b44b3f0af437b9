"""A model's file, held open so that a change to it cannot go unnoticed."""

import os
import weakref
import zlib
from pathlib import Path

from tflite_gl.errors import DelegateError

_CHUNK_BYTES = 2**18


class HeldFile:
    """Deleting the file, or renaming another over it, changes nothing. Writing into it does."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._status, self.checksum = self._read_status(), self._read_checksum()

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
        status = self._read_status()
        if status != self._status:
            if status[0] != self.size or self._read_checksum() != self.checksum:
                raise DelegateError(
                    f"the model's file was overwritten while it was in use ({self.path}). Make a "
                    "new interpreter, and update models by renaming a new file over the old one"
                )
            self._status = status

    def _read_status(self) -> tuple[int, int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _read_checksum(self) -> int:
        chunk, checksum = bytearray(_CHUNK_BYTES), 0
        self._file.seek(0)
        while count := self._file.readinto(chunk):
            checksum = zlib.crc32(memoryview(chunk)[:count], checksum)
        return checksum
