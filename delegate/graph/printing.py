"""Writes a graph as text, with one line for each statement.

    t2: float32[1, 8] = clip(add(MatMul(source=t0, weights=int8[1, 4, 8]), t1), 0, 6)  # nodes

A constant shows only its type and shape, unless it is one number. A view follows its tensor as
`{size:stride, ... +offset}`, with `[low, high)` after an axis that has padding. A term that is used
twice is named where it first appears, as in `(v0 := add(t0, t1))`. `finite(x)` is the clip to
all finite floats that ends an op with no activation.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import MISSING, fields, is_dataclass

from tflite_gl.kernels.logical.bounds import unclipped
from tflite_gl.kernels.logical.expression import Call, Expression, Lookup, Read, Result, terms
from tflite_gl.kernels.logical.operations import Elementwise, Operation
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.logical.views import View

_MAX_NODES = 4


class Printer:
    """Writes the lines of one graph, and numbers its tensors in the order of their first use."""

    def __init__(self) -> None:
        self._names: dict[Tensor, str] = {}

    def input(self, tensor: Tensor) -> str:
        return f"{self._tensor(tensor)}: {_type_of(tensor)} = input"

    def outputs(self, tensors: Sequence[Tensor]) -> str:
        return f"return {', '.join(map(self._tensor, tensors))}"

    def statement(
        self, output: Tensor, operation: Operation, epilogue: Expression, nodes: Sequence[str]
    ) -> str:
        shown = operation.expression if isinstance(operation, Elementwise) else operation
        value = self._expression(epilogue, self._field(shown))
        more = f" and {len(nodes) - _MAX_NODES} more" if len(nodes) > _MAX_NODES else ""
        comment = ", ".join(nodes[:_MAX_NODES]) + more
        return f"{self._tensor(output)}: {_type_of(output)} = {value}  # {comment}"

    def _tensor(self, tensor: Tensor) -> str:
        if tensor.constant is None:
            return self._names.setdefault(tensor, f"t{len(self._names)}")
        return f"{tensor.constant.values()[0]:.6g}" if tensor.size == 1 else _type_of(tensor)

    def _field(self, value: object) -> str:
        """Formats an operation or one of its fields, omitting fields that have default values."""
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, Expression):
            return self._expression(value, "result")
        if is_dataclass(value):
            given = [(f.name, getattr(value, f.name), f.default) for f in fields(value)]
            named = [(name, v) for name, v, default in given if default is MISSING or v != default]
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            named = list(value._asdict().items())
        elif isinstance(value, tuple):
            return f"({', '.join(map(self._field, value))})"
        else:
            return str(value)
        return f"{type(value).__name__}({', '.join(f'{n}={self._field(v)}' for n, v in named)})"

    def _expression(self, root: Expression, result: str) -> str:
        """Formats an expression. `result` is the text of the value that an epilogue applies to."""
        calls = (term for term in terms(root) if isinstance(term, Call))
        uses = Counter(argument for call in calls for argument in call.arguments)
        names: dict[Expression, str] = {}

        def write(term: Expression) -> str:
            if term in names:
                return names[term]
            if isinstance(term, Read):
                views = () if term.is_scalar else term.views
                return self._tensor(term.tensor) + "".join(map(_view, views))
            if isinstance(term, Result):
                text = result if term.name == "result" else term.name
            elif isinstance(term, Lookup):
                text = f"lookup({self._tensor(term.tensor)}, {write(term.index)})"
            elif (inner := unclipped(term)) is not term:
                text = f"finite({write(inner)})"
            else:
                text = f"{term.function.value}({', '.join(map(write, term.arguments))})"
            if uses[term] < 2 or text.isidentifier():
                return text
            names[term] = f"v{len(names)}"
            return f"({names[term]} := {text})"

        return write(root)


def _type_of(tensor: Tensor) -> str:
    bits = tensor.constant and tensor.constant.narrow_bits
    return f"{f'int{bits}' if bits else tensor.dtype}{list(tensor.shape)}"


def _view(view: View) -> str:
    axes = (
        f"{axis.size}:{axis.stride}" + f"[{axis.low}, {axis.high})" * axis.padded
        for axis in view.simplified().axes
    )
    return "{" + (", ".join(axes) + f" {view.offset:+}" * bool(view.offset)).strip() + "}"
