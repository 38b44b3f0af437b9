"""Registers visitors in a table, and routes each node to its visitor."""

import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tflite_gl.abi.builtins import BUILTIN_NAMES
from tflite_gl.abi.model import OMITTED, NodeInfo, TensorInfo
from tflite_gl.dispatcher.emulated_types import EMULATING_OPS, EmulatingNode
from tflite_gl.dispatcher.node import Float16Node, InliningBudget, Node, Scope
from tflite_gl.errors import DelegateError, TooLargeError, UnsupportedError, require
from tflite_gl.graph.value import CapacityError, Value
from tflite_gl.kernels.logical.tensor import DType

FLOAT = "float32"
FLOATS = "float32 float16"
QUANTIZED = "int8 uint8 int16"
COMPLEX = "complex64"
ANY_REAL = "float32 float16 int8 uint8 int16 uint16 int32 uint32 int64 bool"
ANY_TYPE = f"{ANY_REAL} {COMPLEX}"
MANY = sys.maxsize

Visit = Callable[[Node], Value | Sequence[Value]]
V = TypeVar("V", bound=Visit)


@dataclass(frozen=True)
class Visitor:
    visit: Visit
    types: tuple[str, ...]
    typed_input: int | None
    inputs: range
    max_version: int
    limits: str
    weights: tuple[int, ...]
    decodes: bool


VISITORS: dict[str, Visitor] = {}


def visits(
    ops: str,
    types: str,
    *,
    inputs: int | tuple[int, int] = 1,
    typed_input: int | None = 0,
    weights: Sequence[int] = (),
    decodes: bool = False,
    custom: bool = False,
    max_version: int = 1,
    limits: str = "",
) -> Callable[[V], V]:
    """Registers a visitor, which returns its node's outputs. docs/operators.md is made from this.

    `types` lists the supported types of the input at `typed_input`, or of the first output if that
    is None. `inputs` is the number of inputs, or their minimum and maximum. `weights` lists the
    positions of the inputs that are weights. `decodes` marks an op that unpacks stored weights for
    other nodes. An op that is not a builtin needs `custom`, so that a misspelt name is an error.
    """
    least, most = (inputs, inputs) if isinstance(inputs, int) else inputs

    if unknown := set(types.split()) - set(ANY_TYPE.split()):
        raise ValueError(f"there are no types named {sorted(unknown)}")

    def register(visit: V) -> V:
        for op in ops.split():
            if (op in BUILTIN_NAMES) == custom:
                raise ValueError(
                    f"there is {'already a' if custom else 'no'} builtin op named {op}"
                )
            if op in VISITORS:
                raise ValueError(f"{op} has a visitor already")
            VISITORS[op] = Visitor(
                visit,
                types=tuple(types.split()),
                typed_input=typed_input,
                inputs=range(least, most + 1),
                max_version=max_version,
                limits=limits,
                weights=tuple(weights),
                decodes=decodes,
            )
        return visit

    return register


def weights_of(op: str) -> tuple[int, ...]:
    """Returns the positions of the inputs that an op takes as weights, which may be quantized."""
    return VISITORS[op].weights if op in VISITORS else ()


def decodes_weights(op: str) -> bool:
    return op in VISITORS and VISITORS[op].decodes


class VisitorError(UnsupportedError):
    """A visitor raised an unexpected exception. That is a bug in tflite-gl, not in the model."""

    def __init__(self, cause: Exception) -> None:
        frame = traceback.extract_tb(cause.__traceback__)[-1]
        super().__init__(
            f"a bug in tflite-gl, not in the model; please report it ({type(cause).__name__} "
            f"at {Path(frame.filename).name}:{frame.lineno}: {cause})"
        )


@functools.cache
def _name_of(dtype: DType) -> str:
    """Returns a type's name. It is cached, because NumPy rebuilds the string at each access."""
    return dtype.name


def _typed_tensor(node: Node, visitor: Visitor) -> TensorInfo:
    return node.output if visitor.typed_input is None else node.input_info(visitor.typed_input)


def _computes_in_float16(node: Node, visitor: Visitor) -> bool:
    return any(t.type_name == "float16" for t in (_typed_tensor(node, visitor), *node.outputs))


def visit_node(info: NodeInfo, scope: Scope) -> None:
    """Adds a node to the scope's graph, or refuses it with UnsupportedError or VisitorError.

    Any other DelegateError rejects the whole model.
    """
    visitor = VISITORS.get(info.op)
    if visitor is None:
        raise UnsupportedError("there is no GPU kernel for this operator")
    require(info.version <= visitor.max_version, f"version {info.version} is not supported")
    require(len(info.inputs) in visitor.inputs, f"it has {len(info.inputs)} inputs")
    node, types = Node(info, scope), visitor.types
    if info.op in EMULATING_OPS:
        node = EmulatingNode(info, scope)
    elif FLOAT in types and "float16" not in types and _computes_in_float16(node, visitor):
        node, types = Float16Node(info, scope), (*types, "float16")
    if visitor.types and COMPLEX not in visitor.types:
        given = (scope.tensor(index) for index in info.inputs if index != OMITTED)
        require(all(t.type_name != COMPLEX for t in given), f"type {COMPLEX} is not supported")
    if visitor.types:
        typed = _typed_tensor(node, visitor)
        name = typed.type_name if typed.dtype is None else _name_of(typed.dtype)
        require(name in types, f"type {name} is not supported")
    scope.builder.source = str(scope.caller or info)
    if scope.caller is None:
        scope.budget = InliningBudget()
    try:
        results = visitor.visit(node)
    except CapacityError as error:
        subject = node.outputs[0] if node.outputs else "its input"
        raise TooLargeError(f"{subject} is too large: {error}") from None
    except DelegateError:
        raise
    except MemoryError:
        raise UnsupportedError("its tensors are too large for this computer's memory") from None
    except Exception as error:
        raise VisitorError(error) from error
    node.finish([results] if isinstance(results, Value) else results)
