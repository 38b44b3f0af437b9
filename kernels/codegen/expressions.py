"""Writes an elementwise expression as a GLSL function of a row and a slice.

An expression `f` becomes `f_begin(slice)`, which fetches what all rows of that slice share, and
`f(row, slice)`, which also takes each of the kernel's own results that it may use.

A kernel that fetches ahead calls `f(f_fetch(row, slice))` instead, in two steps. It can then start
the fetches for several texels before it computes any of them.
"""

from collections.abc import Sequence

import numpy as np

from tflite_gl.kernels.codegen.addressing import Addressing, addressing
from tflite_gl.kernels.codegen.interface import ShaderInterface
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.codegen.types import glsl_type, glsl_zero
from tflite_gl.kernels.logical.expression import Call, Expression, Lookup, Read, Result, terms
from tflite_gl.kernels.logical.tensor import BOOL, Tensor
from tflite_gl.kernels.logical.views import View


def function(signature: str, lines: Sequence[str]) -> str:
    return f"{signature} {{\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


class ExpressionWriter:
    """Writes the GLSL for one expression, which is evaluated at each texel of `grid`."""

    def __init__(self, name: str, grid: Tensor, interface: ShaderInterface) -> None:
        self._name, self._grid, self._interface = name, grid, interface
        self._number = interface.parameters.add
        self._definitions: list[str] = []
        self._beginning: list[str] = []

    def write(self, root: Expression, results: Sequence[Result], *, fetches_ahead: bool) -> str:
        variables: dict[Expression, str] = {}
        operands: dict[str, str] = {}
        lines: list[str] = []
        for term in terms(root):
            if isinstance(term, Result):
                variables[term] = term.name
                continue
            variable = variables[term] = f"v{len(lines)}"
            name, declared = f"{self._name}_{variable}", f"{glsl_type(term.dtype)} {variable}"
            if isinstance(term, Read):
                value = self._read(name, term)
                if fetches_ahead and not term.is_scalar:
                    operands[declared], value = value, f"operands.{variable}"
            elif isinstance(term, Lookup):
                value = f"{self._table(name, term.tensor)}({variables[term.index]})"
            else:
                value = _call(term, [variables[argument] for argument in term.arguments])
            lines.append(f"{declared} = {value};")
        self._definitions.append(function(f"void {self._name}_begin(int slice)", self._beginning))
        first = self._define_fetch(operands) if fetches_ahead else "int row, int slice"
        given = "".join(f", {glsl_type(result.dtype)} {result.name}" for result in results)
        signature = f"{glsl_type(root.dtype)} {self._name}({first}{given})"
        body = function(signature, [*lines, f"return {variables[root]};"])
        return "".join([*self._definitions, body])

    def _define_fetch(self, operands: dict[str, str]) -> str:
        """Defines the GLSL function `<name>_fetch`, and the struct of operands that it returns.

        Returns the declaration of the parameter by which the expression's function takes that
        struct.
        """
        # GLSL allows no empty struct.
        struct, operands = f"{self._name}_Operands", operands or {"int unused": "0"}
        members = " ".join(f"{declared};" for declared in operands)
        signature = f"{struct} {self._name}_fetch(int row, int slice)"
        fetch = function(signature, [f"return {struct}({', '.join(operands.values())});"])
        self._definitions += [f"struct {struct} {{ {members} }};\n", fetch]
        return f"{struct} operands"

    def _read(self, name: str, read: Read) -> str:
        """Returns the GLSL for a read's value at `row` and `slice`."""
        if read.is_scalar:
            return f"splat({self._interface.parameters.add_scalar(name, read.tensor)})"
        way, views = addressing(read, self._grid)
        kind, load = glsl_type(read.dtype), f"load_{self._interface.name_of(read.tensor)}"
        if way is Addressing.CHANNEL:
            self._definitions.append(f"{kind} {name};\n")
            self._beginning.append(f"{name} = {load}(0, slice);")
            return name
        is_plain = way is Addressing.ROWS and not views
        # This form lets a residual share its program with one that has fewer channels.
        if way is Addressing.NARROWER or (is_plain and self._interface.family.compiles_slowly):
            last = self._number(f"{name}_last", read.tensor.slices - 1)
            value = f"{load}(row, min(slice, {last}))"
            lines = [f"{kind} value = {value};"]
            lines.append(f"return slice <= {last} ? value : {glsl_zero(read.dtype)};")
        elif way is Addressing.ROWS:
            lines = ["int index = row;", *self._follow(name, views)]
            lines.append(self._give(name, read, f"{load}(index, slice)"))
        elif way is Addressing.TEXELS:
            lines = self._by_texel(name, read, views)
        else:
            lines = self._by_element(name, read, way, views)
        self._definitions.append(function(f"{kind} {name}(int row, int slice)", lines))
        return f"{name}(row, slice)"

    def _by_texel(self, name: str, read: Read, views: list[View]) -> list[str]:
        source, load = read.tensor, f"load_{self._interface.name_of(read.tensor)}"
        slices = self._number(f"{name}_slices", self._grid.slices)
        lines = [f"int index = row * {slices} + slice;", *self._follow(name, views)]
        if self._interface.storage_of(source).is_unbroken(source):
            return [*lines, self._give(name, read, f"{load}(0, index)")]
        width = self._number(f"{name}_width", Divisor(source.slices, source.texels))
        lines.append(f"slice = pop_coordinate(index, {width});")
        return [*lines, self._give(name, read, f"{load}(index, slice)")]

    def _by_element(self, name: str, read: Read, way: Addressing, views: list[View]) -> list[str]:
        element = self._element_reader(name, read, views)
        channels = self._number(f"{name}_channels", self._grid.channels)
        if way is Addressing.ELEMENT:
            return [f"return {element}(row * {channels} + slice * 4);"]
        count = min(self._grid.channels, 4)
        lanes = ", ".join(f"lane{lane if lane < count else 0}" for lane in range(4))
        return [
            f"ivec4 index = row * {channels} + min(slice * 4 + ivec4(0, 1, 2, 3), {channels} - 1);",
            *(f"{glsl_type(read.dtype)} lane{n} = {element}(index[{n}]);" for n in range(count)),
            f"return interleave({lanes});",
        ]

    def _table(self, name: str, table: Tensor) -> str:
        element = self._element_reader(name, Read(table), [])
        lanes = ", ".join(f"{element}(index.{lane})" for lane in "xyzw")
        last = self._number(f"{name}_last", table.size - 1)
        lines = [f"index = clamp(index, 0, {last});", f"return interleave({lanes});"]
        self._definitions.append(function(f"{glsl_type(table.dtype)} {name}(ivec4 index)", lines))
        return name

    def _element_reader(self, name: str, read: Read, views: list[View]) -> str:
        """Defines a GLSL function that returns the element at a flat index, in every lane."""
        source, lines = self._interface.name_of(read.tensor), self._follow(name, views)
        width = self._number(f"{name}_width", Divisor(read.tensor.channels, read.tensor.size))
        lines.append(f"int channel = pop_coordinate(index, {width});")
        value = f"spread(load_{source}(index, channel >> 2), channel & 3)"
        lines.append(self._give(name, read, value))
        signature = f"{glsl_type(read.dtype)} {name}_element(int index)"
        self._definitions.append(function(signature, lines))
        return f"{name}_element"

    def _follow(self, name: str, views: list[View]) -> list[str]:
        """Returns GLSL statements that map the variable `index` through each view in turn.

        If the index falls in a view's padding, they set it to 0 and set `inside` to false.
        """
        lines = ["bool inside = true;", "int position;"] if views else []
        for number, view in enumerate(views):
            lines.append(f"position = {self._number(f'{name}_view{number}', view.offset)};")
            for place, axis in reversed(list(enumerate(view.axes))):
                known, coordinate = f"{name}_view{number}_axis{place}", "index"
                if place:
                    size = self._number(f"{known}_size", Divisor(axis.size, view.size))
                    coordinate = f"pop_coordinate(index, {size})"
                if axis.padded:
                    span = self._number(known, (axis.stride, axis.low, axis.high))
                    lines.append(f"position += step_along({span}, {coordinate}, inside);")
                else:
                    lines.append(f"position += {coordinate} * {self._number(known, axis.stride)};")
            lines.append(f"index = {'inside ? position : 0' if view.padded else 'position'};")
        return lines

    def _give(self, name: str, read: Read, value: str) -> str:
        if not read.padded or read.fill is None:
            return f"return {value};"
        fill = self._number(f"{name}_fill", np.asarray(read.fill, read.dtype))
        return f"return pick(bvec4(inside), {value}, splat({fill}));"


def _call(call: Call, arguments: list[str]) -> str:
    text = f"{call.function.value}({', '.join(arguments)})"
    is_narrow = call.dtype.itemsize < 4 and call.dtype != BOOL
    return f"as_{call.dtype.name}({text})" if is_narrow else text
