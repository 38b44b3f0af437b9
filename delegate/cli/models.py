"""Loading a user's model, and running one of its signatures."""

import contextlib
import copy
import signal
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tflite_gl import GLDelegate
from tflite_gl.cli.common import CommandError, Exit
from tflite_gl.cli.files import read_model
from tflite_gl.host.runtimes import clashes_with_numpy as clashes_with_numpy
from tflite_gl.host.runtimes import explain_load_failure, find_runtime
from tflite_gl.host.runtimes import installed_runtimes as installed_runtimes
from tflite_gl.kernels.logical.tensor import Array

Interpreter = Any
Detail = dict[str, Any]
"""An entry of `get_input_details()` or its like."""

_TRIAL_LOAD = """
import sys, tflite_runtime.interpreter as runtime
runtime.Interpreter(model_content=sys.stdin.buffer.read())
"""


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


@dataclass(frozen=True, eq=False)
class Signature:
    """A way into a model. The primary subgraph is one even if the model gives it no name."""

    name: str | None
    subgraph: int
    inputs: list[Detail]
    outputs: list[Detail]
    input_names: dict[int, str]
    """What the signature calls each input tensor, which has a name of its own too."""
    output_names: list[str]

    def name_of(self, source: Detail) -> str:
        return self.input_names.get(source["index"]) or str(source["name"])


def _signatures(interpreter: Interpreter) -> list[Signature]:
    """The primary subgraph's comes first."""
    primary = interpreter.get_input_details(), interpreter.get_output_details()
    found = []
    for name in interpreter.get_signature_list():
        runner = interpreter.get_signature_runner(name)
        inputs, outputs = runner.get_input_details(), runner.get_output_details()
        own, subgraph = (list(inputs.values()), list(outputs.values())), runner._subgraph_index
        sources, results = own if subgraph else primary
        names = {detail["index"]: key for key, detail in inputs.items()}
        found.append(Signature(name, subgraph, sources, results, names, list(outputs)))
    if all(signature.subgraph for signature in found):
        found.append(Signature(None, 0, primary[0], primary[1], {}, []))
    return sorted(found, key=lambda signature: signature.subgraph)


class Runner:
    """One inference as a program does it: inputs in, invoke, outputs out."""

    def __init__(
        self, interpreter: Interpreter, inputs: Sequence[Array], signature: Signature | None = None
    ) -> None:
        signature = signature or _signatures(interpreter)[0]
        self.interpreter, self._subgraph = interpreter, signature.subgraph
        # The calls that a signature runner makes, which can also reach tensors that have no name.
        self._native = native = interpreter._interpreter
        self._outputs = [detail["index"] for detail in signature.outputs]
        self._feeds = []
        for detail, values in zip(signature.inputs, inputs, strict=True):
            if tuple(native.TensorSize(detail["index"], self._subgraph)) != values.shape:
                shape = np.array(values.shape, np.int32)
                native.ResizeInputTensor(detail["index"], shape, False, self._subgraph)
            if values.size:
                self._feeds.append((detail["index"], values))
        if self._subgraph:
            native.AllocateTensors(self._subgraph)
        else:
            native.AllocateTensors()

    def __call__(self) -> list[Array]:
        for index, values in self._feeds:
            self._native.SetTensor(index, values, self._subgraph)
        self._native.Invoke(self._subgraph)
        return [self._read(index) for index in self._outputs]

    def _read(self, index: int) -> Array:
        try:
            values: Array = self._native.GetTensor(index, self._subgraph)
        except ValueError:
            # Some runtimes refuse to read a tensor that has no elements.
            shape = self._native.TensorSize(index, self._subgraph)
            if 0 not in shape:
                raise
            return np.zeros(shape, self._native.TensorType(index, self._subgraph))
        return values


class Model:
    """A model, and the one of its signatures that is to be run: by default the first."""

    def __init__(self, path: Path, signature: str | None = None) -> None:
        self.path, self.content = path, read_model(path)
        try:
            self._runtime = find_runtime()
        except ImportError as error:
            raise CommandError(str(error), Exit.UNAVAILABLE) from None
        is_trusting = self._runtime.__name__.startswith("tflite_runtime")
        if is_trusting and (_is_cut(self.content) or self._crashes_on_load()):
            raise CommandError(f"{path}: the model is cut short or damaged")
        try:
            self.signatures = _signatures(self.interpreter())
        except (ValueError, RuntimeError) as error:
            if "valid Flatbuffer" in str(error):
                raise CommandError(f"{path}: the model is cut short or damaged") from None
            cause = explain_load_failure(error, self._runtime.__name__)
            raise CommandError(f"{path}: cannot be loaded: {cause}") from None
        self.signature = self.signatures[0] if signature is None else self._named(signature)

    def _named(self, name: str) -> Signature:
        named = {signature.name: signature for signature in self.signatures if signature.name}
        if name not in named:
            known = f"choose from {', '.join(map(repr, named))}" if named else "it has none"
            raise CommandError(f"{self.path}: there is no signature {name!r}; {known}")
        return named[name]

    def changed(self, content: bytes | None = None, signature: Signature | None = None) -> "Model":
        """With edited content in which each tensor keeps its index, or with another signature."""
        other = copy.copy(self)
        other.content, other.signature = content or self.content, signature or self.signature
        return other

    def _crashes_on_load(self) -> bool:
        """tflite-runtime reads a file without checking it first, so a child process tries it."""
        command = [sys.executable, "-c", _TRIAL_LOAD]
        trial = subprocess.run(command, input=self.content, capture_output=True, check=False)
        return trial.returncode < 0 and trial.returncode != -signal.SIGINT

    def interpreter(
        self, delegate: GLDelegate | None = None, resolver: str = "AUTO", threads: int | None = None
    ) -> Interpreter:
        return self._runtime.Interpreter(
            model_content=self.content,
            experimental_delegates=[delegate] if delegate else None,
            experimental_op_resolver_type=getattr(self._runtime.OpResolverType, resolver),
            num_threads=threads,
        )

    def runner(
        self,
        inputs: Sequence[Array],
        delegate: GLDelegate | None = None,
        resolver: str = "AUTO",
        threads: int | None = None,
    ) -> Runner:
        return Runner(self.interpreter(delegate, resolver, threads), inputs, self.signature)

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
