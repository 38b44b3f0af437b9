"""Looks up the embeddings of tokens, for a decoder that takes embeddings as its input."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tflite_gl.api import GLDelegate
from tflite_gl.files.mapped_model import MappedModel
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.language.bundle import Bundle
from tflite_gl.stock.signatures import Signature, read_signatures

_LARGE_BYTES = 2**20


class Embedder:
    """Runs a bundle's embedding model, which looks tokens up in a table.

    The table can take a gigabyte, and a token reads one row, so the model runs on the CPU, straight
    from the mapped file. It runs on the GPU only if the CPU has no kernel for it, or would first
    convert the whole table to floats.
    """

    def __init__(self, bundle: Bundle, model_type: str, delegate: GLDelegate) -> None:
        self._bundle, model = bundle, bundle.model(model_type)
        on_cpu = None if _computes_a_table(model) else self._on_cpu(model)
        self._run = on_cpu or self._on_gpu(model, delegate)

    def embed(self, tokens: Sequence[int]) -> Array:
        """Returns the tokens' embeddings, one row for each token."""
        self._bundle.require_unchanged()
        rows = {}
        for token in set(tokens):
            rows[token] = self._run(token).ravel()
            self._bundle.drop_pages()
        return np.stack([rows[token] for token in tokens])

    def _on_cpu(self, model: MappedModel) -> Callable[[int], Array] | None:
        interpreter = self._bundle.load(model, None)
        signature = _for_one_token(read_signatures(interpreter))

        def run(token: int) -> Array:
            return signature.bound(interpreter, _inputs(signature, token))()[0]

        try:
            run(0)
        except RuntimeError:
            return None
        return run

    def _on_gpu(self, model: MappedModel, delegate: GLDelegate) -> Callable[[int], Array]:
        interpreter = self._bundle.load(model, delegate)
        signature = _for_one_token(read_signatures(interpreter))
        runner, (output,) = delegate.runner(interpreter), signature.outputs
        return lambda token: runner.run(signature.name, **_inputs(signature, token))[output]


def _computes_a_table(model: MappedModel) -> bool:
    """Returns whether a model seems to compute its whole embedding table, as with DEQUANTIZE.

    It looks for a computed tensor that has the shape of a large constant.
    """
    shapes = {key: tuple(model.items(tensor, "Shape")) for key, tensor in model.tensors.items()}
    tables = {shapes[key] for key, data in model.constants.items() if data.nbytes > _LARGE_BYTES}
    return any(shape in tables for key, shape in shapes.items() if key not in model.constants)


def _for_one_token(signatures: list[Signature]) -> Signature:
    for signature in signatures:
        sizes = [math.prod(port.shape) for port in signature.inputs.values()]
        if sizes == [1] and len(signature.outputs) == 1:
            return signature
    raise ValueError("its embedder has no signature for one token")


def _inputs(signature: Signature, token: int) -> dict[str, Array]:
    return {name: np.full(port.shape, token, port.dtype) for name, port in signature.inputs.items()}
