"""The cache folder: program binaries, which may always be rebuilt, and tuning results.

Nothing here fails. What is damaged, stale or unwritable counts as absent.
"""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tflite_gl.kernels.ops import KERNELS
from tflite_gl.kernels.target import Target
from tflite_gl.kernels.tuning import TUNING_CHOICES

_LOG = logging.getLogger("tflite_gl")
_PROGRAM_FORMAT, _TUNING_FORMAT = 1, 2
_READABLE_TUNING_FORMATS = (1, 2)
_LAYER_CHOICES = TUNING_CHOICES | {"kernel": tuple(kernel.name for kernel in KERNELS)}
_CHECKSUM_BYTES = 32


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:40]


def _checksum(key: str, binary: bytes) -> bytes:
    """Covers the key too, so that a file under another's name is not believed."""
    return hashlib.sha256(f"{_PROGRAM_FORMAT}\n{key}".encode() + binary).digest()


def _valid(stored: dict[str, Any], allowed: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
    return {
        name: choices[choices.index(value)]
        for name, value in stored.items()
        if value in (choices := allowed.get(name, ()))
    }


@dataclass(frozen=True)
class Cache:
    folder: Path | None

    def load_program(self, key: str) -> bytes | None:
        content = self._read(f"programs/{_digest(key)}.bin")
        checksum, binary = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return binary if checksum == _checksum(key, binary) else None

    def store_program(self, key: str, binary: bytes) -> None:
        if binary:
            self._write(f"programs/{_digest(key)}.bin", _checksum(key, binary) + binary)

    def load_tuning(self, renderer: str, target: Target) -> Target:
        """The target, with each choice that the tuner stored for this renderer in its place."""
        try:
            stored = json.loads(self._read(f"tuning/{_digest(renderer)}.json"))
            if stored["version"] not in _READABLE_TUNING_FORMATS:
                return target
            tuning = dataclasses.replace(target.tuning, **_valid(stored["tuning"], TUNING_CHOICES))
            layers = stored.get("layers", {}).items()  # version 1 has none
            layer_tunings = {group: _valid(choices, _LAYER_CHOICES) for group, choices in layers}
        except (ValueError, KeyError, TypeError, AttributeError):
            return target
        return dataclasses.replace(target, tuning=tuning, layer_tunings=layer_tunings)

    def store_tuning(self, renderer: str, target: Target) -> Path | None:
        content = {
            "version": _TUNING_FORMAT,
            "renderer": renderer,
            "tuning": {name: getattr(target.tuning, name) for name in TUNING_CHOICES},
            "layers": target.layer_tunings,
        }
        text = json.dumps(content, indent=2) + "\n"
        return self._write(f"tuning/{_digest(renderer)}.json", text.encode())

    def _read(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes() if self.folder else b""
        except OSError:
            return b""

    def _write(self, name: str, content: bytes) -> Path | None:
        """Atomic, so that other processes see the whole file or none."""
        if not self.folder:
            return None
        path, draft = self.folder / name, None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".part")
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
            Path(draft).replace(path)
        except OSError as error:
            _LOG.debug("Could not write %s: %s", path, error)
            if draft:
                with contextlib.suppress(OSError):
                    Path(draft).unlink()
            return None
        return path
