"""Records how the program made an interpreter, so that another like it can be made."""

import functools
import hashlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tflite_gl.abi.held_file import HeldFile
from tflite_gl.abi.weight_binder import WeightBinder
from tflite_gl.injection.machine import stamp
from tflite_gl.stock.interpreters import blank_interpreter, custom_ops_of, note_model_path
from tflite_gl.stock.runtimes import explain_load_failure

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
        """Records the class and the arguments with which an interpreter was constructed.

        `before` and `after` are the program's other delegates, which precede and follow ours.
        """
        self._kind, self._initialize, self._arguments = kind, initialize, arguments
        self._before, self._after = list(before), list(after)
        self.has_other_delegates = any(not isinstance(d, WeightBinder) for d in (*before, *after))
        path = arguments.get("model_path")
        self.name = str(path) if path else "a model in memory"

    def delegates(self, ours: object | None) -> list[object]:
        return [*self._before, *([ours] if ours else []), *self._after]

    def initialize(self, interpreter: Any, ours: object | None) -> None:
        try:
            given = self._arguments | {"experimental_delegates": self.delegates(ours)}
            self._initialize(interpreter, **given)
            note_model_path(interpreter, self._arguments.get("model_path"))
        except ValueError as error:
            explained = explain_load_failure(error, self._kind.__module__)
            if explained == str(error):
                raise
            raise ValueError(f"tflite-gl: {explained}") from error

    def hold_on_to(self, interpreter: Any) -> None:
        """Holds the model's file open, since the program may move or delete it before `build`."""
        self._custom_ops = custom_ops_of(interpreter)
        self._file = None
        if not self._arguments.get("model_content"):
            self._file = HeldFile(Path(self._arguments["model_path"]).absolute())
            self._arguments["model_path"] = str(self._file.path)

    def build(self, ours: object | None) -> Any:
        """Builds a second interpreter. Raises if the model's file has changed."""
        if self._file:
            content = None if self._file.is_at_its_path else self._file.read(0, self._file.size)
            self._file.require_unchanged()
            if content:
                self._arguments |= {"model_path": None, "model_content": content}
                self._file = None
        twin = blank_interpreter(self._kind, self._custom_ops)
        self.initialize(twin, ours)
        return twin

    @functools.cached_property
    def facts(self) -> list[object]:
        """The model's size and hash, and the settings and runtime, which all affect speed.

        Only the start and the end of the file are hashed, since the graph is stored there.
        """
        content = self._arguments.get("model_content") or b""
        size, digest = self._file.size if self._file else len(content), hashlib.sha256()
        for start in (0, max(size - _SAMPLED_BYTES, 0)):
            part = self._file and self._file.read(start, _SAMPLED_BYTES)
            digest.update(part or content[start : start + _SAMPLED_BYTES])
        left_out = ("model_path", "model_content", "experimental_delegates")
        settings = {name: value for name, value in self._arguments.items() if name not in left_out}
        runtime = stamp(sys.modules[self._kind.__module__].__file__ or "")
        return [size, digest.hexdigest(), settings, runtime]
