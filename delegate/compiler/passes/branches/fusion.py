"""Merges parallel branches that do the same ops into one branch with concatenated channels.

The branches start at GEMMs that share an input, or at slices of one tensor's channels.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from tflite_gl.compiler.passes.branches.lockstep import Lockstep, channel_slice, kind_of_weights
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.constants import packed_texels
from tflite_gl.kernels.logical.expression import Lookup, Read, structure_of
from tflite_gl.kernels.logical.operations import Convolution, Elementwise, Gemm, MatMul
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.target import Target

# A larger GEMM fills any GPU alone, and packing such weights together would take much memory.
_MAX_JOINED_TEXELS = 2**22
_MAX_CONVERSIONS = 12


def join_branches(graph: Graph, target: Target) -> None:
    producers, readers, outputs = graph.producers(), graph.readers(), set(graph.outputs)
    places = {statement: place for place, statement in enumerate(graph.statements)}
    taken: set[Statement] = set()
    added = defaultdict[Statement, list[Statement]](list)
    for siblings in [*_channel_splits(graph), *_like_gemms(graph, producers, target)]:
        if taken.intersection(siblings):
            continue
        earliest = min(siblings, key=places.__getitem__)
        lockstep = Lockstep(siblings, earliest, readers, outputs, taken, target)
        # Matmuls are joined on a tie too, since a GEMV can take the leftover ops as its prologue.
        if lockstep.dispatches_saved() + isinstance(siblings[0].operation, MatMul) > 0:
            for group, statements in lockstep.apply(graph.declared):
                added[min(group, key=places.__getitem__)] += statements
                taken.update(group)
    if added:
        graph.statements = [new for old in graph.statements for new in (*added.get(old, ()), old)]


def _like_gemms(
    graph: Graph, producers: Mapping[Tensor, Statement], target: Target
) -> Iterator[list[Statement]]:
    """Yields groups of GEMMs that have the same input, and whose weights can be concatenated."""
    groups = defaultdict[Hashable, dict[Statement, Gemm]](dict)
    for statement in graph.statements:
        gemm = statement.operation
        if not isinstance(gemm, Convolution | MatMul):
            continue
        if gemm.weights.constant and gemm.weights.shape[0] == 1:
            window = gemm.window if isinstance(gemm, Convolution) else None
            scales = gemm.block_scales and (gemm.block_scales.rows, gemm.block_scales.dtype)
            weights = gemm.weights.shape[:-1], kind_of_weights(gemm.weights, target), scales
            source = gemm.source.shape, gemm.zero_point, _source_key(gemm.source, producers)
            groups[source, window, weights][statement] = gemm
    most = min(_MAX_JOINED_TEXELS, target.limits.tensor_texels // 2)
    for group in groups.values():
        # Each output must start on a texel boundary, or its readers would need a copy.
        whole = [each for each in group if each.output.channels % 4 == 0]
        siblings = whole + [each for each in group if each.output.channels % 4][:1]
        packed = sum(packed_texels(group[each].weights) for each in siblings)
        results = sum(each.output.texels for each in siblings)
        if len(siblings) > 1 and max(packed, results // 2) <= most:
            yield siblings


def _source_key(tensor: Tensor, producers: Mapping[Tensor, Statement]) -> Hashable:
    """Returns a key that is equal for tensors that are converted from one source in the same way.

    Each node reshapes or quantizes its input separately, so equal values are often in different
    tensors.
    """
    steps: list[Hashable] = []
    while tensor in producers and len(steps) < _MAX_CONVERSIONS:
        operation = producers[tensor].operation
        computed = [each for each in operation.inputs if each.constant is None]
        if not isinstance(operation, Elementwise) or len(computed) != 1:
            break
        if not (read := producers[tensor].copied) or read.views:
            steps.append(structure_of(operation.expression, _describe))
        tensor = computed[0]
    return tensor, *steps


def _describe(fetch: Read | Lookup) -> Hashable:
    constant = fetch.tensor.constant
    how = (fetch.views, fetch.fill_bits) if isinstance(fetch, Read) else None
    return constant and constant.key, how


def _channel_splits(graph: Graph) -> Iterator[list[Statement]]:
    """Yields groups of slices that together cover all of a tensor's channels."""
    slices = defaultdict[Tensor, dict[int, Statement]](dict)
    for statement in graph.statements:
        read, part = statement.copied, statement.output
        if read and len(read.views) == 1 and part.shape[:-1] == read.tensor.shape[:-1]:
            view = read.views[0].simplified()
            if view == channel_slice(read.tensor, view.offset, part.channels).simplified():
                slices[read.tensor][view.offset] = statement
    for whole, by_start in slices.items():
        siblings, start = [], 0
        while start in by_start:
            siblings.append(by_start[start])
            start += by_start[start].output.channels
        if len(siblings) > 1 and start == whole.channels and math.prod(whole.shape[:-1]) > 1:
            yield siblings
