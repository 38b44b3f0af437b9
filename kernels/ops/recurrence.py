"""Runs a small recurrent layer in one work group, with its state in shared memory."""

from typing import NamedTuple

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.types import glsl_type
from tflite_gl.kernels.logical.expression import Expression, Read, Result
from tflite_gl.kernels.logical.operations import MatMul
from tflite_gl.kernels.logical.recurrence import Recurrence, Stage
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.target import Target

_TEXEL_BYTES, _LARGEST_GROUP = 16, 128


class _MatMul(NamedTuple):
    source: str
    sum_type: str


class _Fill(NamedTuple):
    """The template variables for a GLSL function that fills a tensor in shared memory."""

    function: str
    tensor: str
    type: str
    matmul: _MatMul | None = None
    """The matmul whose result is passed to the GLSL function as `result`, or None."""


def threads_of_recurrence(target: Target) -> int:
    wanted = target.group_size // 4 if target.family.has_slow_barriers else 2 * target.group_size
    return min(wanted, _LARGEST_GROUP)


class RecurrenceKernel(Kernel[Recurrence]):
    name = "recurrence"
    computes = Recurrence

    def lower(self, operation: Recurrence, destination: Destination) -> list[Dispatch]:
        launch, threads = Launch(self.name, destination), threads_of_recurrence(destination.target)
        names = {tensor: f"local{n}" for n, tensor in enumerate(operation.local_tensors)}
        for tensor, name in names.items():
            launch.interface.share(name, tensor)

        def define_constants(function: str, **numbers: int) -> None:
            launch.constants(**{f"{function}_{key}": value for key, value in numbers.items()})

        def describe(function: str, tensor: Tensor, grid: Tensor) -> _Fill:
            define_constants(function, rows=grid.rows, slices=grid.slices, channels=grid.channels)
            return _Fill(function, names[tensor], glsl_type(tensor.dtype))

        def fill(function: str, tensor: Tensor, root: Expression, repeats: int = 1) -> _Fill:
            grid = Tensor((repeats * tensor.rows, tensor.channels), tensor.dtype)
            launch.function(function, root, grid)
            return describe(function, tensor, tensor)

        def stage(function: str, each: Stage) -> _Fill:
            if not isinstance(matmul := each.operation, MatMul):
                return fill(function, each.output, matmul.expression)
            sums, source = matmul.result(), launch.interface.name_of(matmul.source)
            launch.reads_table(**{f"{function}_weights": matmul.weights})
            launch.function(function, each.epilogue, sums, Result(sums.dtype))
            define_constants(function, depth=matmul.source.channels, zero_point=matmul.zero_point)
            product = _MatMul(source, glsl_type(sums.dtype))
            return describe(function, each.output, sums)._replace(matmul=product)

        carried, count = list(enumerate(operation.carried)), operation.iterations
        return launch.uniforms(iterations=count).over(
            (threads, 1, 1),
            work=count * operation.multiply_adds // threads + 1,
            work_group=(threads, 1, 1),
            shared_bytes=sum(tensor.texels for tensor in names) * _TEXEL_BYTES,
            initial=tuple(fill(f"initial{n}", c.state, Read(c.initial)) for n, c in carried),
            stepped=tuple(
                fill(f"stepped{n}", part, sequence, count)
                for n, (part, sequence) in enumerate(operation.stepped)
            ),
            stages=tuple(stage(f"stage{n}", each) for n, each in enumerate(operation.stages)),
            carried=tuple(fill(f"carried{n}", c.state, Read(c.next)) for n, c in carried),
            results=tuple(f"{names[tensor]}_texels" for tensor in operation.results),
        )
