"""A runner's state: outputs that are fed back as inputs of the next run."""

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tflite_gl.kernels.logical.tensor import Array, Tensor
from tflite_gl.runtime import state as on_gpu
from tflite_gl.runtime.session import Session
from tflite_gl.stock.signatures import Port, Signature, require_among


@dataclass(frozen=True)
class Pair:
    """A state tensor: an input, and the name of the output that is its next value."""

    port: Port
    output: str

    @property
    def zero(self) -> int:
        """As stored, which for a quantized tensor is its zero point."""
        return self.port.quantization[1]


class State:
    """It stays on the GPU, but for any part that a node on the CPU needs."""

    def __init__(
        self, session: Session, signatures: list[Signature], names: Mapping[str, str] | None
    ) -> None:
        self._session, self._workspace = session, session.workspace
        names = _same_names(signatures) if names is None else names
        self.pairs = {name: _pair(name, output, signatures) for name, output in names.items()}
        self.variables = {
            name: Tensor(pair.port.shape, pair.port.dtype)
            for name, pair in self.pairs.items()
            if all(self._can_keep(name, signature) for signature in signatures)
        }
        self.on_host: dict[str, Array] = {}
        self.spoiled: set[str] = set()
        """What a failed run may have changed."""
        weakref.finalize(self, self._workspace.variables.discard, list(self.variables.values()))
        self.reset()

    def reset(self) -> None:
        if zeros := {variable: self.pairs[name].zero for name, variable in self.variables.items()}:
            on_gpu.fill(self._workspace, zeros)
        self.on_host = {
            name: np.full(pair.port.shape, pair.zero, pair.port.dtype)
            for name, pair in self.pairs.items()
            if name not in self.variables
        }
        self.spoiled.clear()

    def read(self, name: str) -> Array:
        require_among(name, self.pairs, "state")
        self.require_sound([name])
        if name in self.variables:
            return on_gpu.read(self._workspace, self.variables[name])
        return self.on_host[name].copy()

    def write(self, name: str, array: ArrayLike) -> None:
        require_among(name, self.pairs, "state")
        values = self.pairs[name].port.checked(name, array, may_resize=False)
        if name in self.variables:
            on_gpu.write(self._workspace, self.variables[name], values)
        else:
            self.on_host[name] = values.copy()
        self.spoiled.discard(name)

    def advance_on_host(self, name: str, value: Array) -> None:
        port, output = self.pairs[name].port, self.pairs[name].output
        if value.shape != port.shape:
            raise RuntimeError(
                f"state of shape {list(port.shape)} cannot become {list(value.shape)} ({output!r})"
            )
        self.on_host[name] = value

    def require_sound(self, names: Iterable[str]) -> None:
        if self.spoiled and self.spoiled.intersection(names):
            raise RuntimeError("a failed run has spoiled the state: call reset()")

    def _can_keep(self, name: str, signature: Signature) -> bool:
        pair, subgraph = self.pairs[name], self._session.subgraph(signature.subgraph)
        old = [port.index for key, port in signature.inputs.items() if key == name]
        new = [port.index for key, port in signature.outputs.items() if key == pair.output]
        texels = Tensor(pair.port.shape, pair.port.dtype).texels
        fits = 0 < texels <= self._workspace.target.limits.tensor_texels
        return fits and on_gpu.can_keep(*subgraph, old, new)


def _same_names(signatures: list[Signature]) -> dict[str, str]:
    names = {name: name for each in signatures for name in each.inputs if name in each.outputs}
    if not names:
        raise ValueError("no input shares its name with an output: pass state={input: output}")
    return names


def _pair(name: str, output: str, signatures: list[Signature]) -> Pair:
    require_among(name, [key for each in signatures for key in each.inputs], "input")
    require_among(output, [key for each in signatures for key in each.outputs], "output")
    inputs = [each.inputs[name] for each in signatures if name in each.inputs]
    ports = [*inputs, *(each.outputs[output] for each in signatures if output in each.outputs)]
    if len({port.shape for port in inputs}) > 1:
        raise ValueError(f"the state {name!r} does not have one shape in all signatures")
    if len({(port.dtype, port.quantization) for port in ports}) > 1:
        raise ValueError(f"input {name!r} and output {output!r} differ in type or quantization")
    return Pair(inputs[0], output)
