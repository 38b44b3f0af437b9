"""Moving tensors between the interpreter's memory and linear textures."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from tflite_gl.gl import enums
from tflite_gl.gl.context import Context
from tflite_gl.gl.objects import Buffer, Command, Framebuffer, Texture, replay
from tflite_gl.kernels.layout import Extent, linear_extent
from tflite_gl.kernels.logical.tensor import Array, Tensor
from tflite_gl.kernels.storage import Medium, Storage


def _elements_in(texels: Array, tensor: Tensor) -> Array:
    """A view [rows, channels] of a tensor's elements among its texels' bytes."""
    lanes = texels[: tensor.rows * tensor.slices * 4 * tensor.dtype.itemsize].view(tensor.dtype)
    return lanes.reshape(tensor.rows, -1)[:, : tensor.channels]


def blank_texels(storage: Storage) -> tuple[Array, Array]:
    """Zero bytes for all of a storage's extent, and the view of its owner's elements in them."""
    texels = np.zeros(storage.extent.texels * storage.format.texel_bytes, np.uint8)
    owner = storage.owner
    if storage.medium is Medium.TRANSPOSED_TABLE:
        return texels, texels.view(owner.dtype).reshape(owner.slices, owner.rows, 4).swapaxes(0, 1)
    return texels, _elements_in(texels, owner)


class Upload:
    """Goes through a copy of whole lines, because a tensor's own memory may end within one."""

    def __init__(self, storage: Storage, texture: Texture) -> None:
        texels, self._elements = blank_texels(storage)
        self._commands = texture.write_commands(storage.extent, texels)
        self.bytes = texels.size

    def send(self, elements: Array) -> None:
        self._elements[:] = elements.reshape(self._elements.shape)
        replay(self._commands)


class ReadBack:
    """Copies any number of textures into one buffer, so that there is one wait for them all."""

    def __init__(self, context: Context, sources: Sequence[tuple[Tensor, Texture]]) -> None:
        self._gl = gl = context.gl
        self._framebuffers: list[Framebuffer] = []
        self._starts: list[tuple[int, Tensor]] = []
        self._commands: list[Command] = []
        self.bytes = 0
        for tensor, texture in sources:
            self._starts.append((self.bytes, tensor))
            box, stored = _box_of(tensor, texture), texture.format
            for layer in range(max(box.layers, 1)):
                self._framebuffers.append(Framebuffer(context, texture, layer))
                pixels = (0, 0, box.width, box.height, stored.format, stored.pixel_type, self.bytes)
                self._commands += [self._framebuffers[-1].bind_command(), (gl.ReadPixels, pixels)]
                self.bytes += box.width * box.height * stored.texel_bytes
        self._buffer = Buffer(context, enums.PIXEL_PACK_BUFFER, self.bytes)

    @contextlib.contextmanager
    def received(self) -> Iterator[list[Array]]:
        """Waits, and gives each source as [rows, channels], in memory that is the driver's."""
        gl, target = self._gl, enums.PIXEL_PACK_BUFFER
        gl.BindBuffer(target, self._buffer.name)
        replay(self._commands)
        with self._buffer.mapped("running the model") as memory:
            mapped = np.frombuffer(memory, np.uint8)
            yield [_elements_in(mapped[start:], tensor) for start, tensor in self._starts]


def _box_of(tensor: Tensor, texture: Texture) -> Extent:
    """The part of a linear texture that a tensor fills from its start, in whole lines."""
    return linear_extent(tensor.texels, texture.extent.height)


def narrow_into(destination: Array, words: Array) -> None:
    """Undoes a read-back's widening. As unsigned integers, values narrow by plain truncation."""
    narrow = destination.view(f"u{destination.itemsize}").reshape(words.shape)
    np.copyto(narrow, words.view(f"u{words.itemsize}"), casting="unsafe")
