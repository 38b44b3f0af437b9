"""Describes how a tensor is stored. The runtime makes the GL objects."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from tflite_gl.kernels import layout
from tflite_gl.kernels.formats import TextureFormat, texture_format
from tflite_gl.kernels.layout import Extent
from tflite_gl.kernels.logical.tensor import FLOAT16, INT32, UINT32, DType, Tensor, is_wide
from tflite_gl.kernels.target import Limits


class Medium(Enum):
    TEXTURE = auto()
    TABLE = auto()
    """A texture with one row of texels for each tensor row.

    It wastes no texels, and its addresses need no wrapping.
    """
    TRANSPOSED_TABLE = auto()
    """A texture with one row of texels for each slice (four channels) of the tensor.

    Reading one slice of successive tensor rows is then sequential in memory.
    """
    ATLAS = auto()
    """A region of a linear texture that small constants share. A uniform holds its offset."""
    ARENA = auto()
    """A region of the one buffer that holds all of a plan's small activations.

    The buffer stays bound, and a uniform holds the region's offset.
    """
    BUFFER = auto()
    """A region of a buffer that several layers' weights share. A uniform holds its offset."""
    UNIFORM_BLOCK = auto()
    UPLOAD_BUFFER = auto()
    """The buffer that holds all of a run's inputs, laid out as in the interpreter's memory."""
    DOWNLOAD_BUFFER = auto()
    SHARED_MEMORY = auto()
    BOUND_TEXTURE = auto()
    """A texture with an image's width and height, and one texel for each pixel.

    It either belongs to the caller, or will be copied into the caller's texture.
    """


MAX_ATLAS_ENTRY_TEXELS = 1024
TRANSFER_BUFFERS = (Medium.UPLOAD_BUFFER, Medium.DOWNLOAD_BUFFER)
_FLAT_MEDIA = (
    Medium.ARENA,
    Medium.BUFFER,
    Medium.UNIFORM_BLOCK,
    Medium.SHARED_MEMORY,
    *TRANSFER_BUFFERS,
)


@dataclass(frozen=True)
class Storage:
    """Describes where and how a tensor is stored on the GPU.

    Reshapes, slices and parts of a tensor share the texture of that tensor, their `owner`.
    """

    owner: Tensor
    medium: Medium
    dtype: DType
    """The type of the stored elements. It is float16 where float32 is stored as fp16."""
    format: TextureFormat
    extent: Extent
    row_slices: int
    """The stride from one row of the tensor to the next, in slices (four channels each)."""
    first_slice: int = 0
    """The tensor's offset within `owner`, in slices, counted in row-major order."""
    band_bits: int | None = None
    """Log2 of the tensor rows in each band of the planar layout, or None for the linear layout."""

    @property
    def is_buffer(self) -> bool:
        """Whether the storage is flat memory, addressed by one index and not by coordinates."""
        return self.medium in _FLAT_MEDIA

    @property
    def bytes(self) -> int:
        return self.extent.texels * self.format.texel_bytes

    def is_unbroken(self, tensor: Tensor) -> bool:
        """Returns whether the tensor's texels are contiguous, so one index can address them."""
        is_linear = self.band_bits is None and (self.medium is Medium.TEXTURE or self.is_buffer)
        return is_linear and (self.row_slices == tensor.slices or tensor.rows == 1)

    def reshaped(self, tensor: Tensor) -> "Storage":
        """Returns this storage reinterpreted for the shape of `tensor`. It must be contiguous."""
        return replace(self, row_slices=tensor.slices)

    def moved_to_arena(self) -> "Storage":
        """Returns this linear storage as a region of the arena, which holds any 32-bit type."""
        extent = Extent(self.owner.texels, 1)
        return replace(self, medium=Medium.ARENA, format=texture_format(INT32), extent=extent)

    def made_planar(self, limits: Limits) -> "Storage":
        """Returns this storage in the planar layout, or unchanged if that layout does not suit."""
        bits = layout.band_bits(self.owner, limits.texture_size)
        if bits is None:
            return self
        return replace(self, extent=layout.planar_extent(self.owner, bits), band_bits=bits)


def in_texture(tensor: Tensor, limits: Limits, *, half: bool = False) -> Storage:
    """Returns the storage of a tensor in a linear texture of its own."""
    dtype = FLOAT16 if half else tensor.dtype
    stored = texture_format(UINT32 if is_wide(dtype) else dtype)
    extent = layout.linear_extent(tensor.texels, limits.texture_size)
    return Storage(tensor, Medium.TEXTURE, dtype, stored, extent, tensor.slices)


def in_table(tensor: Tensor, limits: Limits) -> Storage:
    """Returns a constant's storage in a texture with one row of texels for each tensor row.

    Falls back to a linear texture if that would exceed the device's texture size. The elements must
    have at most 32 bits.
    """
    linear, extent = in_texture(tensor, limits), Extent(tensor.slices, tensor.rows)
    fits = max(extent) <= limits.texture_size
    return replace(linear, medium=Medium.TABLE, extent=extent) if fits else linear


def in_transposed_table(tensor: Tensor, limits: Limits) -> Storage:
    """Returns the storage that `in_table` gives, with the table's width and height swapped.

    The constant's channels must fill whole texels, with no padding lanes.
    """
    table = in_table(tensor, limits)
    if table.medium is not Medium.TABLE:
        return table
    extent = Extent(tensor.rows, tensor.slices)
    return replace(table, medium=Medium.TRANSPOSED_TABLE, extent=extent)


def in_buffer(tensor: Tensor, medium: Medium, texels: int) -> Storage:
    """Returns the storage of a constant with 32-bit elements in a buffer of `texels` texels.

    The texels past the end of the constant hold zero.
    """
    stored = texture_format(tensor.dtype)
    return Storage(tensor, medium, tensor.dtype, stored, Extent(texels, 1), tensor.slices)


def in_flat_memory(tensor: Tensor, medium: Medium, first_byte: int = 0) -> Storage:
    """Returns the storage of a tensor in a transfer buffer or in shared memory."""
    first_slice = first_byte // (4 * tensor.dtype.itemsize)
    return replace(in_texture(tensor, Limits()), medium=medium, first_slice=first_slice)


def in_bound_texture(tensor: Tensor, stored: TextureFormat) -> Storage:
    """Returns the storage of a float32 tensor [1, height, width, 4] in an image's texture."""
    _, height, width, _ = tensor.shape
    return Storage(tensor, Medium.BOUND_TEXTURE, tensor.dtype, stored, Extent(width, height), 1)
