"""How the program made an interpreter, so that another like it can be made."""

import functools
import hashlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tflite_gl.abi.held_file import HeldFile
from tflite_gl.injection.machine import stamp
from tflite_gl.stock.runtimes import explain_load_failure

Native = Any
"""The C++ object behind an `Interpreter`."""

_SAMPLED_BYTES = 4 * 2**20


class Blueprint:
    def __init__(
        self,
        kind: type,
        initialize: Callable[..., None],
        arguments: dict[str, Any],
        before: Sequence[object],
        after: Sequence[object],
    ) -> None:
        """`before` and `after` are the program's other delegates, on each side of ours."""
        self._kind, self._initialize, self._arguments = kind, initialize, arguments
        self._before, self._after = list(before), list(after)
        self.has_other_delegates = bool(before or after)
        path = arguments.get("model_path")
        self.name = str(path) if path else "a model in memory"

    def delegates(self, ours: object | None) -> list[object]:
        return [*self._before, *([ours] if ours else []), *self._after]

    def initialize(self, interpreter: Any, ours: object | None) -> None:
        try:
            given = self._arguments | {"experimental_delegates": self.delegates(ours)}
            self._initialize(interpreter, **given)
        except ValueError as error:
            explained = explain_load_failure(error, self._kind.__module__)
            if explained == str(error):
                raise
            raise ValueError(f"tflite-gl: {explained}") from error

    def hold_on_to(self, interpreter: Any) -> None:
        """The program may change its folder, or delete the file, before a second one is made."""
        self._registerers = getattr(interpreter, "_custom_op_registerers", [])
        self._file = None
        if not self._arguments.get("model_content"):
            self._file = HeldFile(Path(self._arguments["model_path"]).absolute())
            self._arguments["model_path"] = str(self._file.path)

    def build(self, ours: object | None) -> Native:
        """Of the same model, or else it raises."""
        if self._file:
            content = None if self._file.is_at_its_path else self._file.read(0, self._file.size)
            self._file.require_unchanged()
            if content:
                self._arguments |= {"model_path": None, "model_content": content}
                self._file = None
        twin: Any = object.__new__(self._kind)
        twin._custom_op_registerers = self._registerers
        self.initialize(twin, ours)
        return twin._interpreter

    @functools.cached_property
    def facts(self) -> list[object]:
        """All that the speed depends on. The graph is at one end of a file, and weights between."""
        content = self._arguments.get("model_content") or b""
        size, digest = self._file.size if self._file else len(content), hashlib.sha256()
        for start in (0, max(size - _SAMPLED_BYTES, 0)):
            part = self._file and self._file.read(start, _SAMPLED_BYTES)
            digest.update(part or content[start : start + _SAMPLED_BYTES])
        left_out = ("model_path", "model_content", "experimental_delegates")
        settings = {name: value for name, value in self._arguments.items() if name not in left_out}
        runtime = stamp(sys.modules[self._kind.__module__].__file__ or "")
        return [size, digest.hexdigest(), settings, runtime]
