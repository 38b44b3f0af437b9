"""Loading a user's model, and running one of its signatures."""

import copy
import signal
import struct
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tflite_gl.errors import BadFileError
from tflite_gl.host.files import read_model
from tflite_gl.host.runtimes import explain_load_failure, find_runtime
from tflite_gl.host.signatures import Signature, primary_signature, read_signatures
from tflite_gl.kernels.logical.tensor import Array

Interpreter = Any
Inputs = Mapping[str, Array]

_OPERATOR_CODES, _SUBGRAPHS, _BUFFERS, _DATA = 1, 2, 4, 0

# tflite-runtime reads a file without checking it first, so a child process tries it.
_TRIAL_LOAD = """
import sys, tflite_runtime.interpreter as runtime
runtime.Interpreter(model_content=sys.stdin.buffer.read())
"""


class Model:
    """A model, and the one of its signatures that is to be run: by default the first."""

    def __init__(self, path: Path, signature: str | None = None) -> None:
        self.path, self.content, self._runtime = path, read_model(path), find_runtime()
        is_trusting = self._runtime.__name__.startswith("tflite_runtime")
        if is_trusting and (is_cut_short(self.content) or self._crashes_on_load()):
            raise BadFileError(f"{path}: the model is cut short or damaged")
        try:
            interpreter = self.interpreter()
            self.signatures = read_signatures(interpreter)
        except (ValueError, RuntimeError) as error:
            if "valid Flatbuffer" in str(error):
                raise BadFileError(f"{path}: the model is cut short or damaged") from None
            cause = explain_load_failure(error, self._runtime.__name__)
            raise BadFileError(f"{path}: cannot be loaded: {cause}") from None
        if self.signatures[0].subgraph:
            self.signatures.insert(0, primary_signature(interpreter))
        self.signature = self.signatures[0] if signature is None else self._named(signature)

    def _named(self, name: str) -> Signature:
        named = {signature.name: signature for signature in self.signatures if signature.name}
        if name not in named:
            known = f"choose from {', '.join(map(repr, named))}" if named else "it has none"
            raise BadFileError(f"{self.path}: there is no signature {name!r}; {known}")
        return named[name]

    def changed(self, content: bytes | None = None, signature: Signature | None = None) -> "Model":
        """With edited content in which each tensor keeps its index, or with another signature."""
        other = copy.copy(self)
        other.content, other.signature = content or self.content, signature or self.signature
        return other

    def _crashes_on_load(self) -> bool:
        command = [sys.executable, "-c", _TRIAL_LOAD]
        trial = subprocess.run(command, input=self.content, capture_output=True, check=False)
        return trial.returncode < 0 and trial.returncode != -signal.SIGINT

    def interpreter(
        self, delegate: object = None, resolver: str = "AUTO", threads: int | None = None
    ) -> Interpreter:
        return self._runtime.Interpreter(
            model_content=self.content,
            experimental_delegates=[delegate] if delegate else None,
            experimental_op_resolver_type=getattr(self._runtime.OpResolverType, resolver),
            num_threads=threads,
        )

    def bound(
        self,
        inputs: Inputs,
        delegate: object = None,
        resolver: str = "AUTO",
        threads: int | None = None,
    ) -> Callable[[], list[Array]]:
        """An inference on a new interpreter."""
        return self.signature.bound(self.interpreter(delegate, resolver, threads), inputs)


def is_cut_short(content: bytes) -> bool:
    """Whether the model's op codes, subgraphs or buffers lie past the end of the file.

    It is for tflite-runtime, which has no verifier and no schema: hence the fields' numbers.
    """
    from flatbuffers.table import Table

    def field(table: Table, number: int) -> tuple[int, int]:
        """A vector's start and its length."""
        offset = table.Offset(4 + 2 * number)
        return (table.Vector(offset), table.VectorLen(offset)) if offset else (0, 0)

    def tables(number: int) -> list[Table]:
        start, count = field(model, number)
        return [Table(content, model.Indirect(start + 4 * place)) for place in range(count)]

    try:
        model = Table(content, Table(content, 0).Indirect(0))
        ends = [table.Pos + 4 for table in (*tables(_OPERATOR_CODES), *tables(_SUBGRAPHS))]
        ends += [sum(field(buffer, _DATA)) for buffer in tables(_BUFFERS)]
    except (struct.error, TypeError):  # the library's own check of an offset is a TypeError
        return True
    return bool(max(ends, default=0) > len(content))
