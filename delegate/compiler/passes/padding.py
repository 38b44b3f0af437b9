"""Folds a spatial PAD into the window of the convolution that reads it."""

from dataclasses import replace

from tflite_gl.graph.statements import Graph
from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.operations import Convolution, Depthwise
from tflite_gl.kernels.logical.tensor import Shape, Tensor
from tflite_gl.kernels.logical.views import strides_of
from tflite_gl.kernels.target import Target


def fold_padding(graph: Graph, target: Target) -> None:
    producers = graph.producers()
    for statement in graph.statements:
        operation = statement.operation
        if not isinstance(operation, Convolution | Depthwise) or operation.source not in producers:
            continue
        producer, window = producers[operation.source], operation.window
        read = producer.copied
        if read is None or read.fill != operation.zero_point:
            continue
        if before := _spatial_padding(read, producer.output, len(window.size)):
            padding = tuple(a + b for a, b in zip(window.padding, before, strict=True))
            window = replace(window, padding=padding)
            statement.fuse(replace(operation, source=read.tensor, window=window))


def _spatial_padding(read: Read, padded: Tensor, spatial_rank: int) -> Shape | None:
    """Returns the padding before each spatial axis, or None if the read does anything else."""
    if len(read.views) != 1:
        return None
    (axes, offset), source = read.views[0], read.tensor.shape
    spatial = range(1, spatial_rank + 1)
    is_border = (
        tuple(axis.size for axis in axes) == padded.shape
        and tuple(axis.high - axis.low for axis in axes) == source
        and [axis.stride for axis in axes] == strides_of(source)
        and offset == -sum(axis.low * axis.stride for axis in axes)
        and not any(axis.padded for number, axis in enumerate(axes) if number not in spatial)
    )
    return tuple(axes[number].low for number in spatial) if is_border else None
