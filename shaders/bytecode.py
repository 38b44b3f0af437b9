"""Caches compiled Jinja templates in `__pycache__`, so that only the first process compiles them.

Compiled templates are Python bytecode. They are kept out of the user's cache folder, which may be
shared or shipped and so must never hold code.
"""

import contextlib
import importlib.util
import sys
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket


class BytecodeCache(jinja2.FileSystemBytecodeCache):
    """Caches compiled templates. As with a .pyc file, a failed read or write is ignored."""

    def __init__(self, fingerprint: str) -> None:
        folder = Path(importlib.util.cache_from_source(__file__)).parent
        super().__init__(str(folder), f"%s.{sys.implementation.cache_tag}.jinja")
        self._checksum = f"{jinja2.__version__} {fingerprint}"

    def get_source_checksum(self, source: str) -> str:
        """Returns a checksum that also covers Jinja's version and our environment's options."""
        return f"{self._checksum} {super().get_source_checksum(source)}"

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(Exception):  # a damaged file raises many kinds
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)
