"""Eliminates common subexpressions, such as rotary angles and masks that each layer recomputes.

This runs after elementwise fusion, because a second reader can keep a value from being inlined.
"""

from collections.abc import Hashable

from tflite_gl.graph.statements import Graph
from tflite_gl.kernels.logical.expression import Lookup, Read, structure_of
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.target import Target


def merge_duplicates(graph: Graph, target: Target) -> None:
    firsts: dict[Hashable, Tensor] = {}
    same: dict[Tensor, Tensor] = {}

    def describe(fetch: Read | Lookup) -> Hashable:
        tensor = fetch.tensor
        which: Hashable = same.get(tensor, tensor)
        if constant := tensor.constant:
            which = constant.values().tobytes() if tensor.size == 1 else constant.key
        return which, (fetch.views, fetch.fill_bits) if isinstance(fetch, Read) else None

    for statement in graph.statements:
        operation, output = statement.operation, statement.output
        if isinstance(operation, Elementwise):
            key = output.shape, structure_of(operation.expression, describe)
            same[output] = firsts.setdefault(key, output)
            # A copy is left alone, since placement may remove it altogether.
            if same[output] is not output and not statement.copied:
                statement.fuse(Elementwise(Read(same[output]), output.shape))
