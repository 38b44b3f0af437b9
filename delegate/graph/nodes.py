"""The graph, as plain data."""

from collections import defaultdict
from dataclasses import dataclass, field

from tflite_gl.kernels.logical.expression import Expression, Read, Result, tensors_in
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.operation import Operation
from tflite_gl.kernels.ops.elementwise import Elementwise


@dataclass(eq=False)
class Step:
    """output = epilogue(operation). The output has the texels of the operation's result."""

    operation: Operation
    epilogue: Expression
    output: Tensor
    sources: tuple[str, ...]
    """The model's nodes that it computes, or helps to."""

    @classmethod
    def of(cls, operation: Operation, output: Tensor, sources: tuple[str, ...]) -> "Step":
        return cls(operation, Result(output.dtype), output, sources)

    @property
    def inputs(self) -> list[Tensor]:
        return list(dict.fromkeys([*self.operation.inputs, *tensors_in(self.epilogue)]))

    @property
    def copied(self) -> Read | None:
        """What the step reads, if all that it does is to move elements."""
        operation = self.operation
        if isinstance(operation, Elementwise) and isinstance(operation.expression, Read):
            return operation.expression
        return None

    def absorb_sources(self, earlier: "Step") -> None:
        self.sources = tuple(dict.fromkeys(earlier.sources + self.sources))


@dataclass
class Graph:
    """Steps in an order in which they can run."""

    steps: list[Step] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)

    def readers(self) -> dict[Tensor, list[Step]]:
        readers = defaultdict(list)
        for step in self.steps:
            for tensor in step.inputs:
                readers[tensor].append(step)
        return readers
