"""Builds the composite ops that the stock runtimes recognize by name, ignoring their bodies.

Some converters wrote a wrong body for these ops, which goes unnoticed on the CPU. Adding the
delegate must not change the answer, so the delegate goes by the name too.
"""

import math
from dataclasses import dataclass

from tflite_gl.abi.named_options import read_named
from tflite_gl.abi.options import CompositeOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.errors import require_fit
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import FLOAT32
from tflite_gl.numerics.attention import attend


@dataclass(frozen=True)
class _AttentionAttributes:
    scale: float = math.nan
    logit_cap: float = math.nan


def build_by_name(node: Node) -> Value | None:
    """Builds a composite op that XNNPACK recognizes by name, or returns None for any other."""
    options = node.options(CompositeOptions)
    if options.name != b"odml.scaled_dot_product_attention" or not _is_plain_attention(node):
        return None
    queries, keys, values, *masks = node.inputs
    (batch, _, heads, depth), (_, key_count, key_heads, _) = queries.shape, keys.shape
    require_fit(
        keys.shape == values.shape == (batch, key_count, key_heads, depth)
        and heads % key_heads == 0,
        "its inputs' shapes do not match",
    )
    mask = masks[0] if masks else None
    given = read_named(_AttentionAttributes, options.attributes)
    scale = depth**-0.5 if math.isnan(given.scale) else given.scale
    cap = None if math.isnan(given.logit_cap) else given.logit_cap
    return attend(queries, keys, values, mask, scale, cap)


def _is_plain_attention(node: Node) -> bool:
    """Returns whether the node has the types and the layout that XNNPACK's attention takes."""
    count = len(node.info.inputs)
    if count not in (3, 4) or len(node.outputs) != 1 or not all(map(node.has_input, range(count))):
        return False
    queries, keys, values, *masks = inputs = node.inputs
    return (
        node.output.dtype == FLOAT32
        and all(each.dtype == FLOAT32 for each in inputs)
        and all(each.rank == 4 and each.size for each in (queries, keys, values))
        and queries.shape[-1] == keys.shape[-1] == values.shape[-1]
        and all(mask.shape[-1:] == keys.shape[1:2] for mask in masks)
    )
