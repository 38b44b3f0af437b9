"""From a template, its tensors and its numbers to dispatches that a device can run."""

import struct
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from tflite_gl.kernels.codegen import parameters as std140
from tflite_gl.kernels.codegen.bindings import Binding, Bindings, glsl_type, glsl_zero
from tflite_gl.kernels.codegen.operands import FunctionBuilder
from tflite_gl.kernels.codegen.parameters import Parameter
from tflite_gl.kernels.codegen.shader import Shader
from tflite_gl.kernels.layout import format_of
from tflite_gl.kernels.logical.expression import Expression, Result
from tflite_gl.kernels.logical.tensor import DType, Shape, Tensor, ceil_div
from tflite_gl.kernels.target import Target


@dataclass(frozen=True)
class Dispatch:
    """One run of one shader over a line of work groups."""

    shader: Shader
    inputs: tuple[Binding, ...]
    output: Tensor
    parameters: bytes
    groups: int
    group_size: int
    work: int
    """Roughly, its multiply-adds."""


@dataclass(frozen=True)
class Site:
    """Where an operation's result goes: through an epilogue, into a tensor, on a device."""

    target: Target
    result: Tensor
    """The shape and type that the kernel computes. The output has the same texels."""
    epilogue: Expression
    output: Tensor

    def scratch(self, shape: Shape, dtype: DType) -> "Site":
        """A site for a result that only this operation's later dispatches read."""
        tensor = Tensor(shape, dtype)
        return Site(self.target, tensor, Result(dtype), tensor)

    def launch(
        self,
        kernel: str,
        *,
        invocations: int,
        work: int = 16,
        inputs: Mapping[str, Tensor] | None = None,
        parameters: Mapping[str, Parameter] | None = None,
        prologue: tuple[Expression, Tensor] | None = None,
        **holes: Hashable,
    ) -> list[Dispatch]:
        """Runs a kernel in as many dispatches as the device's limits and watchdog call for.

        `work` is one invocation's. `holes` fill the template, so each new value costs a program.
        """
        bindings = Bindings(self.target)
        for name, tensor in (inputs or {}).items():
            bindings.add(name, tensor)
        numbers = {"first_invocation": 0, "invocations": invocations, **(parameters or {})}
        fused = []
        if prologue:
            expression, grid = prologue
            fused.append(FunctionBuilder("prologue", grid, bindings, numbers).build(expression))
        epilogue = FunctionBuilder("epilogue", self.result, bindings, numbers)
        fused.append(epilogue.build(self.epilogue, self.result.dtype))
        declarations, block = std140.pack(numbers)
        size = self.target.group_size
        holes |= {
            "group_size": size,
            "parameters": declarations,
            "inputs": tuple(bindings.describe(*item) for item in bindings.inputs.items()),
            "output": bindings.describe("output", Binding(self.output, "image", 0)),
            "fused": tuple(fused),
            "has_spare_lanes": self.result.channels % 4 != 0,
            "T": glsl_type(self.result.dtype),
            "zero": glsl_zero(self.result.dtype),
        }
        shader = Shader(kernel, tuple(holes.items()), format_of(self.output))
        bound, groups = tuple(bindings.inputs.values()), ceil_div(invocations, size)
        affordable = max(self.target.tuning.dispatch_work // (work * size), 1)
        most = min(affordable, self.target.limits.groups)
        dispatches = []
        for first in range(0, groups, most):
            count, numbered = min(most, groups - first), struct.pack("=i", first * size) + block[4:]
            dispatches.append(
                Dispatch(shader, bound, self.output, numbered, count, size, work * count * size)
            )
        return dispatches
