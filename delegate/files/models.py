"""Loads a user's model for the commands, and runs one of its signatures."""

import copy
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tflite_gl.errors import BadFileError
from tflite_gl.files.bundle_file import mapped_member
from tflite_gl.files.damage import is_damaged
from tflite_gl.files.opening import read_model
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.stock.runtimes import explain_load_failure, find_runtime
from tflite_gl.stock.signatures import Signature, primary_signature, read_signatures

Interpreter = Any
Inputs = Mapping[str, Array]


class Model:
    """A model, and the one of its signatures that is to be run, by default the first.

    A model in a language bundle is not read into memory unless `content` is used.
    """

    def __init__(self, path: Path, signature: str | None = None) -> None:
        self.path, self._runtime, self._mapped = path, find_runtime(), mapped_member(path)
        self._edited: bytes | None = None
        self._read = functools.cache(lambda: read_model(path))
        if not self._mapped and is_damaged(self.content, self._runtime):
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

    @property
    def content(self) -> bytes:
        return self._edited or self._read()

    @property
    def structure(self) -> bytes:
        """The model's FlatBuffer with its metadata. The weights may be left out."""
        return self._mapped.without_weights() if self._mapped else self.content

    def _named(self, name: str) -> Signature:
        named = {signature.name: signature for signature in self.signatures if signature.name}
        if name not in named:
            known = f"choose from {', '.join(map(repr, named))}" if named else "it has none"
            raise BadFileError(f"{self.path}: there is no signature {name!r}; {known}")
        return named[name]

    def changed(self, content: bytes | None = None, signature: Signature | None = None) -> "Model":
        """Returns a copy of the model with another signature selected, or with edited content.

        The edited content must keep the same tensor indices.
        """
        other = copy.copy(self)
        other._edited, other.signature = content or self._edited, signature or self.signature
        return other

    def interpreter(
        self, delegate: object = None, resolver: str = "AUTO", threads: int | None = None
    ) -> Interpreter:
        binders = [self._mapped.binder()] if self._mapped else []
        return self._runtime.Interpreter(
            model_content=self._edited or self.structure,
            experimental_delegates=[*binders, delegate] if delegate else binders,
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
        """Returns a function that runs one inference, on a new interpreter."""
        return self.signature.bound(self.interpreter(delegate, resolver, threads), inputs)
