"""The cache folder. Nothing here raises: a damaged or unreadable file counts as missing."""

import contextlib
import functools
import hashlib
import importlib
import itertools
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

_LOG = logging.getLogger("tflite_gl")
_FORMAT = 1
_CHECKSUM_BYTES = 32
_SUFFIX = ".entry"


def _checksum(key: str, content: bytes) -> bytes:
    """Hashes a file's content with its key, so that a renamed file is not accepted."""
    return hashlib.sha256(f"{_FORMAT}\n{key}".encode() + content).digest()


@functools.cache
def code_fingerprint() -> str:
    """Returns a hash of the package's sources, which changes with the compiler and the kernels."""
    digest = hashlib.sha256()
    for package in ("tflite_gl", "tflite_gl.kernels", "tflite_gl.shaders"):
        for top in importlib.import_module(package).__path__:
            for folder, _, names in sorted(os.walk(top)):
                for name in sorted(n for n in names if n.endswith((".py", ".comp", ".glsl"))):
                    digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Cache:
    folder: Path | None

    @staticmethod
    def name_for(kind: str, key: str, suffix: str) -> str:
        return f"{kind}/{hashlib.sha256(key.encode()).hexdigest()[:40]}{suffix}"

    def load(self, kind: str, key: str) -> bytes | None:
        stored = self.read(self.name_for(kind, key, _SUFFIX))
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return content if checksum == _checksum(key, content) else None

    def store(self, kind: str, key: str, content: bytes) -> None:
        if content:
            self.write(self.name_for(kind, key, _SUFFIX), _checksum(key, content) + content)

    def delete_older_formats(self, kind: str) -> None:
        """Deletes version 0.2's entries in the subfolder `kind`, including half-written ones."""
        with contextlib.suppress(OSError):
            for file in os.scandir(self.folder / kind) if self.folder else ():
                if re.fullmatch(r"[0-9a-f]{40}\.(bin|[0-9a-f]{16}\.part)", file.name):
                    with contextlib.suppress(OSError):
                        Path(file).unlink()

    def prune(self, kind: str, most_files: int, most_bytes: int) -> None:
        """Deletes the oldest files in the subfolder `kind` until it is within both limits."""
        with contextlib.suppress(OSError):
            files = list(os.scandir(self.folder / kind)) if self.folder else []
            files.sort(key=lambda file: -file.stat().st_mtime_ns)
            totals = itertools.accumulate(file.stat().st_size for file in files)
            for number, (file, total) in enumerate(zip(files, totals, strict=True)):
                if number >= most_files or total > most_bytes:
                    Path(file).unlink()

    def read(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes() if self.folder else b""
        except PermissionError as error:
            _LOG.warning("The cache cannot be read, so it is not used: %s", error)
        except OSError:
            pass
        return b""

    def write(self, name: str, content: bytes) -> Path | None:
        """Writes a file atomically. Returns its path, or None if it could not be written."""
        if not self.folder:
            return None
        path = self.folder / name
        # mkstemp's mode of 0600 would hide a cache that root made from the program's user.
        draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("xb") as file:
                file.write(content)
            draft.replace(path)
        except OSError as error:
            _LOG.debug("Could not write %s: %s", path, error)
            with contextlib.suppress(OSError):
                draft.unlink()
            return None
        return path
