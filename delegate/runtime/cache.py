"""The cache folder. Nothing here fails: what is damaged or unwritable counts as absent."""

import contextlib
import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

_LOG = logging.getLogger("tflite_gl")
_PROGRAM_FORMAT = 1
_CHECKSUM_BYTES = 32


def _checksum(key: str, binary: bytes) -> bytes:
    """Covers the key too, so that a file under another's name is not believed."""
    return hashlib.sha256(f"{_PROGRAM_FORMAT}\n{key}".encode() + binary).digest()


@dataclass(frozen=True)
class Cache:
    folder: Path | None

    @staticmethod
    def name_for(kind: str, key: str, suffix: str) -> str:
        return f"{kind}/{hashlib.sha256(key.encode()).hexdigest()[:40]}{suffix}"

    def load_program(self, key: str) -> bytes | None:
        content = self.read(self.name_for("programs", key, ".bin"))
        checksum, binary = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return binary if checksum == _checksum(key, binary) else None

    def store_program(self, key: str, binary: bytes) -> None:
        if binary:
            self.write(self.name_for("programs", key, ".bin"), _checksum(key, binary) + binary)

    def read(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes() if self.folder else b""
        except PermissionError as error:
            _LOG.warning("The cache cannot be read, so it is not used: %s", error)
        except OSError:
            pass
        return b""

    def write(self, name: str, content: bytes) -> Path | None:
        """Atomic, so that other processes see the whole file or none."""
        if not self.folder:
            return None
        path = self.folder / name
        # Not mkstemp, whose mode 0600 would hide a cache that root made from the program's user.
        draft = path.with_suffix(f".{os.urandom(8).hex()}.part")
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
