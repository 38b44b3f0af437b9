"""Runs one signature: decides where each input comes from, and where each output goes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tflite_gl.compiler.specs import Derived, Key, Routing, StateRoute
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.runner.batches import ImageBatch
from tflite_gl.runner.outputs import Output, OutputForms, derive_on_host
from tflite_gl.runner.state import State
from tflite_gl.runtime.call import Call, through_interpreter
from tflite_gl.runtime.kept import KeptOnHost, KeptTensor
from tflite_gl.runtime.partition import Partition
from tflite_gl.runtime.sessions import Delegation
from tflite_gl.stock.signatures import Signature

Input = Array | KeptTensor | ImageBatch
Outputs = dict[str, Output]


class Route:
    """Runs one signature, with a runner's state and its keep, argmax and dequantize settings.

    If `delegation` is None, the signature runs on the CPU.
    """

    def __init__(
        self, signature: Signature, state: State, forms: OutputForms, delegation: Delegation | None
    ) -> None:
        self._signature, self._state, self._delegation = signature, state, delegation
        self._subgraph = delegation.subgraphs[signature.subgraph] if delegation else None
        self._store = delegation.store if delegation else None
        outputs, fed_back = signature.outputs, {pair.output for pair in state.pairs.values()}
        self._changing = [name for name, pair in state.pairs.items() if pair.output in outputs]
        self._forms = {n: forms.of(n, port) for n, port in outputs.items() if n not in fed_back}
        self._derived = self._derived_on_gpu()
        self._routing = self._new_routing()
        self._routings = {self._routing.kept_inputs: self._routing}
        self._state_textures: dict[Key, Callable[[], int]] = {
            each.name: state.on_gpu[each.name].texture_name for each in self._routing.state
        }
        self._whole = self._whole_partition()

    def start(
        self, interpreter: Any, routes: Iterable["Route"], given: Mapping[str, Input], overlap: bool
    ) -> Callable[[], Outputs]:
        """Starts a run, and returns a function that waits for it and returns its outputs."""
        state, signature = self._state, self._signature
        state.require_valid(state.pairs)
        call = Call(textures=dict(self._state_textures), takes_outputs=True)
        call.may_overlap = overlap and not state.on_host
        conversions: list[Callable[[], None]] = []
        inputs = {
            name: value.convert(self._store, conversions)
            if isinstance(value, ImageBatch)
            else value
            for name, value in given.items()
        }
        inputs |= {name: array for name, array in state.on_host.items() if name in signature.inputs}
        through = self._add_inputs(call, inputs)
        whole = None if self._delegation and self._delegation.has_bindings else self._whole
        if whole:
            whole.prepare_for(call)
        else:
            # The interpreter's first allocation prepares every signature, not just this one.
            calls = {route._subgraph: Call(route._routing) for route in routes}
            with through_interpreter(calls | {self._subgraph: call}):
                signature.allocate(interpreter, {name: v.shape for name, v in inputs.items()})
        try:
            if whole:
                whole.run(call)
            else:
                with through_interpreter({self._subgraph: call}):
                    signature.invoke(interpreter, through)
            values = self._take_outputs(interpreter, call)
        except BaseException as error:
            raise self._invalidate_state(error) from None
        call.waits += conversions  # the model's fence covers them
        return lambda: self._finish(call, values)

    def _derived_on_gpu(self) -> dict[str, Derived]:
        """Returns the outputs whose `keep` or `argmax` the GPU applies. The host does the rest."""
        return {
            name: form
            for name, form in self._forms.items()
            if form.is_kept or form.argmax_axis is not None
            if self._subgraph and self._subgraph.is_from_the_gpu(form.tensor_index)
        }

    def _new_routing(self) -> Routing:
        inputs, outputs, state = self._signature.inputs, self._signature.outputs, self._state
        routes = []
        for name, kept in state.on_gpu.items():
            ports = inputs.get(name), outputs.get(state.pairs[name].output)
            old, new = (port.index if port else None for port in ports)
            if any(ports):
                routes.append(StateRoute(name, old, new, kept.shape, kept.dtype))
        read = [
            *(self._forms.keys() - self._derived),
            *(state.pairs[n].output for n in state.on_host),
        ]
        unread = {port.index for port in outputs.values()}
        unread -= {outputs[name].index for name in read if name in outputs}
        derived = tuple(dict.fromkeys(self._derived.values()))
        return Routing(tuple(routes), frozenset(), derived, frozenset(unread))

    def _whole_partition(self) -> Partition | None:
        """Returns the partition that covers the whole signature, or None if there is none.

        Such a partition can run without the interpreter.
        """
        if not (self._delegation and self._subgraph):
            return None
        own = [each for each in self._delegation.partitions if each.subgraph is self._subgraph]
        record, signature = self._subgraph.record, self._signature
        if len(own) != 1 or record.on_cpu or record.is_inlined:
            return None
        inputs = {port.index for port in signature.inputs.values()}
        has_inputs = inputs.issuperset(own[0].inputs) and len(inputs) == len(signature.inputs)
        has_outputs = {port.index for port in signature.outputs.values()} == set(own[0].outputs)
        return own[0] if has_inputs and has_outputs else None

    def _add_inputs(self, call: Call, inputs: Mapping[str, Array | KeptTensor]) -> dict[str, Array]:
        """Adds to `call` the inputs that only the GPU reads. Returns those for the interpreter."""
        through, kept = {}, []
        for name, value in inputs.items():
            index = self._signature.inputs[name].index
            if not (self._subgraph and self._subgraph.is_for_the_gpu_alone(index)):
                through[name] = np.asarray(value)
                continue
            call.inputs[index] = value
            if isinstance(value, KeptTensor):
                call.textures[index] = value.texture_name
                kept.append(index)
        # A partition finds its plan fastest if equal routings are one object.
        if (key := frozenset(kept)) not in self._routings:
            self._routings[key] = self._routing._replace(kept_inputs=key)
        call.routing = self._routings[key]
        return through

    def _take_outputs(self, interpreter: Any, call: Call) -> dict[str, Any]:
        """Gathers the outputs, whose arrays may be filled only after `call.wait()`."""

        def read(name: str) -> Any:
            key = self._derived.get(name, self._signature.outputs[name].index)
            found = call.results.get(key)
            return self._signature.output(interpreter, name) if found is None else found

        for name in self._changing if self._state.on_host else ():
            if name in self._state.on_host:
                self._state.advance_on_host(name, read(self._state.pairs[name].output))
        return {name: read(name) for name in self._forms}

    def _finish(self, call: Call, values: dict[str, Any]) -> Outputs:
        if call.waits:
            try:
                call.wait()
            except BaseException as error:
                raise self._invalidate_state(error) from None
            self._state.require_valid(self._state.pairs)  # an earlier run may have failed since
        outputs: Outputs = {}
        taken = set(map(id, self._state.on_host.values()))
        for name, value in values.items():
            form = self._forms[name]
            if name not in self._derived:
                value = derive_on_host(value, form, self._signature.outputs[name])
            if form.is_kept and not isinstance(value, KeptTensor):
                value = self._store.upload(value) if self._store else KeptOnHost(value)
            # One tensor may be several outputs, and the next state too. The caller may change it.
            is_shared = id(value) in taken and isinstance(value, np.ndarray)
            outputs[name] = value.copy() if is_shared else value
            taken.add(id(value))
        return outputs

    def _invalidate_state(self, error: BaseException) -> BaseException:
        """Invalidates the state that a failed run may have changed. Returns the error to raise."""
        self._state.invalid.update(self._changing)
        if self._changing and isinstance(error, RuntimeError):
            return RuntimeError(f"{str(error).strip()}\nThe state needs a reset().")
        return error
