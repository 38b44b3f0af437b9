"""Emulates bfloat16 and float64 tensors as float32, between two CASTs.

float32 holds every bfloat16 value, and every float64 value that was cast from a narrower float. An
emulated tensor's bytes differ from what the runtime expects, so it must never be an input or an
output of a partition.
"""

from dataclasses import replace

from tflite_gl.abi.model import NodeInfo, TensorInfo
from tflite_gl.dispatcher.node import Node, Scope
from tflite_gl.errors import require
from tflite_gl.kernels.logical.tensor import FLOAT32

EMULATED_TYPES = frozenset(("bfloat16", "float64"))
EMULATING_OPS = frozenset(
    "CAST RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE BROADCAST_TO".split()
)
"""The ops that may read or write an emulated type. Apart from CAST, they only move elements."""


def only_between_casts(tensor: TensorInfo) -> str:
    """Returns the refusal message for an emulated tensor that would enter or leave a partition."""
    return f"type {tensor.type_name} is only supported between two CASTs on the GPU"


class EmulatingNode(Node):
    """Shows a node's bfloat16 and float64 tensors to its visitor as float32."""

    def __init__(self, info: NodeInfo, scope: Scope) -> None:
        super().__init__(info, scope)
        self.outputs = list(map(_as_float32, self.outputs))

    def input_info(self, position: int) -> TensorInfo:
        info = super().input_info(position)
        if info.type_name in EMULATED_TYPES:
            # A node with one computed input is always in the same partition as its producer.
            others = self.info.inputs[1:]
            is_alone = position == 0 and all(self.scope.tensor(i).constant for i in others)
            require(is_alone and info.index in self.scope.values, only_between_casts(info))
        return _as_float32(info)


def _as_float32(info: TensorInfo) -> TensorInfo:
    return replace(info, dtype=FLOAT32) if info.type_name in EMULATED_TYPES else info
