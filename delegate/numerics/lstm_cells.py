"""Computes one step of a full LSTM, in floats or in integers."""

import math
from abc import ABC, abstractmethod

import numpy as np

from tflite_gl.abi.options import CellOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.errors import require
from tflite_gl.graph.algebra import matmul, reduce
from tflite_gl.graph.movement import concatenate, split, swap_last
from tflite_gl.graph.value import GraphBuilder, Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import INT8, INT16, INT32, INT64, Array
from tflite_gl.numerics import fixed_point
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.linear import float_weights
from tflite_gl.numerics.sequences import recurrent_activation

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)
# The positions of the node's inputs. Each of these four starts a run with one input for each gate.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _NORM_WEIGHTS = 1, 5, 12, 20
_PEEPHOLES = {INPUT: 9, FORGET: 10, OUTPUT: 11}
_PROJECTION, _PROJECTION_BIAS, OUTPUT_STATE, CELL_STATE = 16, 17, 18, 19
# Only a direction of a bidirectional node has these auxiliary inputs.
AUX_INPUT, AUX_WEIGHTS = 24, 25
WEIGHTS = (*range(_INPUT_WEIGHTS, _BIASES), _PROJECTION)
_TABLES: dict[int | None, Array] = {}


class Cell(ABC):
    """An LSTM cell. One matmul computes all of its gates, side by side on the last axis."""

    def __init__(self, node: Node) -> None:
        self.node, self.options = node, node.options(CellOptions)
        # If the input gate has no weights (CIFG), it is one minus the forget gate.
        self.gates = list(range(INPUT if node.has_input(_INPUT_WEIGHTS) else FORGET, 4))
        self.normalizes = node.has_input(_NORM_WEIGHTS + FORGET)
        normalized = [gate for gate in range(4) if node.has_input(_NORM_WEIGHTS + gate)]
        require(normalized in ([], self.gates), "only some of its gates are normalized")
        self.units = node.input(_INPUT_WEIGHTS + OUTPUT).shape[0]
        self.outputs = node.input(_RECURRENT_WEIGHTS + OUTPUT).shape[-1]
        projection = node.optional(_PROJECTION)
        fits = self.outputs == self.units if projection is None else projection.rank == 2
        require(fits, "its output does not fit its cell")

    @abstractmethod
    def from_input(self, sequence: Value) -> Value: ...

    @abstractmethod
    def step(self, input_term: Value, hidden: Value, state: Value) -> tuple[Value, Value]: ...

    def gate_inputs(self, first: int) -> list[Value]:
        """Returns one of the node's inputs for each gate, such as each gate's weights or bias.

        `first` is the position of the first of these consecutive inputs.
        """
        values = [self.node.input(first + gate) for gate in self.gates]
        require(all(v.shape[:1] == (self.units,) for v in values), "its gates differ in size")
        return values

    def vector(self, position: int) -> Value:
        value = self.node.input(position)
        require(value.shape == (self.units,), "its gates differ in size")
        return value

    def peephole(self, gate: int) -> Value | None:
        has_one = gate in _PEEPHOLES and self.node.has_input(_PEEPHOLES[gate])
        return self.vector(_PEEPHOLES[gate]) if has_one else None

    def split_gates(self, gates: Value) -> dict[int, Value]:
        pieces = split(gates, 1, [self.units] * len(self.gates))
        return dict(zip(self.gates, pieces, strict=True))


class FloatCell(Cell):
    """An LSTM cell that computes in float32. Its weights may be quantized."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        # With no activation, TFLite's kernel reads a buffer that it never wrote.
        require(self.options.activation != q.NO_ACTIVATION, "it has no activation")
        recurrent = [float_weights(weights) for weights in self.gate_inputs(_RECURRENT_WEIGHTS)]
        self._recurrent = concatenate(recurrent, 0)
        if self._recurrent.rank == 2:
            self._recurrent = swap_last(self._recurrent)
        projection = node.optional(_PROJECTION)
        self._projection = None if projection is None else swap_last(float_weights(projection))

    def project(self, sequence: Value, first: int) -> Value:
        """Multiplies a sequence by the weights of all the gates, in one matmul.

        `first` is the position of the first gate's weights among the node's inputs.
        """
        weights = concatenate([float_weights(w) for w in self.gate_inputs(first)], 0)
        require(weights.rank == 2, "its weights are not a matrix")
        return matmul(sequence, swap_last(weights))

    def from_input(self, sequence: Value) -> Value:
        input_terms = self.project(sequence, _INPUT_WEIGHTS)
        return (
            input_terms
            if self.normalizes
            else input_terms + concatenate(self.gate_inputs(_BIASES), 0)
        )

    def step(self, input_term: Value, hidden: Value, state: Value) -> tuple[Value, Value]:
        if self._recurrent.rank == 1:
            recurrent_term = concatenate([hidden] * len(self.gates), 1) * self._recurrent
        else:
            recurrent_term = matmul(hidden, self._recurrent)
        sums = self.split_gates(recurrent_term + input_term)
        forget_gate = self._gate(FORGET, sums, state)
        input_gate = self._gate(INPUT, sums, state) if INPUT in sums else 1 - forget_gate
        state = forget_gate * state + input_gate * self._gate(CANDIDATE, sums, state)
        state = _clip_to(state, self.options.cell_clip)
        hidden = self._gate(OUTPUT, sums, state) * self._activate(state)
        if self._projection is None:
            return hidden, state
        hidden, bias = matmul(hidden, self._projection), self.node.optional(_PROJECTION_BIAS)
        return _clip_to(hidden if bias is None else hidden + bias, self.options.proj_clip), state

    def _gate(self, gate: int, sums: dict[int, Value], state: Value) -> Value:
        x = sums[gate]
        if (peephole := self.peephole(gate)) is not None:
            x = x + state * float_weights(peephole)
        if self.normalizes:
            centred = x - reduce(x, "add", [1]) / self.units
            variance = reduce(centred * centred, "add", [1]) / self.units
            x = centred * (variance + 1e-8).apply(Function.INVERSE_ROOT)
            x = x * self.vector(_NORM_WEIGHTS + gate) + self.vector(_BIASES + gate)
        return self._activate(x) if gate == CANDIDATE else x.apply(Function.LOGISTIC)

    def _activate(self, x: Value) -> Value:
        return recurrent_activation(x, self.options.activation)


def _clip_to(x: Value, limit: float) -> Value:
    return x.clip(-limit, limit) if limit > 0 else x


class IntegerCell(Cell):
    """An LSTM cell with 8-bit inputs, weights and outputs, and a 16-bit state and gates."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        require(len(node.info.intermediates) == 5, "it is not an LSTM with 16-bit gates")
        *gates, self._product = (node.scope.tensor(index) for index in node.info.intermediates)
        state, self._hidden = node.input(CELL_STATE), node.input(OUTPUT_STATE)
        require((state.dtype, self._hidden.dtype) == (INT16, INT8), "its state has the wrong types")
        self._state_scale = q.affine(state).scale
        self._state_power = round(math.log2(self._state_scale))
        require(-15 <= self._state_power <= -9, "its state's scale is out of range")
        fixed = np.float32(2**-12)
        self._gate_scales = {
            gate: q.affine(gates[gate]).scale if self.normalizes else fixed for gate in self.gates
        }
        self._recurrent = self._weights(_RECURRENT_WEIGHTS, self._hidden)
        self._logistic = _table(node.builder, None)
        self._tanh = _table(node.builder, 3)
        self._state_tanh = _table(node.builder, 15 + self._state_power)

    def _weights(self, first: int, x: Value) -> tuple[Value, Array]:
        """Returns the gates' weights as one matrix, and each column's requantization multiplier."""
        weights = self.gate_inputs(first)
        require(all(w.dtype == INT8 and w.rank == 2 for w in weights), "its weights are not int8")
        factors = [
            q.affine(matrix).scale * q.affine(x).scale / self._gate_scales[gate]
            for gate, matrix in zip(self.gates, weights, strict=True)
        ]
        return swap_last(concatenate(weights, 0)), np.repeat(factors, self.units)

    def from_input(self, sequence: Value) -> Value:
        x = self.node.input(0)
        weights, factors = self._weights(_INPUT_WEIGHTS, x)
        sums = matmul(sequence, weights, q.affine(x).zero_point)
        if not self.normalizes:
            sums = sums + concatenate([bias.astype(INT32) for bias in self.gate_inputs(_BIASES)], 0)
        return _saturate_int16(q.rescale(sums, factors))

    def step(self, input_term: Value, hidden: Value, state: Value) -> tuple[Value, Value]:
        (weights, factors), state = self._recurrent, state.astype(INT32)
        recurrent_term = q.rescale(
            matmul(hidden, weights, q.affine(self._hidden).zero_point), factors
        )
        sums = self.split_gates(_saturate_int16(recurrent_term + input_term))
        forget_gate = self._gate(FORGET, sums, state)
        input_gate = self._gate(INPUT, sums, state) if INPUT in sums else 32767 - forget_gate
        candidate = self._gate(CANDIDATE, sums, state)
        update_term = fixed_point.rounding_shift(input_gate * candidate, 30 + self._state_power)
        state = _saturate_int16(fixed_point.rounding_shift(forget_gate * state, 15) + update_term)
        state = _clip_to(
            state, int(min(float(np.float32(self.options.cell_clip) / self._state_scale), 32767))
        )
        state = state.astype(INT16)
        gated_state = self._gate(OUTPUT, sums, state.astype(INT32)) * q.apply_table(
            state, self._state_tanh
        )
        return self._project_output(gated_state), state

    def _gate(self, gate: int, sums: dict[int, Value], state: Value) -> Value:
        x = sums[gate]
        if (peephole := self.peephole(gate)) is not None:
            factor = np.float32(2.0**self._state_power) * q.affine(peephole).scale
            peephole_term = q.rescale(
                state * peephole.astype(INT32), factor / self._gate_scales[gate]
            )
            x = _saturate_int16(x + peephole_term)
        if self.normalizes:
            x = self._normalize(x, self.vector(_NORM_WEIGHTS + gate), self.vector(_BIASES + gate))
        return q.apply_table(x.astype(INT16), self._tanh if gate == CANDIDATE else self._logistic)

    def _normalize(self, x: Value, weights: Value, bias: Value) -> Value:
        scale = q.affine(weights).scale
        mean = reduce(x, "add", [1]).astype(INT64) * 1024 / self.units
        squares = reduce((x * x).astype(INT64), "add", [1])
        variance = ((squares * (2**20 // self.units) - mean * mean) / 2**20).astype(INT32)
        variance = (variance < 1).choose(max(int(10000 * scale), 1), variance)
        normal = (x * 1024 - mean.astype(INT32)).apply(
            Function.RESCALE, *fixed_point.inverse_root(variance)
        )
        weighted = normal * weights.astype(INT32) + bias.astype(INT32)
        return _saturate_int16(
            q.rescale(fixed_point.rounding_shift(weighted, 10), float(scale) * 4096)
        )

    def _project_output(self, gated_state: Value) -> Value:
        quantization = q.quantization_of(self._product)
        scale, zero_point = np.float32(quantization.scales), int(quantization.zero_points)
        steps = q.rescale(gated_state, np.float32(2.0**-30 / float(scale)))
        weights, bias = self.node.optional(_PROJECTION), self.node.optional(_PROJECTION_BIAS)
        if weights is None:
            return (steps + zero_point).clip(-128, 127).astype(INT8)
        # With a projection, TFLite subtracts the zero point here, and again in the matmul.
        product = (steps - zero_point).clip(-128, 127).astype(INT8)
        require(weights.dtype == INT8, "its weights are not int8")
        sums = matmul(product, swap_last(weights), -zero_point)
        output_scale, output_zero = q.affine(self._hidden)
        factor = q.affine(weights).scale * scale / output_scale
        stored = (
            q.rescale(sums if bias is None else sums + bias.astype(INT32), factor) + output_zero
        )
        limit = int(
            min(float(np.float32(self.options.proj_clip) / q.affine(self.node.output).scale), 127)
        )
        return _clip_to(stored.clip(-128, 127), limit).astype(INT8)


def _saturate_int16(x: Value) -> Value:
    return x.clip(-32768, 32767)


def _table(builder: GraphBuilder, integer_bits: int | None) -> Value:
    """Returns a table of the tanh of every int16, or of its logistic if `integer_bits` is None."""
    if integer_bits not in _TABLES:
        x = builder.constant(np.arange(-32768, 32768), INT32)
        is_tanh = integer_bits is not None
        table = fixed_point.tanh16(x, integer_bits or 0) if is_tanh else fixed_point.logistic16(x)
        _TABLES[integer_bits] = np.asarray(table.data)
    return builder.constant(_TABLES[integer_bits])
