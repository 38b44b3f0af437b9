"""Records what this process has done under `enable` or `run`, for warnings and for the report."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from tflite_gl.errors import cause_of
from tflite_gl.text import printable

if TYPE_CHECKING:
    from tflite_gl.api import GLDelegate
    from tflite_gl.injection.choices import Choice

NO_INTERPRETER = "the program ended without making an Interpreter, so the delegate was not used"
COMPILED_MODEL = (
    "the program uses LiteRT's CompiledModel, which takes no delegates. Only models that it "
    "loads with Interpreter can run on tflite-gl"
)


class Activity:
    def __init__(self) -> None:
        self.listener: Callable[[], None] | None = None
        """A function to call when a model is loaded, or a back end is chosen for one."""
        self.is_reported = False
        self.has_children = False
        self.clear()

    def clear(self) -> None:
        """Clears the recorded delegates, choices and fallbacks. A forked child must call this."""
        self.made_interpreter = self.used_compiled_model = False
        self.delegates: list[GLDelegate] = []
        self.choices: dict[str, Choice] = {}
        self.fallbacks: list[str] = []
        self.timing = threading.Lock()
        """A lock that is held while a model is timed, since two at once would slow each other."""

    def changed(self) -> None:
        if self.listener:
            self.listener()

    def fell_back(self, error: Exception, model: str | None = None) -> None:
        """Records a fallback to the CPU for the report. Only the first one also warns."""
        cause = cause_of(error)
        note = printable(f"{model}: {cause}" if model else cause)
        if note not in self.fallbacks:
            self.fallbacks.append(note)
            self.changed()
            if len(self.fallbacks) == 1:
                warn(f"using the CPU instead of the GPU: {note}")

    def report(self) -> str:
        parts = [delegate.report() for delegate in self.delegates]
        parts += map(str, self.choices.values())
        parts += (f"Fell back to the CPU: {note}" for note in self.fallbacks)
        return "\n".join(parts) or "No model has run on the GPU, and none has been timed."


def warn(message: str) -> None:
    warnings.warn(f"tflite-gl: {message}", RuntimeWarning, stacklevel=1)


ACTIVITY = Activity()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        after_in_child=ACTIVITY.clear,
        after_in_parent=lambda: setattr(ACTIVITY, "has_children", True),
    )
