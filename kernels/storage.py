"""How a tensor is stored, as a description. The runtime makes the objects."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from tflite_gl.kernels import layout
from tflite_gl.kernels.formats import TextureFormat, texture_format
from tflite_gl.kernels.layout import Extent
from tflite_gl.kernels.logical.tensor import FLOAT16, UINT32, DType, Tensor, is_wide
from tflite_gl.kernels.target import Limits


class Medium(Enum):
    TEXTURE = auto()
    TABLE = auto()
    """A texture with a line for each row. It wastes no texel, and needs no wrapping."""
    TRANSPOSED_TABLE = auto()
    """A line for each slice, so that a walk down the rows reads straight through memory."""
    ATLAS = auto()
    """Part of a linear texture that small constants share. The place is a uniform."""
    BUFFER = auto()
    UNIFORM_BLOCK = auto()
    UPLOAD_BUFFER = auto()
    """All of a run's inputs, as they lie in the interpreter's memory."""
    DOWNLOAD_BUFFER = auto()
    SHARED_MEMORY = auto()
    BOUND_TEXTURE = auto()
    """A texture of an image's own size: the caller's, or one to be copied into that."""


MAX_ATLAS_ENTRY_TEXELS = 1024
TRANSFER_BUFFERS = (Medium.UPLOAD_BUFFER, Medium.DOWNLOAD_BUFFER)
_FLAT_MEDIA = (Medium.BUFFER, Medium.UNIFORM_BLOCK, Medium.SHARED_MEMORY, *TRANSFER_BUFFERS)


@dataclass(frozen=True)
class Storage:
    """Several tensors may lie in one owner's texture: reshapes, slices and parts of it."""

    owner: Tensor
    medium: Medium
    dtype: DType
    """Of the stored elements: float16 for a float32 tensor that is stored as fp16."""
    format: TextureFormat
    extent: Extent
    row_slices: int
    """From one row to the next, in the owner's order."""
    first_slice: int = 0
    """Where the tensor starts, counting all of the owner's slices row by row."""
    band_bits: int | None = None
    """None for the linear layout."""

    @property
    def is_buffer(self) -> bool:
        """Whether a single index names a texel."""
        return self.medium in _FLAT_MEDIA

    def is_unbroken(self, tensor: Tensor) -> bool:
        """Whether the tensor's texels follow each other, so that one index can name them."""
        is_linear = self.band_bits is None and (self.medium is Medium.TEXTURE or self.is_buffer)
        return is_linear and (self.row_slices == tensor.slices or tensor.rows == 1)

    def reshaped(self, tensor: Tensor) -> "Storage":
        """The same unbroken texels, as another tensor's."""
        return replace(self, row_slices=tensor.slices)

    def made_planar(self, limits: Limits) -> "Storage":
        """The same part of its owner, in the planar layout wherever that serves the owner."""
        bits = layout.band_bits(self.owner, limits.texture_size)
        if bits is None:
            return self
        return replace(self, extent=layout.planar_extent(self.owner, bits), band_bits=bits)


def in_texture(tensor: Tensor, limits: Limits, *, half: bool = False) -> Storage:
    """A linear texture of the tensor's own."""
    dtype = FLOAT16 if half else tensor.dtype
    stored = texture_format(UINT32 if is_wide(dtype) else dtype)
    extent = layout.linear_extent(tensor.texels, limits.texture_size)
    return Storage(tensor, Medium.TEXTURE, dtype, stored, extent, tensor.slices)


def in_table(tensor: Tensor, limits: Limits) -> Storage:
    """For a constant of at most 32-bit elements. One that is too long for a table is linear."""
    linear, extent = in_texture(tensor, limits), Extent(tensor.slices, tensor.rows)
    fits = max(extent) <= limits.texture_size
    return replace(linear, medium=Medium.TABLE, extent=extent) if fits else linear


def in_transposed_table(tensor: Tensor, limits: Limits) -> Storage:
    """Like `in_table`, for a constant whose slices have no spare lanes."""
    table = in_table(tensor, limits)
    if table.medium is not Medium.TABLE:
        return table
    extent = Extent(tensor.rows, tensor.slices)
    return replace(table, medium=Medium.TRANSPOSED_TABLE, extent=extent)


def in_buffer(tensor: Tensor, medium: Medium, texels: int) -> Storage:
    """For a constant of 32-bit elements. Texels beyond its own hold zero."""
    stored = texture_format(tensor.dtype)
    return Storage(tensor, medium, tensor.dtype, stored, Extent(texels, 1), tensor.slices)


def in_flat_memory(tensor: Tensor, medium: Medium, first_byte: int = 0) -> Storage:
    """In a transfer buffer, or in shared memory."""
    first_slice = first_byte // (4 * tensor.dtype.itemsize)
    return replace(in_texture(tensor, Limits()), medium=medium, first_slice=first_slice)


def in_bound_texture(tensor: Tensor, stored: TextureFormat) -> Storage:
    """For a float32 tensor [1, height, width, 4]."""
    _, height, width, _ = tensor.shape
    return Storage(tensor, Medium.BOUND_TEXTURE, tensor.dtype, stored, Extent(width, height), 1)
