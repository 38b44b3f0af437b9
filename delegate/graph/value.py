"""Defines `Value`, a symbolic tensor whose operators add statements to a graph.

Operations on constants are folded instead.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tflite_gl.abi.model import Quantization
from tflite_gl.errors import MisfitError, UnsupportedError, require, require_fit
from tflite_gl.graph.folding import fold
from tflite_gl.graph.statements import Graph, Origin, Statement
from tflite_gl.kernels.logical.constants import literal
from tflite_gl.kernels.logical.expression import Call, Read
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Concatenation, Elementwise, Operation
from tflite_gl.kernels.logical.tensor import BOOL, INT64, UINT32, Array, DType, Shape, Tensor
from tflite_gl.kernels.logical.views import View, memoized, strided, strides_of


class CapacityError(UnsupportedError):
    """Raised when a tensor is larger than the device's textures."""


class GraphBuilder:
    """Collects the statements that visitors add, and the checks that each run must pass."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        """The largest number of texels that one tensor may take."""
        self.graph = Graph()
        self.producers: dict[Tensor, Statement] = {}
        self.checks: list[tuple[Value, str]] = []
        """Flags that must be false after a run, each with the error to raise if it is true."""
        self.concatenations: dict[Tensor, Concatenation] = {}
        """Maps tensors to the concatenations that made them, so slices can read the inputs."""
        self._numbers: dict[tuple[DType, bytes], Tensor] = {}
        self.source = ""
        """The name of the model's node that the next statements are built for."""

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> "Value":
        """Returns a constant `Value` with the given elements. Equal scalars share one tensor."""
        array = np.asarray(values, dtype)
        if array.ndim:
            return Value(self, literal(array))
        if (key := (array.dtype, array.tobytes())) not in self._numbers:
            self._numbers[key] = literal(array)
        return Value(self, self._numbers[key])

    def placeholder(self, shape: Shape, dtype: DType) -> "Value":
        """Returns a value whose elements are supplied for each run."""
        if 0 in shape:
            return self.constant(np.zeros(shape, dtype))
        tensor = Tensor(shape, dtype)
        self._require_capacity(shape, tensor.texels)
        return Value(self, tensor)

    def add(self, operation: Operation) -> "Value":
        """Adds an operation and returns its result, which is folded to a constant if possible."""
        output = operation.result()
        if output.size == 0:
            return self.constant(np.zeros(output.shape, output.dtype))
        if folded := fold(operation, output.size):
            return Value(self, Tensor(output.shape, output.dtype, folded))
        return self._append(operation, output)

    def compute(self, operation: Operation) -> "Value":
        """Adds an operation that a shader computes, even if all of its inputs are constant."""
        return self._append(operation, operation.result())

    def _append(self, operation: Operation, output: Tensor) -> "Value":
        for tensor in (*operation.inputs, output):
            require(tensor.size > 0, "an input is empty, and the result is not")
            self._require_capacity(tensor.shape, operation.texels_of(tensor))
        statements = self.graph.statements
        statements.append(Statement.of(operation, output, Origin(len(statements), self.source)))
        self.producers[output] = statements[-1]
        return Value(self, output)

    def _require_capacity(self, shape: Shape, texels: int) -> None:
        if texels > self.capacity:
            raise CapacityError(
                f"shape {list(shape)} needs {texels:,} texels, "
                f"and the device's limit is {self.capacity:,}"
            )


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph. Arithmetic broadcasts as in NumPy, and wraps and truncates as in C."""

    builder: GraphBuilder
    tensor: Tensor
    quantization: Quantization | None = None
    """The quantization, if this is one of the model's tensors. Arithmetic ignores it."""

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.tensor.size

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def is_constant(self) -> bool:
        return self.tensor.constant is not None

    @property
    def data(self) -> Array | None:
        """The elements if the value is constant, and otherwise None. This is slow for weights."""
        return self.tensor.data

    def reshape(self, *shape: int) -> "Value":
        if math.prod(shape) != self.size or min(shape, default=0) < 0:
            raise MisfitError(f"shape {list(self.shape)} cannot become {list(shape)}")
        if shape == self.shape:
            return Value(self.builder, self.tensor)
        if self.tensor.constant:
            return Value(self.builder, Tensor(shape, self.dtype, self.tensor.constant))
        return self.builder.add(Elementwise(Read(self.tensor), shape))

    def view(self, view: View, shape: Sequence[int], fill: float = 0) -> "Value":
        """Returns the elements that a view selects, in the given shape. Padding gets `fill`."""
        if view.is_identity(self.size):
            return self.reshape(*shape)
        if self.size == 0:
            return self.builder.constant(fill, self.dtype).broadcast_to(shape)
        return self.builder.add(Elementwise(Read(self.tensor, (view,), fill), tuple(shape)))

    def broadcast_to(self, shape: Sequence[int]) -> "Value":
        return self.builder.add(Elementwise(self.read_as(tuple(shape)), tuple(shape)))

    def read_as(self, shape: Shape) -> Read:
        """Returns an expression that reads this value, broadcast to a shape."""
        return Read(self.tensor, _broadcast_views(self.shape, shape))

    def astype(self, dtype: DType) -> "Value":
        """Converts to another type as C does. A float must fit the range of an integer type."""
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.unequal(0)
        wide = {INT64: Function.TO_LONG, UINT32: Function.TO_UINT}.get(dtype, Function.TO_INT)
        return self.apply(Function.TO_FLOAT if dtype.kind == "f" else wide, dtype=dtype)

    def apply(self, function: Function, *others: "Operand", dtype: DType | None = None) -> "Value":
        """Calls a function of the shader library on this value and others, element by element.

        Plain numbers and arrays are converted to this value's type. The result has that type too,
        unless `dtype` is given.
        """
        values = [self, *map(self._lift, others)]
        shape = broadcast_shape(*(value.shape for value in values))
        reads = tuple(value.read_as(shape) for value in values)
        call = Call(function, reads, self.dtype if dtype is None else dtype)
        return self.builder.add(Elementwise(call, shape))

    def _lift(self, other: "Operand") -> "Value":
        if isinstance(other, Value):
            return other
        if (
            self.dtype.kind != "f"
            and np.asarray(other).dtype.kind == "f"
            and np.mod(other, 1).any()
        ):
            raise TypeError(f"{other} would be cut to fit a value of {self.dtype}")
        return self.builder.constant(other, self.dtype)

    def choose(self, if_true: "Operand", if_false: "Operand") -> "Value":
        """Computes `np.where` with this value as the condition. One choice must be a `Value`."""
        typed = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(typed, Value)
        return self.apply(
            Function.WHERE, typed._lift(if_true), typed._lift(if_false), dtype=typed.dtype
        )

    def clip(self, low: "Operand", high: "Operand") -> "Value":
        return self.apply(Function.CLIP, low, high)

    def equal(self, other: "Operand") -> "Value":
        return self.apply(Function.IS_EQUAL, other, dtype=BOOL)

    def unequal(self, other: "Operand") -> "Value":
        return self.apply(Function.IS_UNEQUAL, other, dtype=BOOL)

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("graph values compare by `equal` and `unequal`, or by `is`")

    def __lt__(self, other: "Operand") -> "Value":
        return self.apply(Function.IS_LESS, other, dtype=BOOL)

    def __le__(self, other: "Operand") -> "Value":
        return self.apply(Function.IS_AT_MOST, other, dtype=BOOL)

    def __gt__(self, other: "Operand") -> "Value":
        return self._lift(other) < self

    def __ge__(self, other: "Operand") -> "Value":
        return self._lift(other) <= self

    def __add__(self, other: "Operand") -> "Value":
        return self.apply(Function.ADD, other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.apply(Function.SUBTRACT, other)

    def __rsub__(self, other: "Operand") -> "Value":
        return self._lift(other) - self

    def __mul__(self, other: "Operand") -> "Value":
        return self.apply(Function.MULTIPLY, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.apply(Function.DIVIDE, other)

    def __neg__(self) -> "Value":
        return self.apply(Function.NEGATE)

    def __and__(self, other: "Operand") -> "Value":
        return self.apply(Function.BIT_AND, other)

    def __or__(self, other: "Operand") -> "Value":
        return self.apply(Function.BIT_OR, other)

    def __xor__(self, other: "Operand") -> "Value":
        return self.apply(Function.BIT_XOR, other)

    def __lshift__(self, other: "Operand") -> "Value":
        return self.apply(Function.SHIFT_LEFT, other)

    def __rshift__(self, other: "Operand") -> "Value":
        return self.apply(Function.SHIFT_RIGHT, other)

    def __bool__(self) -> bool:
        raise TypeError("a graph value has no truth value before it is run")


Operand = Value | float | Array | np.generic


@memoized
def _broadcast_views(source: Shape, shape: Shape) -> tuple[View, ...]:
    own = (1,) * (len(shape) - len(source)) + source
    require_fit(
        len(own) == len(shape) and all(n in (1, m) for n, m in zip(own, shape, strict=True)),
        f"shape {list(source)} does not broadcast to {list(shape)}",
    )
    strides = [stride * (n > 1) for n, stride in zip(own, strides_of(own), strict=True)]
    return () if own == shape else (strided(shape, strides),)


@memoized
def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            raise MisfitError(f"shapes {[list(shape) for shape in shapes]} do not broadcast")
        result.append(int(stretched.pop()) if stretched else 1)
    return tuple(result)
