"""A small recurrent layer's whole loop, as one logical operation."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tflite_gl.kernels.logical.expression import Expression, Read, tensors_in, trip_count
from tflite_gl.kernels.logical.operations import Elementwise, MatMul, Operation
from tflite_gl.kernels.logical.tensor import INT32, Tensor, ceil_div


class Stage(NamedTuple):
    """One statement of a recurrent loop's body: `output = epilogue(operation)`."""

    operation: Elementwise | MatMul
    epilogue: Expression
    output: Tensor


class Carried(NamedTuple):
    """A state that starts as `initial`, and takes the value of `next` after each iteration."""

    state: Tensor
    initial: Tensor
    next: Tensor


class Stepped(NamedTuple):
    """A sequence input of a recurrent loop. In iteration i, `part` holds the sequence's item i."""

    part: Tensor
    sequence: Read
    """A read of the whole sequence, with the shape [iterations, *part.shape]."""


@dataclass(frozen=True)
class Recurrence(Operation):
    """The whole loop of a recurrent layer, which runs `stages` in order in each iteration.

    The result has a row for each iteration, which holds the texels of `results` one after another.
    """

    iterations: int
    stages: tuple[Stage, ...]
    carried: tuple[Carried, ...]
    stepped: tuple[Stepped, ...]
    results: tuple[Tensor, ...]

    @property
    def local_tensors(self) -> list[Tensor]:
        """The tensors that exist only inside the loop."""
        given = [*(each.state for each in self.carried), *(each.part for each in self.stepped)]
        return [*given, *(stage.output for stage in self.stages)]

    @property
    def expressions(self) -> list[Expression]:
        return [root for s in self.stages for root in (*s.operation.expressions, s.epilogue)]

    @property
    def whole_inputs(self) -> list[Tensor]:
        read = [each.initial for each in self.carried]
        read += [each.sequence.tensor for each in self.stepped]
        read += [t for s in self.stages for t in (*s.operation.inputs, *tensors_in(s.epilogue))]
        local = set(self.local_tensors)
        return [tensor for tensor in dict.fromkeys(read) if tensor not in local]

    @cached_property
    def inputs(self) -> list[Tensor]:
        return self.whole_inputs

    @property
    def multiply_adds(self) -> int:
        """The number of multiply-adds in one iteration."""
        matmuls = (s.operation for s in self.stages if isinstance(s.operation, MatMul))
        return sum(each.source.rows * each.weights.size for each in matmuls)

    def trips_of_iteration(self, threads: int) -> int:
        """Returns the total trip count of a thread's inner loops in one time step."""
        trips = sum(1 + ceil_div(each.texels, threads) for each in self.local_tensors) * 2
        for operation, epilogue, output in self.stages:
            steps = operation.source.slices if isinstance(operation, MatMul) else 0
            steps += sum(map(trip_count, (*operation.expressions, epilogue)))
            trips += steps * ceil_div(output.texels, threads)
        return trips

    def result(self) -> Tensor:
        dtypes = {each.dtype for each in self.results}
        shape = (self.iterations, 4 * sum(each.texels for each in self.results))
        return Tensor(shape, dtypes.pop() if len(dtypes) == 1 else INT32)
