"""Moves tensors between the host's memory and the GPU, through buffers or else textures."""

import contextlib
import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from tflite_gl.gl import enums
from tflite_gl.gl.context import Context
from tflite_gl.gl.objects import Buffer, Command, Framebuffer, Texture, replay
from tflite_gl.kernels.codegen.accessors import DOWNLOAD_UNIT, UPLOAD_UNIT
from tflite_gl.kernels.layout import linear_extent
from tflite_gl.kernels.logical.tensor import Array, Tensor
from tflite_gl.kernels.storage import Medium, Storage

_STORAGE_BUFFER = enums.SHADER_STORAGE_BUFFER


def _elements_in(texels: Array, tensor: Tensor) -> Array:
    """Returns a [rows, channels] view of a tensor's texel bytes, without the padding."""
    lanes = texels[: tensor.padded_bytes].view(tensor.dtype)
    return lanes.reshape(tensor.rows, -1)[:, : tensor.channels]


def blank_texels(storage: Storage) -> tuple[Array, Array]:
    """Returns zeroed bytes for a storage's whole extent, and a view of its tensor's elements."""
    texels = np.zeros(storage.bytes, np.uint8)
    owner = storage.owner
    if storage.medium is Medium.TRANSPOSED_TABLE:
        return texels, texels.view(owner.dtype).reshape(owner.slices, owner.rows, 4).swapaxes(0, 1)
    return texels, _elements_in(texels, owner)


def _bytes_at(address: int, size: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


class _MappedTensors:
    """Tensors that lie in one buffer, each at its own offset."""

    def __init__(self, buffer: Buffer, starts: Sequence[tuple[int, Tensor]]) -> None:
        self.buffer, self._starts = buffer, starts
        self._address, self._views = 0, list[Array]()

    def map(self, access: int) -> list[Array]:
        """Maps the buffer, and returns a [rows, channels] view of each tensor until unmapping."""
        address = self.buffer.map(access)
        if address != self._address:  # most drivers give the same one each time
            mapped = _bytes_at(address, self.buffer.bytes)
            self._views = [_elements_in(mapped[start:], tensor) for start, tensor in self._starts]
            self._address = address
        return self._views


@contextlib.contextmanager
def mapped_rows(buffer: Buffer, tensor: Tensor) -> Iterator[Array]:
    """Maps the start of a buffer for writing a tensor's elements, as [rows, channels]."""
    address = buffer.map(enums.MAP_WRITE_BIT)
    try:
        rows = _bytes_at(address, tensor.padded_bytes).view(tensor.dtype).reshape(tensor.rows, -1)
        rows[:, tensor.channels :] = 0
        yield rows[:, : tensor.channels]
    finally:
        buffer.unmap()


class Transfers(ABC):
    """The uploads and downloads of one run in flight. A later run reuses the object."""

    results: _MappedTensors | None = None

    @abstractmethod
    def send(self, inputs: Sequence[Array]) -> None:
        """Uploads the inputs, before the dispatches."""

    def request_results(self) -> None:  # noqa: B027
        """Starts downloading the results, after the dispatches."""


class BufferTransfers(Transfers):
    def __init__(self, context: Context, sent: list[Storage], received: list[Storage]) -> None:
        self._inputs = _in_new_buffer(context, sent, enums.STREAM_DRAW)
        self.results = _in_new_buffer(context, received, enums.STREAM_READ)
        self._binding: list[Command] = [
            (context.gl.BindBufferBase, (_STORAGE_BUFFER, unit, tensors.buffer.name))
            for unit, tensors in ((UPLOAD_UNIT, self._inputs), (DOWNLOAD_UNIT, self.results))
            if tensors
        ]

    def send(self, inputs: Sequence[Array]) -> None:
        if self._inputs:
            views = self._inputs.map(enums.MAP_WRITE_BIT)
            try:
                for view, elements in zip(views, inputs, strict=True):
                    view[:] = elements.reshape(view.shape)
            finally:
                self._inputs.buffer.unmap()
        replay(self._binding)


def _in_new_buffer(context: Context, storages: list[Storage], usage: int) -> _MappedTensors | None:
    if not storages:
        return None
    starts = [(each.first_slice * 4 * each.dtype.itemsize, each.owner) for each in storages]
    size = max(start + tensor.padded_bytes for start, tensor in starts)
    # No upload writes the spare lanes, and a fused check writes its flag only to raise it.
    zeros = np.zeros(size, np.uint8)
    return _MappedTensors(Buffer(context, _STORAGE_BUFFER, usage, size, zeros), starts)


class TextureTransfers(Transfers):
    def __init__(
        self,
        context: Context,
        sent: list[tuple[Storage, Texture]],
        received: list[tuple[Tensor, Texture]],
    ) -> None:
        # Copy each input into whole texture lines, since the tensor's own memory may end mid-line.
        self._copies = [blank_texels(storage) for storage, _ in sent]
        self._uploading = [
            command
            for (storage, texture), (texels, _) in zip(sent, self._copies, strict=True)
            for command in texture.write_commands(storage.extent, texels)
        ]
        self._framebuffers: list[Framebuffer] = []
        self._reading: list[Command] = []
        if received:
            self._record_reading(context, received)

    def _record_reading(self, context: Context, received: list[tuple[Tensor, Texture]]) -> None:
        """Records reading all the textures into one buffer, so that a run waits only once."""
        gl, starts, size = context.gl, [], 0
        for tensor, texture in received:
            starts.append((size, tensor))
            box, stored = linear_extent(tensor.texels, texture.extent.height), texture.format
            for layer in range(max(box.layers, 1)):
                self._framebuffers.append(Framebuffer(context, texture, layer))
                pixels = (0, 0, box.width, box.height, stored.format, stored.pixel_type, size)
                self._reading += [self._framebuffers[-1].bind_command(), (gl.ReadPixels, pixels)]
                size += box.width * box.height * stored.texel_bytes
        buffer = Buffer(context, enums.PIXEL_PACK_BUFFER, enums.STREAM_READ, size)
        self._reading.insert(0, (gl.BindBuffer, (buffer.target, buffer.name)))
        self.results = _MappedTensors(buffer, starts)

    def send(self, inputs: Sequence[Array]) -> None:
        for (_, view), elements in zip(self._copies, inputs, strict=True):
            view[:] = elements.reshape(view.shape)
        replay(self._uploading)

    def request_results(self) -> None:
        replay(self._reading)


def copy_result(destination: Array, words: Array) -> None:
    """Copies a downloaded result into a flat array of the output's type.

    Each of the `words` holds either one element or several packed narrow ones.
    """
    if words.size != destination.size:
        destination.view(np.uint8)[:] = words.reshape(-1).view(np.uint8)[: destination.nbytes]
    elif words.dtype == destination.dtype:
        destination.reshape(words.shape)[:] = words
    else:
        # As unsigned integers, values narrow by plain truncation.
        narrow = destination.view(f"u{destination.itemsize}").reshape(words.shape)
        np.copyto(narrow, words.view(f"u{words.itemsize}"), casting="unsafe")
