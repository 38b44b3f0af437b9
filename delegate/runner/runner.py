"""The runner that `GLDelegate.runner` and `GLDelegate.stateful_runner` return."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tflite_gl.files.metadata import ModelMetadata, Normalization, read_metadata
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.runner.batches import ImageBatch, fit_images, images_in
from tflite_gl.runner.outputs import OutputForms, TensorDescription, join
from tflite_gl.runner.pipeline import Pipeline, outcome_of
from tflite_gl.runner.route import Input, Outputs, Route
from tflite_gl.runner.state import State
from tflite_gl.runtime.kept import KeptOnHost, KeptStore, KeptTensor
from tflite_gl.runtime.sessions import Delegation
from tflite_gl.stock.interpreters import lock_of, model_of
from tflite_gl.stock.signatures import Port, Signature, listed, read_signatures, require_among


class Trial(NamedTuple):
    """A runner's first run, which `only_if_faster` can time on scratch interpreters."""

    subgraph: int
    shapes: list[list[int]]
    facts: object
    """The facts, other than the shapes, on which the run's speed depends."""
    on: Callable[[Any, Delegation | None], Callable[[], object]]
    """Given another interpreter of the model, returns a function that repeats the run on it."""


Chooser = Callable[[Callable[[], Trial]], Delegation | None]
"""A function that picks the back end. It returns a `Delegation`, or None for the CPU."""


class SignatureDescription(NamedTuple):
    """Describes the inputs that a signature takes and the outputs that it returns, by name."""

    inputs: dict[str, TensorDescription]
    outputs: dict[str, TensorDescription]


@dataclass
class _Shared:
    """The objects that a runner shares with the runners that its `returning` creates."""

    interpreter: Any
    signatures: dict[str | None, Signature]
    state: State
    pipeline: Pipeline
    choose: Chooser | None
    has_chosen: bool = False
    delegation: Delegation | None = None

    @functools.cached_property
    def metadata(self) -> ModelMetadata | None:
        model = model_of(self.interpreter)
        return None if model is None else read_metadata(model)

    def move_to_gpu(self, delegation: Delegation) -> None:
        self.state.move_to_gpu(delegation)
        self.delegation, delegation.session.has_runner = delegation, True


class Runner:
    """Runs a model's signatures by name, from any threads, on the GPU or else on the CPU."""

    def __init__(
        self,
        interpreter: Any,
        backend: Delegation | Chooser | None,
        state: Mapping[str, str] | None,
        signatures: list[Signature] | None = None,
    ) -> None:
        signatures = signatures or read_signatures(interpreter)
        self._shared = _Shared(
            interpreter,
            {each.name: each for each in signatures},
            State(signatures, state),
            Pipeline(),
            backend if callable(backend) else None,
        )
        self._lock, self._forms = lock_of(interpreter), OutputForms([], (), (), False)
        self._routes: tuple[Delegation | None, dict[str | None, Route]] = None, {}
        pairs = self._shared.state.pairs
        self._inputs = {
            each.name: {name: port for name, port in each.inputs.items() if name not in pairs}
            for each in signatures
        }
        if isinstance(backend, Delegation):
            self._shared.move_to_gpu(backend)

    def returning(
        self,
        keep: Iterable[str] = (),
        argmax: Iterable[str] | Mapping[str, int] = (),
        dequantize: bool = False,
    ) -> "Runner":
        """Returns a runner with other `keep`, `argmax` and `dequantize` settings.

        The new runner shares this one's state.
        """
        outputs = [
            item for each in self._shared.signatures.values() for item in self._outputs(each)
        ]
        runner = copy.copy(self)
        runner._forms, runner._routes = OutputForms(outputs, keep, argmax, dequantize), (None, {})
        return runner

    @property
    def signatures(self) -> dict[str | None, SignatureDescription]:
        """The inputs and outputs of each signature, by name.

        A model without signatures has a single entry, whose key is None.
        """
        return {
            key: SignatureDescription(
                {n: TensorDescription(p.shape, p.dtype, p.quantization) for n, p in inputs.items()},
                {n: self._forms.describe(n, p) for n, p in self._outputs(self._signature(key))},
            )
            for key, inputs in self._inputs.items()
        }

    @property
    def inputs(self) -> dict[str, TensorDescription]:
        """The shape, type and quantization of each input of the first signature."""
        return next(iter(self.signatures.values())).inputs

    @property
    def outputs(self) -> dict[str, TensorDescription]:
        """The shape, type and quantization of each output that the first signature returns."""
        return next(iter(self.signatures.values())).outputs

    @property
    def labels(self) -> list[str] | None:
        """The label list in the model's metadata, if it has one."""
        metadata = self._shared.metadata
        return metadata.labels if metadata else None

    @property
    def normalizations(self) -> dict[str, tuple[tuple[float, ...], tuple[float, ...]]]:
        """The (mean, std) from the model's metadata, for the first signature's inputs with one."""
        first = next(iter(self._shared.signatures.values()))
        found = {name: self._normalization(first, port) for name, port in first.inputs.items()}
        return {name: (each.mean, each.std) for name, each in found.items() if each}

    def run(self, signature: str | None = None, /, **inputs: Any) -> dict[str, Any]:
        """Runs a signature on inputs given by name, and returns its outputs by name.

        State tensors are neither passed nor returned. If the model has only one signature, its name
        may be omitted.

        Raises:
            ValueError: A name, shape or type is wrong. The state is as it was.
            RuntimeError: The run failed. The message says if the state needs a reset.
        """
        chosen = self._signature(signature)
        given = self._checked(chosen, inputs)
        self._shared.pipeline.drain()
        return self._start(chosen, given, overlap=False)()

    def submit(self, signature: str | None = None, /, **inputs: Any) -> "Future[dict[str, Any]]":
        """Starts a run as `run` does, and returns its future. Blocks while eight are unfinished."""
        chosen = self._signature(signature)
        given = self._checked(chosen, inputs)
        shared = self._shared
        # This thread chooses, since the caller's own context would serve no other.
        if shared.choose and not shared.has_chosen:
            self._choose(chosen, given)
        if shared.delegation and shared.delegation.session.engine.context.kind == "current":
            return outcome_of(lambda: self._start(chosen, given, overlap=False)())
        copies = {n: v.copy() if isinstance(v, np.ndarray) else v for n, v in given.items()}
        return shared.pipeline.add(lambda: self._start(chosen, copies, overlap=True))

    def reset(self) -> None:
        """Sets all state to zero."""
        with self._at_rest() as state:
            state.reset()

    def read(self, name: str) -> Array:
        """Returns a copy of one state tensor, given its input's name."""
        with self._at_rest() as state:
            return state.read(name)

    def write(self, name: str, array: ArrayLike) -> None:
        """Replaces one state tensor, given its input's name."""
        with self._at_rest() as state:
            state.write(name, array)

    @contextlib.contextmanager
    def _at_rest(self) -> Iterator[State]:
        self._shared.pipeline.drain()
        with self._lock:
            yield self._shared.state

    def _signature(self, name: str | None) -> Signature:
        signatures = self._shared.signatures
        if name is None and len(signatures) == 1:
            return next(iter(signatures.values()))
        if name is None:
            raise ValueError(f"name one of the signatures: {listed(signatures)}")
        require_among(name, signatures, "signature")
        return signatures[name]

    def _outputs(self, signature: Signature) -> list[tuple[str, Port]]:
        fed_back = {pair.output for pair in self._shared.state.pairs.values()}
        return [(name, port) for name, port in signature.outputs.items() if name not in fed_back]

    def _checked(self, signature: Signature, inputs: Mapping[str, Any]) -> dict[str, Input]:
        ports, delegation = self._inputs[signature.name], self._shared.delegation
        if delegation:
            delegation.session.engine.context.require_same_process()
            if delegation.has_bindings and signature.subgraph == 0:
                bound = delegation.session.bindings.by_index
                ports = {name: port for name, port in ports.items() if port.index not in bound}
        for name in inputs.keys() - ports.keys():
            if name in self._shared.state.pairs:
                raise ValueError(f"{name!r} is state, which only write() sets")
            if name in signature.inputs:
                raise ValueError(f"{name!r} is bound to a texture")
            require_among(name, ports, "input")
        if missing := [name for name in ports if name not in inputs]:
            raise ValueError(f"these inputs are missing: {listed(missing)}")
        given = {name: self._fitted(signature, name, inputs[name]) for name in ports}
        if len(_counts_of_runs(given)) > 1:
            raise ValueError("the lists of images, which run one by one, differ in length")
        return given

    def _fitted(self, signature: Signature, name: str, value: Any) -> Input:
        ports = self._inputs[signature.name]
        try:
            return self._for_port(signature, name, ports[name], value)
        except ValueError:
            # The program may have resized this input since the runner was made.
            with self._lock:
                shape = signature.present_shape(self._shared.interpreter, name)
            if shape == ports[name].shape:
                raise
        ports[name] = replace(ports[name], shape=shape)
        return self._for_port(signature, name, ports[name], value)

    def _for_port(self, signature: Signature, name: str, port: Port, value: Any) -> Input:
        if isinstance(value, KeptTensor):
            self._require_own(value.store, f"{name!r} was kept by another delegate")
            port.require_fit(name, value.shape, value.dtype)
            return value
        if isinstance(value, np.ndarray | KeptOnHost) or not (images := images_in(value, name)):
            return port.checked(name, value, may_resize=True)
        for image in images:
            self._require_own(
                image.frame.pixels.store, f"{name!r} comes from another delegate's frame"
            )
        normalization = functools.partial(self._normalization, signature, port)
        delegation = self._shared.delegation
        max_texels = delegation.session.target.limits.tensor_texels if delegation else math.inf
        return fit_images(images, name, port, normalization, max_texels)

    def _normalization(self, signature: Signature, port: Port) -> Normalization | None:
        metadata = self._shared.metadata if signature.subgraph == 0 else None
        described = metadata.inputs.get(port.index) if metadata else None
        return described.normalization if described else None

    def _require_own(self, store: KeptStore | None, message: str) -> None:
        delegation = self._shared.delegation
        if store and delegation and store is not delegation.store:
            raise ValueError(message)

    def _choose(self, signature: Signature, given: Mapping[str, Input]) -> None:
        """Moves the runner to the GPU if its interpreter is there, or timing favours the GPU."""
        shared = self._shared

        def on(interpreter: Any, delegation: Delegation | None) -> Callable[[], object]:
            pairs = {name: pair.output for name, pair in shared.state.pairs.items()}
            scratch = Runner(interpreter, delegation, pairs, list(shared.signatures.values()))
            scratch._forms = self._forms
            return lambda: scratch._start(signature, given, overlap=False)()

        def trial() -> Trial:
            kinds = [type(value).__name__ for value in given.values()]
            forms = [self._forms.of(name, port) for name, port in self._outputs(signature)]
            shapes = [list(value.shape) for value in given.values()]
            return Trial(signature.subgraph, shapes, (kinds, forms, list(shared.state.pairs)), on)

        with self._lock:
            if shared.choose and not shared.delegation and (delegation := shared.choose(trial)):
                shared.move_to_gpu(delegation)
            shared.has_chosen = True

    def _start(
        self, signature: Signature, given: Mapping[str, Input], *, overlap: bool
    ) -> Callable[[], Outputs]:
        shared = self._shared
        with self._lock:
            if shared.choose and not shared.delegation:
                self._choose(signature, given)
            if not self._routes[1] or self._routes[0] is not shared.delegation:
                self._routes = (
                    shared.delegation,
                    {
                        name: Route(each, shared.state, self._forms, shared.delegation)
                        for name, each in shared.signatures.items()
                    },
                )
            routes = self._routes[1]
            start = functools.partial(
                routes[signature.name].start, shared.interpreter, routes.values()
            )
            if not (counts := _counts_of_runs(given)):
                return start(given, overlap)
            ends = [start(_for_run(given, number), True) for number in range(counts.pop())]
        return lambda: _joined([end() for end in ends])


def _counts_of_runs(given: Mapping[str, Input]) -> set[int]:
    """Returns the distinct lengths of the image lists that need a separate run for each image."""
    return {value.runs for value in given.values() if isinstance(value, ImageBatch)} - {1}


def _for_run(given: Mapping[str, Input], number: int) -> dict[str, Input]:
    return {
        name: value.for_run(number) if isinstance(value, ImageBatch) and value.runs > 1 else value
        for name, value in given.items()
    }


def _joined(runs: list[Outputs]) -> Outputs:
    return {name: join([outputs[name] for outputs in runs]) for name in runs[0]}
