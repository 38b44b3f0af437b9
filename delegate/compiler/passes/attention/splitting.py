"""Splits attention along its keys (flash decoding) if its few queries would leave the GPU idle."""

from dataclasses import replace

from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.attention import Attention, AttentionJoin
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.attention import MIN_PART_KEYS
from tflite_gl.kernels.target import Target

# With fewer keys than this, the join would cost more than the split saves.
_MIN_KEYS = 512


def split_attention(graph: Graph, target: Target) -> None:
    statements = []
    for statement in graph.statements:
        attention = statement.operation
        if isinstance(attention, Attention) and (parts := _parts_for(attention, target)) > 1:
            split = replace(attention, parts=parts)
            first = Statement.of(split, split.result(), statement.origin)
            first.absorbed = statement.absorbed.copy()
            statement.fuse(AttentionJoin(first.output, attention.beta))
            statements.append(first)
        statements.append(statement)
    graph.statements = statements


def _parts_for(attention: Attention, target: Target) -> int:
    tuning = target.tuning
    if target.family.has_slow_barriers or attention.key_count < _MIN_KEYS:
        return 1
    groups = attention.starts.rows * ceil_div(attention.rows, tuning.attention_queries)
    return min(ceil_div(target.busy_groups, groups), attention.key_count // MIN_PART_KEYS)
