"""Loading a user's model, and running one of its signatures."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tflite_gl.errors import BadFileError
from tflite_gl.files.damage import is_damaged
from tflite_gl.files.opening import read_model
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.stock.runtimes import explain_load_failure, find_runtime
from tflite_gl.stock.signatures import Signature, primary_signature, read_signatures

Interpreter = Any
Inputs = Mapping[str, Array]


class Model:
    """A model, and the one of its signatures that is to be run: by default the first."""

    def __init__(self, path: Path, signature: str | None = None) -> None:
        self.path, self.content, self._runtime = path, read_model(path), find_runtime()
        if is_damaged(self.content, self._runtime):
            raise BadFileError(f"{path}: the model is cut short or damaged")
        try:
            interpreter = self.interpreter()
            self.signatures = read_signatures(interpreter)
        except (ValueError, RuntimeError) as error:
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
