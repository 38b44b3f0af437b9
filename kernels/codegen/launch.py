"""Turns a template, its tensors and its uniforms into dispatches that a device can run."""

import math
import operator
import struct
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from tflite_gl.kernels.codegen import grids
from tflite_gl.kernels.codegen.accessors import COUNTER_UNIT
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.expressions import ExpressionWriter
from tflite_gl.kernels.codegen.grids import Grid
from tflite_gl.kernels.codegen.interface import ShaderInterface
from tflite_gl.kernels.codegen.parameters import Divisor, Parameter
from tflite_gl.kernels.codegen.shader import Shader
from tflite_gl.kernels.codegen.types import glsl_type, glsl_zero
from tflite_gl.kernels.logical.check import Check
from tflite_gl.kernels.logical.expression import Call, Expression, Result, terms
from tflite_gl.kernels.logical.tensor import DType, Shape, Tensor
from tflite_gl.kernels.storage import Storage, in_table
from tflite_gl.kernels.target import Target

_ORIGIN = struct.Struct("=3i")
_MAX_UNROLLED_CALLS = 12


@dataclass(frozen=True)
class Destination:
    """Describes where an operation's result goes: its epilogue, output tensor and device."""

    target: Target
    storages: Mapping[Tensor, Storage]
    result: Tensor
    """The shape and type of the kernel's result, before the epilogue is applied.

    `output` may have another shape, but it has the same texels in the same order.
    """
    epilogue: Expression
    output: Tensor
    check: Check | None = None

    def scratch(self, shape: Shape, dtype: DType) -> "Destination":
        """Returns a destination for a result that only this operation's later dispatches read."""
        tensor = Tensor(shape, dtype)
        return replace(self, result=tensor, epilogue=Result(dtype), output=tensor, check=None)


class Launch:
    """A builder that collects one shader's tensors, uniforms and expressions.

    Call `over` last, to get the dispatches.
    """

    def __init__(self, kernel: str, destination: Destination) -> None:
        self._kernel, self._destination = kernel, destination
        self.target = destination.target
        self.interface = ShaderInterface(self.target, destination.storages)
        self._functions: list[str] = []
        # The origin comes first, so that each part of a divided grid can replace it with its own.
        self.interface.parameters.add("origin", (0, 0, 0), constant=False)
        result, output = destination.result, destination.output
        storage = self.interface.storage_of(output)
        if result.channels != output.channels:
            storage = storage.reshaped(result)
        self.interface.write("output", output, storage)
        self.uniforms(slices=result.slices, channels=result.channels)
        if check := destination.check:
            self.interface.write("flag", check.flag, self.interface.storage_of(check.flag))

    def reads(self, **tensors: Tensor) -> "Launch":
        for name, tensor in tensors.items():
            self.interface.read(name, tensor)
        return self

    def reads_table(self, **tensors: Tensor) -> "Launch":
        """Binds weight tensors as shader inputs.

        A constant tensor gets a texture of exactly its own size, if the device's limits allow it.
        """
        for name, tensor in tensors.items():
            table = in_table(tensor, self.target.limits) if tensor.constant else None
            self.interface.read(name, tensor, table)
        return self

    def uniforms(self, **parameters: Parameter) -> "Launch":
        """Adds uniforms to the shader. They become constants if `Tuning.sizes` is "constants"."""
        for name, value in parameters.items():
            self.interface.parameters.add(name, value)
        return self

    def constants(self, **parameters: Parameter) -> "Launch":
        """Adds compile-time constants to the shader, which the driver's compiler can fold.

        Unlike a uniform, each distinct value needs a separate program.
        """
        for name, value in parameters.items():
            self.interface.parameters.add(name, value, constant=True)
        return self

    def function(
        self,
        name: str,
        root: Expression,
        grid: Tensor,
        *results: Result,
        fetches_ahead: bool = False,
    ) -> "Launch":
        """Defines a GLSL function `name` that evaluates the expression `root` at a texel of `grid`.

        The function takes `results` as extra parameters. expressions.py describes how to call it.
        """
        writer = ExpressionWriter(name, grid, self.interface)
        self._functions.append(writer.write(root, results, fetches_ahead=fetches_ahead))
        return self

    def over(
        self,
        grid: Grid,
        *,
        work: int = 16,
        work_group: Grid | None = None,
        shared_bytes: int = 0,
        wide: bool = False,
        **variant: Hashable,
    ) -> list[Dispatch]:
        """Returns the dispatches that run the shader's `compute` function at each point of `grid`.

        `work` estimates one invocation's multiply-adds. Pass `work_group` if the shader has
        barriers, and `wide` if neighbouring invocations gain from having the same y coordinate. The
        remaining keyword arguments are the template's variables.
        """
        target, result = self.target, self._destination.result
        self.function("epilogue", self._destination.epilogue, result, Result(result.dtype))
        if check := self._destination.check:
            self.function("condition", check.condition, Tensor((check.size,), check.flag.dtype))
            self.uniforms(checked_elements=check.size)
        # A line of invocations leaves the fewest lanes idle.
        is_flat = target.family.pays_for_idle_lanes and work_group is None
        if is_flat:
            self.uniforms(grid_x=Divisor(grid[0]), grid_y=Divisor(grid[1]))
            grid, group = (math.prod(grid), 1, 1), (target.group_size, 1, 1)
        else:
            group = work_group or grids.fitting_group(grid, target.group_size, wide=wide)
        self.uniforms(grid=grid)
        uniforms, output = self.interface.parameters.packed(), self._destination.output
        variant |= {
            "group_size": group,
            "is_flat": is_flat,
            "counter_unit": COUNTER_UNIT if target.family.hides_resets else None,
            "has_check": check is not None,
            "has_barriers": work_group is not None,
            "reduction_fan_in": target.family.reduction_fan_in,
            "copies_uniforms": target.family.has_slow_uniforms,
            "rolls_epilogue": target.family.compiles_slowly or _is_long(self._destination.epilogue),
            "uniform_vectors": len(uniforms) // 16,
            "parameters": tuple(self.interface.parameters.definitions),
            "definitions": "\n".join([*self.interface.definitions, *self._functions]),
            "has_spare_lanes": result.channels % 4 != 0 or target.family.compiles_slowly,
            "T": glsl_type(result.dtype),
            "zero": glsl_zero(result.dtype),
            "Output": glsl_type(output.dtype),
            "output_zero": glsl_zero(output.dtype),
        }
        shader = Shader(self._kernel, tuple(variant.items()))
        group_work = work * math.prod(group)
        affordable = max(target.family.dispatch_work // group_work, 1)
        counts = grids.group_counts(grid, group)
        return [
            Dispatch(
                shader,
                tuple(self.interface.bindings),
                _ORIGIN.pack(*map(operator.mul, first, group)) + uniforms[_ORIGIN.size :],
                groups,
                group,
                shared_bytes,
                group_work * math.prod(groups),
                continues=any(first),
                scalar_weights=tuple(self.interface.parameters.weights),
                offsets=tuple(self.interface.parameters.offsets),
            )
            for first, groups in grids.boxes(counts, affordable, target.limits.groups)
        ]


def _is_long(epilogue: Expression) -> bool:
    """Returns whether an epilogue has too many calls to be unrolled over a tile's results."""
    return sum(isinstance(term, Call) for term in terms(epilogue)) > _MAX_UNROLLED_CALLS
