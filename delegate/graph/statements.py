"""The graph that passes rewrite: a list of statements, each of which computes one tensor."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tflite_gl.errors import DelegateError
from tflite_gl.graph.printing import Printer
from tflite_gl.kernels.logical.check import Check
from tflite_gl.kernels.logical.expression import Expression, Read, Result, tensors_in
from tflite_gl.kernels.logical.operations import Elementwise, Operation
from tflite_gl.kernels.logical.tensor import Tensor


class Origin(NamedTuple):
    """The model's node that a statement was built for."""

    order: int
    node: str


@dataclass(eq=False, repr=False)
class Statement:
    """One step of a graph, which computes `output = epilogue(operation)`.

    The output may differ in shape from the operation's result, but has the same texel layout.
    """

    operation: Operation
    epilogue: Expression
    output: Tensor
    origin: Origin
    absorbed: list["Statement"] = field(default_factory=list)
    """The statements that were fused into this one, kept so that reports can name their nodes."""
    former_inputs: tuple[Tensor, ...] = ()
    """The statement's inputs before `fuse`. They are kept until dead statements are removed."""
    check: Check | None = None
    """A check that the statement's dispatch makes on the side. Only placed graphs have any."""

    @classmethod
    def of(cls, operation: Operation, output: Tensor, origin: Origin) -> "Statement":
        """Returns a statement that has no epilogue."""
        return cls(operation, Result(output.dtype), output, origin)

    @classmethod
    def copy(cls, source: Tensor, output: Tensor, origin: Origin) -> "Statement":
        """Returns a statement that copies or reshapes a tensor."""
        return cls.of(Elementwise(Read(source), output.shape), output, origin)

    def fuse(self, operation: Operation, epilogue: Expression | None = None) -> None:
        """Replaces the operation, and optionally the epilogue, with ones that give the same output.

        Every pass rewrites statements through this method. Statements that become unused are
        removed after the pass and added to `absorbed`, so that reports and profiles still name
        their nodes.
        """
        self.former_inputs += tuple(t for t in self.inputs if t.constant is None)
        self.operation, self.epilogue = operation, epilogue or self.epilogue

    @property
    def inputs(self) -> list[Tensor]:
        if isinstance(self.epilogue, Result):
            return self.operation.inputs
        return list(dict.fromkeys([*self.operation.inputs, *tensors_in(self.epilogue)]))

    @property
    def copied(self) -> Read | None:
        """The `Read` of the source if this statement only copies or rearranges it, or else None."""
        operation = self.operation
        if isinstance(operation, Elementwise) and isinstance(operation.expression, Read):
            return operation.expression
        return None

    def nodes(self) -> tuple[str, ...]:
        """Returns the model's nodes that the statement computes, wholly or in part."""
        found, pending = {self}, [self]
        while pending:
            new = set(pending.pop().absorbed) - found
            found |= new
            pending += new
        origins = sorted(statement.origin for statement in found)
        return tuple(dict.fromkeys(origin.node for origin in origins))

    def text(self, printer: Printer) -> str:
        return printer.statement(self.output, self.operation, self.epilogue, self.nodes())

    def __repr__(self) -> str:
        return self.text(Printer())


def before_reshapes(tensor: Tensor, producers: Mapping[Tensor, Statement]) -> Tensor:
    """Follows a tensor back through any reshapes, and returns their source."""
    while tensor in producers and (read := producers[tensor].copied) and not read.views:
        tensor = read.tensor
    return tensor


@dataclass(repr=False)
class Graph:
    """A list of statements in execution order. `str(graph)` has one line for each statement."""

    statements: list[Statement] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    declared: set[Tensor] = field(default_factory=set)
    """The tensors that are declared in the model, as opposed to the compiler's intermediates."""
    flags: set[Tensor] = field(default_factory=set)
    """The outputs that are the results of run-time checks. A run fails if one is not zero."""

    def producers(self) -> dict[Tensor, Statement]:
        """Maps each computed tensor to the statement that writes it."""
        return {statement.output: statement for statement in self.statements}

    def readers(self) -> dict[Tensor, dict[Statement, None]]:
        """Maps each tensor to the statements that read it, as an ordered set."""
        readers = defaultdict[Tensor, dict[Statement, None]](dict)
        for statement in self.statements:
            for tensor in statement.inputs:
                readers[tensor][statement] = None
        return readers

    def fusable_producers(self) -> dict[Tensor, Statement]:
        """Maps each tensor that has one reader, and is not an output, to its producer."""
        readers, outputs = self.readers(), set(self.outputs)
        return {
            tensor: producer
            for tensor, producer in self.producers().items()
            if len(readers[tensor]) == 1 and tensor not in outputs
        }

    def remove_dead_statements(self) -> None:
        """Removes the statements that no output depends on.

        For reports, a removed statement's model nodes are credited to its former readers. Raises
        DelegateError if a pass has moved a read before its write, which would give a wrong answer.
        """
        needed, kept, later = set(self.outputs), [], set[Tensor]()
        former_readers = defaultdict[Tensor, list[Statement]](list)
        for statement in reversed(self.statements):
            released, statement.former_inputs = statement.former_inputs, ()
            inputs = statement.inputs
            later.add(statement.output)
            if not later.isdisjoint(inputs):
                nodes = ", ".join(statement.nodes())
                raise DelegateError(f"a bug in tflite-gl has put {nodes} before one of its inputs")
            if statement.output in needed:
                needed.update(inputs)
                kept.append(statement)
            else:
                released += tuple(inputs)
                for reader in set(former_readers[statement.output]):
                    reader.absorbed.append(statement)
            for tensor in released:
                former_readers[tensor].append(statement)
        self.statements = kept[::-1]

    def __repr__(self) -> str:
        printer, producers = Printer(), self.producers()
        inputs = (t for t in self.readers() if t not in producers and t.constant is None)
        lines = [*map(printer.input, inputs), *(each.text(printer) for each in self.statements)]
        return "\n".join([*lines, printer.outputs(self.outputs)])
