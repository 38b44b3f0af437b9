"""The runner that `GLDelegate.stateful_runner` returns."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tflite_gl.compiler.translation import NO_STATE, KeptState
from tflite_gl.host.signatures import Port, Signature, read_signatures
from tflite_gl.kernels.logical.tensor import Array, Tensor
from tflite_gl.runtime import state as on_gpu
from tflite_gl.runtime.session import Session

_NAMES_IN_ERROR = 8


@dataclass(frozen=True)
class _Pair:
    """A piece of state: an input, and the name of the output that is its next value."""

    port: Port
    output: str

    @property
    def zero(self) -> int:
        """As stored, which for a quantized tensor is its zero point."""
        return self.port.quantization[1]


class StatefulRunner:
    """Runs a model's signatures, and feeds some of their outputs back as inputs of the next run.

    That state stays on the GPU, but for any part that a node on the CPU needs.
    """

    def __init__(self, interpreter: Any, session: Session, state: Mapping[str, str] | None) -> None:
        self._interpreter, self._session = interpreter, session
        self._workspace = session.workspace
        signatures = read_signatures(interpreter)
        self._signatures: dict[str | None, Signature] = {each.name: each for each in signatures}
        names = _same_names(signatures) if state is None else dict(state)
        self._pairs = {name: _pair(name, output, signatures) for name, output in names.items()}
        self._variables = {
            name: Tensor(pair.port.shape, pair.port.dtype)
            for name, pair in self._pairs.items()
            if all(self._can_keep(name, signature) for signature in signatures)
        }
        self._kept = {signature.subgraph: self._kept_in(signature) for signature in signatures}
        self._on_host: dict[str, Array] = {}
        self._spoiled: set[str] = set()
        session.has_runner = True
        weakref.finalize(self, self._workspace.variables.discard, list(self._variables.values()))
        self.reset()

    def run(self, signature: str | None = None, /, **inputs: ArrayLike) -> dict[str, Array]:
        """Takes the inputs that are not state, and returns the outputs that are not.

        A model with one signature needs no name for it.

        Raises:
            ValueError: A name, shape or type is wrong. The state is as it was.
            RuntimeError: The run failed. The message says if the state needs a reset.
        """
        chosen = self._signature(signature)
        given = self._checked(chosen, inputs)
        self._require_sound(self._pairs)
        own = {name: pair for name, pair in self._pairs.items() if name in chosen.inputs}
        given |= {name: array for name, array in self._on_host.items() if name in own}
        shapes = {name: array.shape for name, array in given.items()}
        changing = [name for name, pair in self._pairs.items() if pair.output in chosen.outputs]
        with self._state_in_place():
            chosen.allocate(self._interpreter, shapes | {n: p.port.shape for n, p in own.items()})
            with self._spoiling(changing):
                chosen.invoke(self._interpreter, given)
                for name in self._on_host.keys() & changing:
                    self._on_host[name] = self._next_value(chosen, name)
        fed_back = {pair.output for pair in self._pairs.values()}
        others = (name for name in chosen.outputs if name not in fed_back)
        return {name: chosen.output(self._interpreter, name) for name in others}

    def reset(self) -> None:
        """Sets all state to zero."""
        zeros = {variable: self._pairs[name].zero for name, variable in self._variables.items()}
        if zeros:
            on_gpu.fill(self._workspace, zeros)
        self._on_host = {
            name: np.full(pair.port.shape, pair.zero, pair.port.dtype)
            for name, pair in self._pairs.items()
            if name not in self._variables
        }
        self._spoiled.clear()

    def read(self, name: str) -> Array:
        """A copy of one piece of state, by its input's name."""
        _require_among(name, self._pairs, "state")
        self._require_sound([name])
        if name in self._variables:
            return on_gpu.read(self._workspace, self._variables[name])
        return self._on_host[name].copy()

    def write(self, name: str, array: ArrayLike) -> None:
        """Replaces one piece of state, by its input's name."""
        _require_among(name, self._pairs, "state")
        values = self._pairs[name].port.checked(name, array, may_resize=False)
        if name in self._variables:
            on_gpu.write(self._workspace, self._variables[name], values)
        else:
            self._on_host[name] = values.copy()
        self._spoiled.discard(name)

    def _can_keep(self, name: str, signature: Signature) -> bool:
        pair, subgraph = self._pairs[name], self._session.subgraph(signature.subgraph)
        old = [port.index for key, port in signature.inputs.items() if key == name]
        new = [port.index for key, port in signature.outputs.items() if key == pair.output]
        texels = Tensor(pair.port.shape, pair.port.dtype).texels
        fits = 0 < texels <= self._workspace.target.limits.tensor_texels
        return fits and on_gpu.can_keep(*subgraph, old, new)

    def _kept_in(self, signature: Signature) -> KeptState:
        inputs, outputs, variables = signature.inputs, signature.outputs, self._variables
        names = {variable: self._pairs[name].output for name, variable in variables.items()}
        on_host = {pair.output for name, pair in self._pairs.items() if name not in variables}
        hidden = set(names.values()) - on_host
        return KeptState(
            inputs={inputs[name].index: variables[name] for name in variables if name in inputs},
            outputs={v: outputs[name].index for v, name in names.items() if name in outputs},
            wanted={port.index for name, port in outputs.items() if name not in hidden},
        )

    def _signature(self, name: str | None) -> Signature:
        if name is None and len(self._signatures) == 1:
            return next(iter(self._signatures.values()))
        if name is None:
            raise ValueError(f"name one of the signatures: {_listed(self._signatures)}")
        _require_among(name, self._signatures, "signature")
        return self._signatures[name]

    def _checked(self, signature: Signature, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        ports = {name: port for name, port in signature.inputs.items() if name not in self._pairs}
        for name in inputs:
            if name in self._pairs:
                raise ValueError(f"{name!r} is state, which only write() sets")
            _require_among(name, ports, "input")
        if missing := [name for name in ports if name not in inputs]:
            raise ValueError(f"these inputs are missing: {_listed(missing)}")
        return {name: ports[name].checked(name, inputs[name], may_resize=True) for name in ports}

    def _next_value(self, signature: Signature, name: str) -> Array:
        port, output = self._pairs[name].port, self._pairs[name].output
        value = signature.output(self._interpreter, output)
        if value.shape != port.shape:
            raise RuntimeError(
                f"state of shape {list(port.shape)} cannot become {list(value.shape)} ({output!r})"
            )
        return value

    def _require_sound(self, names: Iterable[str]) -> None:
        if self._spoiled.intersection(names):
            raise RuntimeError("a failed run has spoiled the state: call reset()")

    @contextlib.contextmanager
    def _state_in_place(self) -> Iterator[None]:
        """In every signature, since the runtime's first allocation prepares them all."""
        subgraphs = {self._session.subgraph(number)[0]: kept for number, kept in self._kept.items()}
        try:
            for tensors, kept in subgraphs.items():
                tensors.state = kept
            yield
        finally:
            for tensors in subgraphs:
                tensors.state = NO_STATE

    @contextlib.contextmanager
    def _spoiling(self, names: list[str]) -> Iterator[None]:
        """A run may change state in place before it fails."""
        self._spoiled.update(names)
        try:
            yield
        except RuntimeError as error:
            if names:
                raise RuntimeError(f"{str(error).strip()}\nThe state needs a reset().") from None
            raise
        self._spoiled.clear()


def _same_names(signatures: list[Signature]) -> dict[str, str]:
    names = {name: name for each in signatures for name in each.inputs if name in each.outputs}
    if not names:
        raise ValueError("no input shares its name with an output: pass state={input: output}")
    return names


def _pair(name: str, output: str, signatures: list[Signature]) -> _Pair:
    _require_among(name, [key for each in signatures for key in each.inputs], "input")
    _require_among(output, [key for each in signatures for key in each.outputs], "output")
    inputs = [each.inputs[name] for each in signatures if name in each.inputs]
    ports = [*inputs, *(each.outputs[output] for each in signatures if output in each.outputs)]
    if len({port.shape for port in inputs}) > 1:
        raise ValueError(f"the state {name!r} does not have one shape in all signatures")
    if len({(port.dtype, port.quantization) for port in ports}) > 1:
        raise ValueError(f"input {name!r} and output {output!r} differ in type or quantization")
    return _Pair(inputs[0], output)


def _require_among(name: str, names: Iterable[str | None], kind: str) -> None:
    if name not in names:
        raise ValueError(f"there is no {kind} {name!r}; the choice is: {_listed(names)}")


def _listed(names: Iterable[str | None]) -> str:
    shown = [repr(name) for name in dict.fromkeys(names)]
    rest = len(shown) - _NAMES_IN_ERROR
    return (", ".join(shown[:_NAMES_IN_ERROR]) or "none") + (
        f" and {rest} more" if rest > 0 else ""
    )
