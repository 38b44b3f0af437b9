"""A runner's state: outputs that are fed back as inputs of the next run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tflite_gl.compiler.specs import RESULT, Fill
from tflite_gl.kernels.logical.tensor import Array, Tensor
from tflite_gl.runtime.kept import KeptTensor
from tflite_gl.runtime.sessions import Delegation
from tflite_gl.stock.signatures import Port, Signature, require_among


@dataclass(frozen=True)
class Pair:
    """A state tensor: an input, and the name of the output that is its next value."""

    port: Port
    output: str

    @property
    def zero(self) -> int:
        """The stored value that means zero, which for a quantized tensor is its zero point."""
        return self.port.quantization[1]


class State:
    """Holds each state tensor: on the GPU where it can, and otherwise on the host."""

    def __init__(self, signatures: list[Signature], names: Mapping[str, str] | None) -> None:
        self._signatures = signatures
        names = _same_names(signatures) if names is None else names
        self.pairs = {name: _pair(name, output, signatures) for name, output in names.items()}
        self.on_gpu: dict[str, KeptTensor] = {}
        self.on_host: dict[str, Array] = {}
        self.invalid: set[str] = set()
        """The names of the state tensors that a failed run may have partly updated."""
        self.reset()

    def move_to_gpu(self, delegation: Delegation) -> None:
        """Moves to the GPU every state tensor that can stay there, as no CPU node needs it."""
        for name in [name for name in self.on_host if self._can_keep(name, delegation)]:
            values = self.on_host[name]
            kept = delegation.store.empty(values.shape, values.dtype, is_recycled=False)
            if values.flags.writeable:
                delegation.store.upload(values, into=kept)
            else:
                _fill([(kept, self.pairs[name].zero)])
            self.on_gpu[name] = kept
            del self.on_host[name]

    def reset(self) -> None:
        _fill((kept, self.pairs[name].zero) for name, kept in self.on_gpu.items())
        # These read-only views take no memory.
        self.on_host = {
            name: np.broadcast_to(np.array(pair.zero, pair.port.dtype), pair.port.shape)
            for name, pair in self.pairs.items()
            if name not in self.on_gpu
        }
        self.invalid.clear()

    def read(self, name: str) -> Array:
        require_among(name, self.pairs, "state")
        self.require_valid([name])
        return np.asarray(self.on_gpu[name]) if name in self.on_gpu else self.on_host[name].copy()

    def write(self, name: str, array: ArrayLike) -> None:
        require_among(name, self.pairs, "state")
        values = self.pairs[name].port.checked(name, array, may_resize=False)
        if kept := self.on_gpu.get(name):
            kept.store.upload(values, into=kept)
        else:
            self.on_host[name] = values.copy()
        self.invalid.discard(name)

    def advance_on_host(self, name: str, value: Array) -> None:
        port, output = self.pairs[name].port, self.pairs[name].output
        if value.shape != port.shape:
            raise RuntimeError(
                f"state of shape {list(port.shape)} cannot become {list(value.shape)} ({output!r})"
            )
        self.on_host[name] = value

    def require_valid(self, names: Iterable[str]) -> None:
        if self.invalid and self.invalid.intersection(names):
            raise RuntimeError("the state is invalid after a failed run; call reset()")

    def _can_keep(self, name: str, delegation: Delegation) -> bool:
        pair = self.pairs[name]
        texels = Tensor(pair.port.shape, pair.port.dtype).texels
        return 0 < texels <= delegation.session.target.limits.tensor_texels and all(
            delegation.subgraphs[each.subgraph].can_keep_state(
                [each.inputs[name].index] if name in each.inputs else [],
                [each.outputs[pair.output].index] if pair.output in each.outputs else [],
            )
            for each in self._signatures
        )


def _fill(tensors: Iterable[tuple[KeptTensor, int]]) -> None:
    waits: list[Callable[[], None]] = []
    for kept, value in tensors:
        kept.store.run(Fill(kept.shape, kept.dtype, value), {RESULT: kept.texture_name}, {}, waits)
    for wait in waits:
        wait()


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
