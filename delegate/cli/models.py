"""Finding a runtime, and loading a user's model into it."""

import contextlib
import importlib
import importlib.util
import signal
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tflite_gl import GLDelegate
from tflite_gl.cli.common import CommandError, Exit
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.patching import RUNTIME_MODULES

Interpreter = Any

NUMPY_2_ADVICE = (
    "tflite-runtime fails under NumPy 2: run `pip install 'numpy<2'`, or use its successor, "
    "`pip install ai-edge-litert`"
)
NO_RUNTIME_ADVICE = "no TensorFlow Lite runtime is installed: run `pip install ai-edge-litert`"
_TRIAL_LOAD = """
import sys, tflite_runtime.interpreter as runtime
runtime.Interpreter(model_content=sys.stdin.buffer.read())
"""


def installed_runtimes() -> list[str]:
    """The modules, best first."""
    return [name for name in RUNTIME_MODULES if importlib.util.find_spec(name.partition(".")[0])]


def clashes_with_numpy(module: str) -> bool:
    return module.startswith("tflite_runtime") and int(np.__version__.partition(".")[0]) >= 2


def find_runtime() -> ModuleType:
    installed = installed_runtimes()
    for name in installed:
        if not clashes_with_numpy(name):
            try:
                return importlib.import_module(name)
            except ImportError as error:
                raise CommandError(f"{name} does not import: {error}", Exit.UNAVAILABLE) from None
    raise CommandError(NUMPY_2_ADVICE if installed else NO_RUNTIME_ADVICE, Exit.UNAVAILABLE)


def read_file(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}") from None
    if not content:
        raise CommandError(f"{path}: the file is empty")
    return content


def _is_cut(content: bytes) -> bool:
    """Whether the model's op codes, subgraphs or buffers lie past the end of the file."""

    def follow(position: int) -> int:
        return position + int(struct.unpack_from("<I", content, position)[0])

    def vector(table: int, slot: int, width: int) -> range:
        layout = table - struct.unpack_from("<i", content, table)[0]
        slots = struct.unpack_from("<H", content, layout)[0] // 2 - 2
        offset = struct.unpack_from("<H", content, layout + 4 + 2 * slot)[0] if slot < slots else 0
        if not offset:
            return range(0)
        start = follow(table + offset)
        return range(start + 4, start + 4 + width * (follow(start) - start), width)

    try:
        codes, subgraphs, buffers = (vector(follow(0), slot, 4) for slot in (1, 2, 4))
        ends = [follow(table) + 4 for table in (*codes, *subgraphs)]
        ends += [vector(follow(table), 0, 1).stop for table in buffers]
    except struct.error:
        return True
    return max(ends, default=0) > len(content)


class Model:
    def __init__(self, path: Path) -> None:
        self.path, self._content = path, read_file(path)
        if self._content[4:8] != b"TFL3":
            raise CommandError(f"{path}: not a TensorFlow Lite model")
        self._runtime = find_runtime()
        is_trusting = self._runtime.__name__.startswith("tflite_runtime")
        if is_trusting and (_is_cut(self._content) or self._crashes_on_load()):
            raise CommandError(f"{path}: the model is cut short or damaged")
        try:
            self.inputs: list[dict[str, Any]] = self.interpreter().get_input_details()
        except (ValueError, RuntimeError) as error:
            damaged = "valid Flatbuffer" in str(error)
            cause = "the model is cut short or damaged" if damaged else f"cannot be loaded: {error}"
            raise CommandError(f"{path}: {cause}") from None

    def _crashes_on_load(self) -> bool:
        """tflite-runtime reads a file without checking it first, so a child process tries it."""
        command = [sys.executable, "-c", _TRIAL_LOAD]
        trial = subprocess.run(command, input=self._content, capture_output=True, check=False)
        return trial.returncode < 0 and trial.returncode != -signal.SIGINT

    def interpreter(
        self, delegate: GLDelegate | None = None, resolver: str = "AUTO", threads: int | None = None
    ) -> Interpreter:
        return self._runtime.Interpreter(
            model_content=self._content,
            experimental_delegates=[delegate] if delegate else None,
            experimental_op_resolver_type=getattr(self._runtime.OpResolverType, resolver),
            num_threads=threads,
        )

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the runtime's errors into one line about this file."""
        try:
            yield
        except (RuntimeError, ValueError) as error:
            cause = (str(error).strip().splitlines() or ["failed"])[0].removeprefix("tflite-gl: ")
            if cause.startswith("KeyboardInterrupt"):
                raise KeyboardInterrupt from None
            raise CommandError(f"{self.path}: {cause}", Exit.FAILED) from None


def allocate(interpreter: Interpreter, inputs: Sequence[Array]) -> Interpreter:
    for detail, values in zip(interpreter.get_input_details(), inputs, strict=True):
        if tuple(detail["shape"]) != values.shape:
            interpreter.resize_tensor_input(detail["index"], values.shape)
    interpreter.allocate_tensors()
    return interpreter


class Runner:
    """One inference as a program does it: inputs in, invoke, outputs out."""

    def __init__(self, interpreter: Interpreter, inputs: Sequence[Array]) -> None:
        self.interpreter = allocate(interpreter, inputs)
        details = interpreter.get_input_details()
        self._feeds = [(d["index"], values) for d, values in zip(details, inputs, strict=True)]
        self._outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def __call__(self) -> list[Array]:
        for index, values in self._feeds:
            self.interpreter.set_tensor(index, values)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(index) for index in self._outputs]
