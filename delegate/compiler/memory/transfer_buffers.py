"""Moves a run's inputs and outputs through two storage buffers, which shaders read and write.

This is cheaper than textures, for which each upload and read-back costs the driver a staging buffer
and a render batch.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from tflite_gl.compiler.schedule import Boundary
from tflite_gl.graph.statements import Graph, Origin, Statement
from tflite_gl.kernels.logical.images import ImageToTensor
from tflite_gl.kernels.logical.operations import (
    Concatenation,
    Elementwise,
    Embedding,
    Gather,
    Reduce,
    Update,
)
from tflite_gl.kernels.logical.tensor import Tensor, ceil_div
from tflite_gl.kernels.storage import Medium, Storage, in_flat_memory
from tflite_gl.kernels.target import Target

# OpenGL ES 3.1 guarantees storage buffers of this size.
_MAX_BYTES, _ALIGNMENT = 2**27, 64
# The buffers may be in host memory. A shader accesses a larger tensor there once, and in order.
_SMALL_TEXELS = 1024
_READ_BUFFERS = Elementwise | ImageToTensor
_READ_SMALL_BUFFERS = _READ_BUFFERS | Embedding | Gather | Reduce


def route_through_buffers(
    graph: Graph, boundary: Boundary, target: Target
) -> dict[Tensor, Storage]:
    """Returns the buffer storage of each input and output, and adds any copies that they need.

    The result is empty if the transfers must use textures.
    """
    sizes = (sum(map(_bytes_of, tensors)) for tensors in (boundary.sent, boundary.received))
    if target.family.has_slow_buffers or max(sizes) > _MAX_BYTES:
        return {}
    _write_downloads(graph, boundary)
    _read_uploads(graph, boundary)
    return _laid_out(boundary.sent, Medium.UPLOAD_BUFFER) | _laid_out(
        boundary.received, Medium.DOWNLOAD_BUFFER
    )


def _write_downloads(graph: Graph, boundary: Boundary) -> None:
    """Routes each downloaded tensor into the download buffer.

    The kernel that computes the tensor writes there directly if it can. Otherwise a copy is added.
    """
    producers, readers, uses = graph.producers(), graph.readers(), Counter(boundary.results)

    def crossing(tensor: Tensor) -> Tensor:
        operation = producers[tensor].operation if tensor in producers else None
        is_written_whole = operation and not isinstance(operation, Concatenation | Update)
        is_in_order = isinstance(operation, Elementwise) or tensor.texels <= _SMALL_TEXELS
        if is_written_whole and is_in_order and uses[tensor] == 1 and not readers[tensor]:
            return tensor
        copy = Tensor(tensor.shape, tensor.dtype)
        graph.statements.append(Statement.copy(tensor, copy, _origin(graph, "read-back")))
        return copy

    boundary.downloads = [
        replace(each, tensor=crossing(each.tensor)) for each in boundary.downloads
    ]
    boundary.checks = {crossing(flag): message for flag, message in boundary.checks.items()}
    graph.outputs, graph.flags = boundary.results, set(boundary.checks)


def _read_uploads(graph: Graph, boundary: Boundary) -> None:
    """Lets statements that fetch little read the upload buffer, and adds a copy for the others."""
    readers, outputs, uploads, copies = graph.readers(), set(graph.outputs), [], []
    for upload in boundary.uploads:
        tensor, users = upload.tensor, readers[upload.tensor]
        if not users and tensor not in outputs:
            continue
        is_small = tensor.texels <= _SMALL_TEXELS
        kinds = _READ_SMALL_BUFFERS if is_small else _READ_BUFFERS
        can_read_buffers = all(isinstance(user.operation, kinds) for user in users)
        if tensor in outputs or not ((is_small or len(users) == 1) and can_read_buffers):
            upload = replace(upload, tensor=Tensor(tensor.shape, tensor.dtype))
            copies.append(Statement.copy(upload.tensor, tensor, _origin(graph, "upload")))
        uploads.append(upload)
    boundary.uploads, graph.statements = uploads, [*copies, *graph.statements]


def _origin(graph: Graph, name: str) -> Origin:
    return Origin(len(graph.statements), name)


def _bytes_of(tensor: Tensor) -> int:
    return ceil_div(tensor.padded_bytes, _ALIGNMENT) * _ALIGNMENT


def _laid_out(tensors: Iterable[Tensor], medium: Medium) -> dict[Tensor, Storage]:
    storages, start = {}, 0
    for tensor in tensors:
        storages[tensor] = in_flat_memory(tensor, medium, start)
        start += _bytes_of(tensor)
    return storages
