"""Visitors turn TFLite's nodes into our graph. Related operators share a file.

A visitor both decides whether its node is supported and builds it, so a node is never claimed and
then found unsupported. It refuses by raising UnsupportedError with the reason.
"""

from tflite_gl.dispatcher.host_ops import HOST_OPS
from tflite_gl.dispatcher.table import (
    VISITORS,
    VisitorError,
    decodes_weights,
    visit_node,
    weights_of,
)
from tflite_gl.visitors import (
    activation,
    arithmetic,
    comparison,
    control_flow,
    conversion,
    convolution,
    indexing,
    landmarks,
    language,
    lstm,
    matrix,
    mediapipe,
    normalization,
    pooling,
    rearranging,
    recurrent,
    reduction,
    resizing,
    scattering,
    shapes,
    slicing,
    spectra,
    stablehlo,
    unary,
    variables,
)

VISITOR_MODULES = (
    *(convolution, matrix, pooling, resizing, activation, normalization, arithmetic, unary),
    *(comparison, conversion, reduction, shapes, rearranging, slicing, indexing, scattering),
    *(spectra, lstm, recurrent, variables, control_flow, stablehlo, mediapipe, landmarks),
    language,
)

__all__ = [
    "HOST_OPS",
    "VISITORS",
    "VISITOR_MODULES",
    "VisitorError",
    "decodes_weights",
    "visit_node",
    "weights_of",
]
