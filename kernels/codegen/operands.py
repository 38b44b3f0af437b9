"""Turns an expression into the steps and operand readers that expression.glsl writes out."""

from typing import Literal, NamedTuple

import numpy as np

from tflite_gl.kernels.codegen.bindings import Bindings, glsl_type
from tflite_gl.kernels.codegen.parameters import Divisor, Parameter
from tflite_gl.kernels.layout import same_texels
from tflite_gl.kernels.logical.expression import Call, Expression, Lookup, Read, Result, terms
from tflite_gl.kernels.logical.tensor import BOOL, DType, Tensor
from tflite_gl.kernels.logical.views import View

Mode = Literal["uniform", "channel", "texels", "rows", "element", "lanes", "table"]


class Operand(NamedTuple):
    name: str
    variable: str
    type: str
    mode: Mode
    tensor: str = ""
    view_ranks: tuple[int, ...] = ()
    padded: bool = False
    lanes: int = 4


class Step(NamedTuple):
    variable: str
    type: str
    function: str
    arguments: tuple[str, ...]
    narrow_to: str = ""


class Function(NamedTuple):
    name: str
    type: str
    result_type: str
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    value: str


def _addressing(read: Read, grid: Tensor) -> tuple[Mode, list[View]]:
    """The cheapest way to fill a texel of `grid`, and the views in the units of that way."""
    source, channels = read.tensor, grid.channels

    def in_units(unit: int) -> list[View] | None:
        views = [scaled for view in read.views if (scaled := view.in_units(unit)) is not None]
        return views if len(views) == len(read.views) else None

    rows = in_units(channels) if source.channels == channels else None
    if rows is not None and source.rows == 1 and not read.padded:
        return "channel", []
    if not read.views and same_texels(source, grid):
        return "texels", []
    if rows is not None:
        return "rows", rows
    if source.channels % 4 == channels % 4 == 0 and (texels := in_units(4)) is not None:
        return "texels", texels
    views = [view.simplified() for view in read.views]
    if channels == 1 or (views and _repeats_across_lanes(views[0], channels)):
        return "element", views
    return "lanes", views


def _repeats_across_lanes(view: View, channels: int) -> bool:
    last = view.axes[-1]
    whole_texels = last.size % channels == 0 or last.size % 4 == channels % 4 == 0
    return last.stride == 0 and not last.padded and whole_texels


class FunctionBuilder:
    """Describes one expression over the texels of `grid`, and gathers what it needs."""

    def __init__(
        self, name: str, grid: Tensor, bindings: Bindings, parameters: dict[str, Parameter]
    ) -> None:
        self._name, self._grid = name, grid
        self._bindings, self._parameters = bindings, parameters
        self._operands: list[Operand] = []
        parameters[f"{name}_slices"] = Divisor(grid.slices)
        parameters[f"{name}_channels"] = grid.channels

    def build(self, root: Expression, result: DType | None = None) -> Function:
        variables: dict[Expression, str] = {}
        steps = []
        for number, term in enumerate(terms(root)):
            variable = variables[term] = "result" if isinstance(term, Result) else f"v{number}"
            kind = glsl_type(term.dtype)
            if isinstance(term, Read):
                self._add_read(term, variable)
            elif isinstance(term, Lookup):
                table = self._add_table(term.tensor)
                steps.append(Step(variable, kind, table, (variables[term.index],)))
            elif isinstance(term, Call):
                arguments = tuple(variables[argument] for argument in term.arguments)
                narrow = term.dtype.name if term.dtype.itemsize < 4 and term.dtype != BOOL else ""
                steps.append(Step(variable, kind, term.function.value, arguments, narrow))
        return Function(
            self._name,
            glsl_type(root.dtype),
            "" if result is None else glsl_type(result),
            tuple(self._operands),
            tuple(steps),
            variables[root],
        )

    def _next_name(self) -> str:
        return f"{self._name}_operand{len(self._operands)}"

    def _add_table(self, table: Tensor) -> str:
        name = self._next_name()
        self._parameters[f"{name}_channels"] = Divisor(table.channels)
        self._parameters[f"{name}_last"] = table.size - 1
        tensor = self._bindings.name_of(table)
        self._operands.append(Operand(name, "", glsl_type(table.dtype), "table", tensor))
        return name

    def _add_read(self, read: Read, variable: str) -> None:
        name, kind = self._next_name(), glsl_type(read.dtype)
        if read.is_scalar:
            self._parameters[name] = np.asarray(read.tensor.data)
            self._operands.append(Operand(name, variable, kind, "uniform"))
            return
        mode, views = _addressing(read, self._grid)
        for number, view in enumerate(views):
            self._parameters[f"{name}_view{number}_offset"] = view.offset
            for position, axis in enumerate(view.axes):
                self._parameters[f"{name}_view{number}_axis{position}"] = axis
        if read.padded:
            self._parameters[f"{name}_fill"] = np.asarray(read.fill, read.dtype)
        if mode in ("element", "lanes"):
            self._parameters[f"{name}_channels"] = Divisor(read.tensor.channels)
        tensor = self._bindings.name_of(read.tensor)
        ranks = tuple(len(view.axes) for view in views)
        lanes = min(self._grid.channels, 4) if mode == "lanes" else 4
        self._operands.append(
            Operand(name, variable, kind, mode, tensor, ranks, read.padded, lanes)
        )
