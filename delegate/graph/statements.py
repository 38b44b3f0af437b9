"""The graph, as plain data."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tflite_gl.kernels.logical.expression import Expression, Read, Result, tensors_in
from tflite_gl.kernels.logical.operations import Elementwise, Operation
from tflite_gl.kernels.logical.tensor import Tensor


class Origin(NamedTuple):
    """The model's node on whose behalf a statement was made."""

    order: int
    node: str


@dataclass(eq=False)
class Statement:
    """output = epilogue(operation). The output has the texels of the operation's result."""

    operation: Operation
    epilogue: Expression
    output: Tensor
    origin: Origin
    absorbed: list["Statement"] = field(default_factory=list)
    """The statements that were fused into it."""

    @classmethod
    def of(cls, operation: Operation, output: Tensor, origin: Origin) -> "Statement":
        return cls(operation, Result(output.dtype), output, origin)

    @classmethod
    def copy(cls, source: Tensor, output: Tensor, origin: Origin) -> "Statement":
        return cls.of(Elementwise(Read(source), output.shape), output, origin)

    @property
    def inputs(self) -> list[Tensor]:
        if isinstance(self.epilogue, Result):
            return self.operation.inputs
        return list(dict.fromkeys([*self.operation.inputs, *tensors_in(self.epilogue)]))

    @property
    def copied(self) -> Read | None:
        """What the statement reads, if all that it does is to move elements."""
        operation = self.operation
        if isinstance(operation, Elementwise) and isinstance(operation.expression, Read):
            return operation.expression
        return None

    def nodes(self) -> tuple[str, ...]:
        """The model's nodes that it computes, or helps to."""
        found, pending = {self}, [self]
        while pending:
            new = set(pending.pop().absorbed) - found
            found |= new
            pending += new
        origins = sorted(statement.origin for statement in found)
        return tuple(dict.fromkeys(origin.node for origin in origins))


def unshaped(tensor: Tensor, producers: Mapping[Tensor, Statement]) -> Tensor:
    """A tensor as it was before any reshapes."""
    while tensor in producers and (read := producers[tensor].copied) and not read.views:
        tensor = read.tensor
    return tensor


@dataclass
class Graph:
    """Statements in an order in which they can run."""

    statements: list[Statement] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    declared: set[Tensor] = field(default_factory=set)
    """The tensors that the model itself has. The rest are our own intermediate values."""

    def producers(self) -> dict[Tensor, Statement]:
        return {statement.output: statement for statement in self.statements}

    def readers(self) -> dict[Tensor, dict[Statement, None]]:
        """Each tensor's readers, as an ordered set."""
        readers = defaultdict[Tensor, dict[Statement, None]](dict)
        for statement in self.statements:
            for tensor in statement.inputs:
                readers[tensor][statement] = None
        return readers

    def fusable_producers(self) -> dict[Tensor, Statement]:
        """Of the tensors that have one reader and are no outputs, and so need not be stored."""
        readers, outputs = self.readers(), set(self.outputs)
        return {
            tensor: producer
            for tensor, producer in self.producers().items()
            if len(readers[tensor]) == 1 and tensor not in outputs
        }
