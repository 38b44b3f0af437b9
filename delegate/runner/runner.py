"""The runner that `GLDelegate.runner` and `GLDelegate.stateful_runner` return."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tflite_gl.compiler.partition_spec import THROUGH_THE_INTERPRETER
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.runner.frames import ImageBatch, as_image_batch
from tflite_gl.runner.pipeline import Pipeline, outcome_of
from tflite_gl.runner.route import Route, Values
from tflite_gl.runner.state import State
from tflite_gl.runtime.kept import KeptStore, KeptTensor
from tflite_gl.runtime.runner_call import RunnerCall
from tflite_gl.runtime.session import Session
from tflite_gl.stock.signatures import Port, listed, read_signatures, require_among

_Given = dict[str, Array | KeptTensor | ImageBatch]


class Runner:
    """Runs a model's signatures by name, from any threads, and keeps tensors on the GPU."""

    def __init__(
        self,
        interpreter: Any,
        session: Session,
        store: KeptStore,
        state: Mapping[str, str] | None,
        keep: Iterable[str],
        argmax: Iterable[str],
    ) -> None:
        self._interpreter, self._session, self._store = interpreter, session, store
        signatures = read_signatures(interpreter)
        self._state = State(session, signatures, state)
        fed_back = {pair.output for pair in self._state.pairs.values()}
        outputs = [name for each in signatures for name in each.outputs if name not in fed_back]
        keep, argmax = ({each} if isinstance(each, str) else set(each) for each in (keep, argmax))
        for name in keep | argmax:
            require_among(name, outputs, "output")
        self._routes = {
            each.name: Route(
                each, session.subgraph(each.subgraph)[0], store, self._state, keep, argmax
            )
            for each in signatures
        }
        self._pipeline = Pipeline()
        session.has_runner = True

    def run(self, signature: str | None = None, /, **inputs: Any) -> dict[str, Any]:
        """Takes the inputs that are not state, and returns the outputs that are not.

        A model with one signature needs no name for it.

        Raises:
            ValueError: A name, shape or type is wrong. The state is as it was.
            RuntimeError: The run failed. The message says if the state needs a reset.
        """
        route = self._route(signature)
        given = self._checked(route, inputs)
        self._wait_for_earlier_runs()
        return self._start(route, given, may_overlap=False)()

    def submit(self, signature: str | None = None, /, **inputs: Any) -> "Future[dict[str, Any]]":
        """As `run`, but it returns at once, unless eight runs are in flight already."""
        route = self._route(signature)
        given = self._checked(route, inputs)
        self._store.context.require_same_process()
        if self._store.context.kind != "current":
            copies = {n: v.copy() if isinstance(v, np.ndarray) else v for n, v in given.items()}
            return self._pipeline.add(lambda: self._start(route, copies, may_overlap=True))
        # The caller's context serves no other thread.
        return outcome_of(lambda: self._start(route, given, may_overlap=False)())

    def reset(self) -> None:
        """Sets all state to zero."""
        with self._at_rest():
            self._state.reset()

    def read(self, name: str) -> Array:
        """A copy of one state tensor, by its input's name."""
        with self._at_rest():
            return self._state.read(name)

    def write(self, name: str, array: ArrayLike) -> None:
        """Replaces one state tensor, by its input's name."""
        with self._at_rest():
            self._state.write(name, array)

    def _wait_for_earlier_runs(self) -> None:
        self._store.context.require_same_process()
        self._pipeline.drain()

    @contextlib.contextmanager
    def _at_rest(self) -> Iterator[None]:
        self._wait_for_earlier_runs()
        with self._session.lock:
            yield

    def _route(self, name: str | None) -> Route:
        if name is None and len(self._routes) == 1:
            return next(iter(self._routes.values()))
        if name is None:
            raise ValueError(f"name one of the signatures: {listed(self._routes)}")
        require_among(name, self._routes, "signature")
        return self._routes[name]

    def _checked(self, route: Route, inputs: Mapping[str, Any]) -> _Given:
        ports, bindings = route.inputs, self._session.workspace.bindings.by_index
        if bindings and route.signature.subgraph == 0:
            ports = {name: port for name, port in ports.items() if port.index not in bindings}
        for name in inputs.keys() - ports.keys():
            if name in self._state.pairs:
                raise ValueError(f"{name!r} is state, which only write() sets")
            if name in route.inputs:
                raise ValueError(f"{name!r} is bound to a texture")
            require_among(name, ports, "input")
        if missing := [name for name in ports if name not in inputs]:
            raise ValueError(f"these inputs are missing: {listed(missing)}")
        return {name: self._for_port(name, port, inputs[name]) for name, port in ports.items()}

    def _for_port(self, name: str, port: Port, value: Any) -> Array | KeptTensor | ImageBatch:
        if isinstance(value, KeptTensor):
            if not self._store.owns(value):
                raise ValueError(f"{name!r} was kept by another delegate")
            port.require_fit(name, value.shape, value.dtype)
            return value
        batch = as_image_batch(value, name, port, self._store)
        return batch or port.checked(name, value, may_resize=True)

    def _start(self, route: Route, given: _Given, *, may_overlap: bool) -> Callable[[], Values]:
        """Takes a run as far as it can without waiting, and returns the call that ends it."""
        state, signature = self._state, route.signature
        values = {n: v.convert() if isinstance(v, ImageBatch) else v for n, v in given.items()}
        with self._session.lock:
            state.require_sound(state.pairs)
            values |= {
                name: array for name, array in state.on_host.items() if name in signature.inputs
            }
            call, through = route.call_for(values, may_overlap=may_overlap)
            try:
                self._set_routings(route, call)
                signature.allocate(self._interpreter, {n: v.shape for n, v in values.items()})
                try:
                    results = route.invoke(self._interpreter, call, through)
                except BaseException as error:
                    raise self._spoiling(route, error) from None
            finally:
                for each in self._routes.values():
                    each.tensors.routing = THROUGH_THE_INTERPRETER

        def finish() -> Values:
            try:
                for wait in call.waits:
                    wait()
            except BaseException as error:
                raise self._spoiling(route, error) from None
            if call.waits:
                state.require_sound(state.pairs)  # an earlier run may have failed since
            return results

        return finish

    def _set_routings(self, route: Route, call: RunnerCall) -> None:
        """In every signature, since the runtime's first allocation prepares them all."""
        for each in self._routes.values():
            each.tensors.routing = each.routing()
        route.tensors.routing = call.routing

    def _spoiling(self, route: Route, error: BaseException) -> BaseException:
        """A run may change state in place before it fails."""
        self._state.spoiled.update(route.changing)
        if route.changing and isinstance(error, RuntimeError):
            return RuntimeError(f"{str(error).strip()}\nThe state needs a reset().")
        return error
