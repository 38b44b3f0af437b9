"""One signature of a runner: where each input comes from, and where each output goes."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from tflite_gl.compiler.partition_spec import THROUGH_THE_INTERPRETER, Routing, argmax_key
from tflite_gl.kernels.logical.tensor import INT32, Array
from tflite_gl.runner.state import State
from tflite_gl.runtime.kept import KeptStore, KeptTensor
from tflite_gl.runtime.runner_call import RunnerCall
from tflite_gl.runtime.tensors import SubgraphTensors
from tflite_gl.stock.signatures import Signature

Values = dict[str, Array | KeptTensor]


class Route:
    def __init__(
        self,
        signature: Signature,
        tensors: SubgraphTensors,
        store: KeptStore,
        state: State,
        keep: Collection[str],
        argmax: Collection[str],
    ) -> None:
        self.signature, self.tensors = signature, tensors
        self._store, self._state, self._keep, self._argmax = store, state, keep, argmax
        pairs, fed_back = state.pairs, {pair.output for pair in state.pairs.values()}
        self.inputs = {name: port for name, port in signature.inputs.items() if name not in pairs}
        self._outputs = {n: port for n, port in signature.outputs.items() if n not in fed_back}
        self.changing = [name for name, pair in pairs.items() if pair.output in signature.outputs]
        self._routings: dict[frozenset[int], Routing] = {}

    def routing(self, kept_inputs: frozenset[int] = frozenset()) -> Routing:
        """The same object each time, since plans are kept by it."""
        if kept_inputs not in self._routings:
            self._routings[kept_inputs] = self._new_routing(kept_inputs)
        return self._routings[kept_inputs]

    def _new_routing(self, kept_inputs: frozenset[int]) -> Routing:
        inputs, outputs, state = self.signature.inputs, self.signature.outputs, self._state
        names = {variable: state.pairs[name].output for name, variable in state.variables.items()}
        routed = {name for name in {*self._keep, *self._argmax} if self._is_routed(name)}
        if not (names or routed or kept_inputs):
            return THROUGH_THE_INTERPRETER
        wanted = (self._outputs.keys() - routed) | {state.pairs[n].output for n in state.on_host}
        return Routing(
            state_in={inputs[n].index: v for n, v in state.variables.items() if n in inputs},
            state_out={v: outputs[name].index for v, name in names.items() if name in outputs},
            kept_in=kept_inputs,
            kept_out={outputs[name].index for name in routed if name in self._keep},
            argmax={outputs[name].index for name in routed if name in self._argmax},
            wanted={outputs[name].index for name in wanted if name in outputs},
        )

    def _is_routed(self, name: str) -> bool:
        """Whether a partition keeps an output or takes its argmax. Otherwise the host does."""
        if name not in self._outputs:
            return False
        index = self._outputs[name].index
        is_sole_name = [port.index for port in self._outputs.values()].count(index) == 1
        return is_sole_name and self.tensors.is_from_the_gpu(index)

    def call_for(self, given: Values, *, may_overlap: bool) -> tuple[RunnerCall, dict[str, Array]]:
        """What the partitions get directly, and the inputs that the interpreter has to hold."""
        direct: dict[int, Array | KeptTensor] = {}
        through: dict[str, Array] = {}
        for name, value in given.items():
            if self.tensors.is_for_the_gpu_alone(index := self.signature.inputs[name].index):
                direct[index] = value
            else:
                through[name] = np.asarray(value)
        kept = frozenset(i for i, value in direct.items() if isinstance(value, KeptTensor))
        may_overlap = may_overlap and not self._state.on_host
        return RunnerCall(self.routing(kept), self._store, direct, may_overlap), through

    def invoke(self, interpreter: Any, call: RunnerCall, inputs: Mapping[str, Array]) -> Values:
        """Gives the outputs, of which arrays may be filled only when the call's waits are over."""
        self.tensors.call = call
        try:
            self.signature.invoke(interpreter, inputs)
        finally:
            self.tensors.call = None
        read = functools.partial(self._read, interpreter, call)
        for name in self._state.on_host.keys() & self.changing:
            self._state.advance_on_host(name, np.asarray(read(self._state.pairs[name].output)))
        return {name: self._result(name, call, read) for name in self._outputs}

    def _read(self, interpreter: Any, call: RunnerCall, name: str) -> Array | KeptTensor:
        index = self.signature.outputs[name].index
        if index in call.results:
            return call.results[index]
        return self.signature.output(interpreter, name)

    def _result(
        self, name: str, call: RunnerCall, read: Callable[[str], Array | KeptTensor]
    ) -> Array | KeptTensor:
        key = argmax_key(self._outputs[name].index)
        if name in self._argmax and key in call.results:
            return call.results[key]
        value = read(name)
        if isinstance(value, KeptTensor) or not (name in self._argmax or name in self._keep):
            return value
        while call.waits:
            call.waits.pop(0)()
        value = np.asarray(value.argmax(axis=-1), INT32) if name in self._argmax else value
        return self._store.upload(value, value.shape) if name in self._keep else value
