"""Finds attention by its pattern: a matmul, a softmax, and another matmul."""

from dataclasses import replace

import numpy as np

from tflite_gl.compiler.passes.attention.kv_layout import find_kv_layout
from tflite_gl.compiler.passes.attention.softmax import mask_in, softmax_of
from tflite_gl.compiler.passes.budget import fits_one_shader
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.attention import MAX_DEPTH, MAX_KEYS, Attention
from tflite_gl.kernels.logical.constants import literal
from tflite_gl.kernels.logical.expression import (
    Call,
    Expression,
    Read,
    Result,
    rewrite_terms,
    trip_count,
)
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Elementwise, MatMul, Operation
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32, Array
from tflite_gl.kernels.logical.views import permuted
from tflite_gl.kernels.target import Target


def fuse_attention(graph: Graph, target: Target) -> None:
    """Replaces each softmax(QKᵀ)·V pattern with one `Attention` operation.

    Dead-code elimination then removes the original statements.
    """
    finder = _Finder(graph)
    for statement in graph.statements:
        if attention := finder.ending_in(statement):
            statement.fuse(finder.interleaved(attention, statement))


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._producers, self._readers = graph.producers(), graph.readers()
        self._fusable = graph.fusable_producers()

    def ending_in(self, last: Statement) -> Attention | None:
        if not (
            (mixing := _float_matmul(last.operation))
            and (weighing := self._fusable.get(mixing.source))
            and (softmax := softmax_of(weighing))
            and (first := self._fusable.get(softmax.scores))
            and (scoring := _float_matmul(first.operation))
            and not trip_count(first.epilogue)
        ):
            return None
        (_, rows, count), depth = mixing.source.shape, scoring.source.channels
        depths = depth, mixing.weights.channels
        is_whole = scoring.result().shape == mixing.source.shape and softmax.length == count
        if not is_whole or count > MAX_KEYS or any(n % 4 or n > MAX_DEPTH for n in depths):
            return None
        keys, key_starts = find_kv_layout(scoring.weights, self._producers, are_keys=True)
        values, value_starts = find_kv_layout(mixing.weights, self._producers, are_keys=False)
        starts = np.concatenate([key_starts, value_starts], axis=1)
        sharing = _heads_sharing(starts)
        attention = Attention(
            queries=Read(scoring.source),
            scores=_scaled(first.epilogue, keys.scale),
            mask=mask_in(first.epilogue),
            keys=keys,
            values=values,
            starts=literal(starts[::sharing].astype(INT32)),
            rows=rows * sharing,
            key_count=count,
            beta=softmax.beta,
        )
        if not fits_one_shader(replace(last, operation=attention)):
            return None
        return attention

    def interleaved(self, attention: Attention, statement: Statement) -> Attention:
        """Returns the attention with a following transpose of heads and tokens fused into it.

        The attention is returned unchanged unless such a transpose is its only reader.
        """
        output, depth = statement.output, attention.values.depth
        if output not in self._fusable or not isinstance(statement.epilogue, Result):
            return attention
        (reader,) = self._readers[output]
        if (read := reader.copied) is None or len(read.views) != 1:
            return attention
        view = read.views[0].simplified()
        if len(view.axes) < 3:
            return attention
        tokens, heads = (axis.size for axis in view.axes[-3:-1])
        shape = (output.size // (heads * tokens * depth), heads, tokens, depth)
        if view != permuted(shape, (0, 2, 1, 3)).simplified() or view.size != output.size:
            return attention
        reader.fuse(Elementwise(Read(output), reader.output.shape))
        statement.absorbed.append(reader)
        return replace(attention, interleaving=(heads, tokens))


def _float_matmul(operation: Operation) -> MatMul | None:
    if not isinstance(operation, MatMul) or operation.block_scales:
        return None
    return operation if operation.source.dtype == operation.weights.dtype == FLOAT32 else None


def _heads_sharing(starts: Array) -> int:
    """Returns how many consecutive query heads share one key/value head, as in GQA."""
    same = int(np.cumprod((starts == starts[0]).all(axis=1)).sum())
    return same if np.array_equal(starts[::same].repeat(same, axis=0), starts) else 1


def _scaled(scores: Expression, factor: float) -> Expression:
    def rewrite(term: Expression) -> Expression:
        if not isinstance(term, Result) or factor == 1:
            return term
        return Call(Function.MULTIPLY, (term, Read(literal(np.asarray(factor, FLOAT32)))), FLOAT32)

    return rewrite_terms(scores, rewrite)
