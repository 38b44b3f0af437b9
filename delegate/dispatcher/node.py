"""Gives a visitor access to its node, and to the graph that is being built."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tflite_gl.abi.model import OMITTED, NodeInfo, TensorInfo
from tflite_gl.abi.option_structs import R
from tflite_gl.abi.options import IndexTypeOptions
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.errors import DelegateError, TooLargeError, UnsupportedError, require
from tflite_gl.graph.value import CapacityError, GraphBuilder, Value
from tflite_gl.kernels.logical.tensor import FLOAT16, FLOAT32, INT32, INT64, Array, DType, Tensor

_INDEX_TYPES: dict[int, DType] = {2: INT32, 4: INT64}  # by TfLiteType


MAX_INLINED_NODES = 2**19
"""The most nodes that one WHILE, IF or composite may inline, including nested calls."""


@dataclass
class InliningBudget:
    """The number of nodes that may still be inlined from called subgraphs."""

    nodes: int = MAX_INLINED_NODES

    def require(self, nodes: int) -> None:
        require(nodes <= self.nodes, f"it unrolls to over {MAX_INLINED_NODES:,} nodes, the limit")

    def spend(self, nodes: int) -> None:
        self.require(nodes)
        self.nodes -= nodes


@dataclass
class Scope:
    """Maps the model's tensor indices to the values of the graph that is being built."""

    builder: GraphBuilder
    tensor: Callable[[int], TensorInfo]
    feed: Callable[[TensorInfo], Value]
    """Returns the value of a tensor that no node of this graph computes."""
    handles: Handles = field(default_factory=Handles)
    values: dict[int, Value] = field(default_factory=dict)
    updated: list[int] = field(default_factory=list)
    """The tensors that a node changed in place."""
    read_first: list[Tensor] = field(default_factory=list)
    """The resource variables that must have a value before this graph runs."""
    assigned: dict[Tensor, Value] = field(default_factory=dict)
    caller: NodeInfo | None = None
    """While a subgraph is being inlined, the outermost node that calls it. Otherwise None."""
    budget: InliningBudget = field(default_factory=InliningBudget)

    def value(self, index: int) -> Value:
        if index not in self.values:
            info = _usable(self.tensor(index))
            try:
                value = self._constant(info) if info.constant else self.feed(info)
            except CapacityError as error:
                raise TooLargeError(f"{info} is too large: {error}") from None
            self.define(info, value)
        return self.values[index]

    def define(self, info: TensorInfo, value: Value) -> None:
        self.values[info.index] = Value(self.builder, value.tensor, info.quantization)
        self.builder.graph.declared.add(value.tensor)

    def read_variable(self, variable: Tensor) -> Value:
        if variable in self.assigned:
            return self.assigned[variable]
        self.read_first.append(variable)
        # Return a copy, since the variable may be assigned while its old value is still needed.
        # Fusion removes most of these copies.
        return Value(self.builder, variable).broadcast_to(variable.shape)

    def _constant(self, info: TensorInfo) -> Value:
        assert info.dtype is not None
        return Value(self.builder, Tensor(info.shape, info.dtype, info.constant))


def _usable(info: TensorInfo) -> TensorInfo:
    if info.defect:
        raise UnsupportedError(f"{info} is malformed: {info.defect}")
    if info.dtype is None:
        raise UnsupportedError(f"type {info.type_name} is not supported")
    return info


class Node:
    """A TFLite node as its visitor sees it, with its inputs as values of the graph."""

    def __init__(self, info: NodeInfo, scope: Scope) -> None:
        self.info, self.scope = info, scope
        self.op, self.builder = info.op, scope.builder
        self.outputs = [scope.tensor(index) for index in info.outputs]

    def options(self, record: type[R]) -> R:
        options = self.info.options
        require(options is not None, "its options are missing")
        assert isinstance(options, record)
        return options

    @property
    def output(self) -> TensorInfo:
        """The first output as the model declares it. Its shape may be out of date."""
        require(self.outputs, "it has no output")
        return _usable(self.outputs[0])

    @property
    def inputs(self) -> list[Value]:
        return [self.input(position) for position in range(len(self.info.inputs))]

    def has_input(self, position: int) -> bool:
        return position < len(self.info.inputs) and self.info.inputs[position] != OMITTED

    def input_info(self, position: int) -> TensorInfo:
        require(position < len(self.info.inputs), f"input {position} is missing")
        if not self.has_input(position):
            # A refusal would hand the node to XNNPACK, which reads tensor -1 and may crash.
            raise DelegateError(f"the model is malformed: {self.info} lacks its input {position}")
        return self.scope.tensor(self.info.inputs[position])

    def input(self, position: int) -> Value:
        return self.scope.value(_usable(self.input_info(position)).index)

    def optional(self, position: int) -> Value | None:
        return self.input(position) if self.has_input(position) else None

    def operands(self) -> list[Value]:
        """Returns all of the inputs, and refuses the node unless they have the same type."""
        values = self.inputs
        require(len({value.dtype for value in values}) == 1, "its inputs differ in type")
        return values

    def known(self, position: int, what: str) -> Array:
        """Returns the values of an integer input, or refuses the node if they depend on the run.

        `what` names the input in the refusal message.
        """
        data = self.input(position).data
        if data is None:
            raise UnsupportedError(f"its {what} is only known at run time")
        require(data.dtype.kind in "iu", f"its {what} is not of an integer type")
        return data

    def integers(self, position: int, what: str) -> list[int]:
        return [int(number) for number in self.known(position, what).flat]

    def integer(self, position: int, what: str) -> int:
        numbers = self.integers(position, what)
        require(len(numbers) == 1, f"its {what} is not one number")
        return numbers[0]

    def shape(self, position: int) -> tuple[int, ...]:
        sizes = self.integers(position, "shape")
        require(
            self.input(position).rank == 1 and min(sizes, default=0) >= 0, "its shape is invalid"
        )
        return tuple(sizes)

    def index_type(self) -> DType:
        """Returns the index type, int32 or int64, that the node's `output_type` option selects.

        This overrides the type that the model declares for the output tensor.
        """
        dtype = _INDEX_TYPES.get(self.options(IndexTypeOptions).output_type)
        if dtype is None:
            raise UnsupportedError("its output is not int32 or int64")
        return dtype

    def update(self, position: int, value: Value) -> None:
        """Changes an input in place, as recurrent ops do with their state."""
        info = self.input_info(position)
        require(info.constant is None, "its state is a constant")
        self.scope.define(info, value.reshape(*self.input(position).shape))
        self.scope.updated.append(info.index)

    def finish(self, results: Sequence[Value]) -> None:
        """Checks the visitor's results against the declared outputs, and adds them to the scope."""
        declared = [info for info in self.outputs if self.op != "VAR_HANDLE"]
        require(len(results) == len(declared), f"it has {len(declared)} outputs")
        for info, value in zip(declared, results, strict=True):
            if _usable(info).dtype != value.dtype:
                expected = f"where {value.dtype} is expected"
                raise UnsupportedError(f"its output is {info.type_name}, {expected}")
            require(info.constant is None, "its output is a constant")
        for info, value in zip(declared, results, strict=True):
            self.scope.define(info, value)


class Float16Node(Node):
    """Presents a node's float16 tensors as float32, for a visitor that handles only float32."""

    def __init__(self, info: NodeInfo, scope: Scope) -> None:
        super().__init__(info, scope)
        self._declared = self.outputs
        self.outputs = [
            replace(each, type_name="float32", dtype=FLOAT32) if each.dtype == FLOAT16 else each
            for each in self._declared
        ]

    def input(self, position: int) -> Value:
        value = super().input(position)
        return value.astype(FLOAT32) if value.dtype == FLOAT16 else value

    def update(self, position: int, value: Value) -> None:
        raise UnsupportedError("its state is float16")

    def finish(self, results: Sequence[Value]) -> None:
        self.outputs = self._declared
        require(len(results) == len(self.outputs), f"it has {len(self.outputs)} outputs")
        super().finish(
            [
                value.astype(FLOAT16) if (info.dtype, value.dtype) == (FLOAT16, FLOAT32) else value
                for info, value in zip(self.outputs, results, strict=True)
            ]
        )


def resolve_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank
