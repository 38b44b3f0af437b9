"""Generates the GLSL that loads and stores by row and slice, and hides how a tensor is stored.

An input `x` gets `load_x(row, slice)`. A loop that stays in one row can split that call into
`x_place x_row(row)` and `x_at(place, slice)`. An output `y` gets `store_y(row, slice, value)`.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from tflite_gl.kernels.codegen.parameters import Divisor, Parameters
from tflite_gl.kernels.codegen.types import glsl_type
from tflite_gl.kernels.logical.tensor import DType, is_wide
from tflite_gl.kernels.storage import Medium, Storage


class Access(Enum):
    SAMPLER = auto()
    IMAGE = auto()
    BUFFER = auto()
    UNIFORM_BLOCK = auto()
    WRITTEN_IMAGE = auto()
    UPLOADS = auto()
    DOWNLOADS = auto()
    ARENA = auto()
    WRITTEN_ARENA = auto()


# These storage buffer units stay bound for a whole run. Unit 0 is for weights.
UPLOAD_UNIT, DOWNLOAD_UNIT, COUNTER_UNIT, ARENA_UNIT = 1, 2, 3, 4
FIXED_UNITS = {
    Access.UPLOADS: UPLOAD_UNIT,
    Access.DOWNLOADS: DOWNLOAD_UNIT,
    Access.ARENA: ARENA_UNIT,
    Access.WRITTEN_ARENA: ARENA_UNIT,
}
STORAGE_BLOCKS = (Access.BUFFER, *FIXED_UNITS)
IMAGES = (Access.IMAGE, Access.WRITTEN_IMAGE)
_IMAGE_UNIT = re.compile(r"(?<=layout\(binding = )\d+(?=, rgba)")


class Binding(NamedTuple):
    storage: Storage
    access: Access
    unit: int


def _placing(name: str, storage: Storage, parameters: Parameters) -> tuple[str, str, str]:
    """Returns three GLSL snippets that address a stored tensor.

    They are the type of a row's address, the address of `row`, and the position of `slice` given
    that address in the variable `place`.
    """
    if storage.medium is Medium.BOUND_TEXTURE:
        width = parameters.add(
            f"{name}_width", Divisor(storage.extent.width, storage.extent.texels)
        )
        return "ivec2", f"place_in_image(row, {width})", "place"
    if storage.medium is Medium.TABLE:
        return "int", "row", "ivec2(slice, place)"
    if storage.medium is Medium.TRANSPOSED_TABLE:
        return "int", "row", "ivec2(place, slice)"
    stride = parameters.add(f"{name}_stride", storage.row_slices)
    if storage.band_bits is not None:
        first = parameters.add(f"{name}_first", divmod(storage.first_slice, storage.row_slices))
        band = parameters.add(f"{name}_band", (storage.band_bits, 2**storage.band_bits - 1))
        place = f"place_in_bands(row + {first}.x, {band}, {stride}) + ivec2(0, {first}.y)"
        return "ivec2", place, "place + ivec2(0, slice)"
    place = f"row * {stride}"
    if storage.medium in (Medium.ATLAS, Medium.ARENA, Medium.BUFFER):
        place += f" + {parameters.add_offset(f'{name}_first', storage)}"
    elif storage.owner.constant is None:
        place += f" + {parameters.add(f'{name}_first', storage.first_slice)}"
    if storage.is_buffer:
        return "int", place, "place + slice"
    wrap = "wrap_layered" if storage.extent.layers else "wrap"
    return "int", place, f"{wrap}((place + slice){' * 2' * is_wide(storage.dtype)})"


def sampler_name(unit: int) -> str:
    return f"texture{unit}_sampler"


def with_images_moved(source: str, first_unit: int) -> str:
    """Returns a shader's source with its image units starting at `first_unit`, and not at 0.

    OpenGL ES cannot assign image units once a program is linked, as it can texture units.
    """
    return _IMAGE_UNIT.sub(lambda unit: str(first_unit + int(unit[0])), source)


def declaration(name: str, binding: Binding) -> str:
    storage, access, unit = binding
    prefix, qualifier = storage.format.glsl_prefix, storage.format.image_qualifier
    texels, shape = f"{name}_texels", "2DArray" if storage.extent.layers else "2D"
    if access is Access.SAMPLER:
        sampler = f"highp {prefix}sampler{shape} {sampler_name(unit)}"
        return f"layout(binding = {unit}) uniform {sampler};\n#define {texels} {sampler_name(unit)}"
    # No dispatch reads a texel of the arena that it writes, so those blocks are `restrict` too.
    if access in (Access.BUFFER, Access.ARENA, Access.WRITTEN_ARENA):
        way = "writeonly" if access is Access.WRITTEN_ARENA else "readonly"
        block = f"{name}_block {{ {prefix}vec4 {texels}[]; }}"
        return f"layout(std430, binding = {unit}) {way} restrict buffer {block};"
    if access in (Access.UPLOADS, Access.DOWNLOADS):
        way = "readonly" if access is Access.UPLOADS else "writeonly"
        block = f"{name}_block {{ uint {name}_words[]; }}"
        return f"layout(std430, binding = {unit}) {way} restrict buffer {block};"
    if access is Access.UNIFORM_BLOCK:
        block = f"{name}_block {{ {prefix}vec4 {texels}[{storage.extent.width}]; }}"
        return f"layout(std140, binding = {unit}) uniform {block};"
    # An image is not `restrict`, because another region of the same texture may be bound too.
    way = "readonly" if access is Access.IMAGE else "writeonly"
    image = f"highp {prefix}image{shape} {texels}"
    return f"layout(binding = {unit}, {qualifier}) {way} uniform {image};"


def _next_texel(storage: Storage) -> str:
    """Returns GLSL for the position of the texel after `at`.

    A slice of 64-bit elements takes two texels, which are always in the same texture row.
    """
    return "at + ivec3(1, 0, 0)" if storage.extent.layers else "at + ivec2(1, 0)"


def _position_type(storage: Storage) -> str:
    if storage.is_buffer:
        return "int"
    return "ivec3" if storage.extent.layers else "ivec2"


def _from_words(words: str, dtype: DType) -> str:
    """Returns GLSL that reads slice `at` of a tensor whose elements are packed in 32-bit words."""
    kind, count = glsl_type(dtype), dtype.itemsize
    word = [f"{words}[at * {count} + {number}]" for number in range(count)]
    texels = [f"uvec4({', '.join(word[first : first + 4])})" for first in range(0, count, 4)]
    if is_wide(dtype):
        return f"{kind}_from_texels({', '.join(texels)})"
    if count == 4:
        return f"{'uintBitsToFloat' if dtype.kind == 'f' else kind}({texels[0]})"
    if dtype.kind == "f":
        return f"vec4({', '.join(f'unpackHalf2x16({each})' for each in word)})"
    bits, sign = 8 * count, "int" if dtype.kind == "i" else "uint"
    fields = (f"{sign}({word[at // 32]}), {at % 32}, {bits}" for at in range(0, 4 * bits, bits))
    return f"ivec4({', '.join(f'bitfieldExtract({field})' for field in fields)})"


def _to_words(words: str, dtype: DType) -> str:
    """Returns GLSL that stores `value` as slice `at`. The elements must have at least 32 bits."""
    texels = ["floatBitsToUint(value)" if dtype.kind == "f" else "uvec4(value)"]
    texels = ["front_texel(value)", "back_texel(value)"] if is_wide(dtype) else texels
    lanes = [f"{texel}.{lane}" for texel in texels for lane in "xyzw"]
    return "".join(f"    {words}[at * {len(lanes)} + {n}] = {v};\n" for n, v in enumerate(lanes))


def reader(name: str, texels: str, dtype: DType, binding: Binding, parameters: Parameters) -> str:
    """Returns the GLSL functions that load an input tensor, such as `load_<name>`.

    `texels` is the name under which the tensor's texture or buffer was declared.
    """
    storage, kind = binding.storage, glsl_type(dtype)
    place_type, place, position = _placing(name, storage, parameters)
    fetch = {
        Access.SAMPLER: f"texelFetch({texels}_texels, {{}}, 0)",
        Access.IMAGE: f"imageLoad({texels}_texels, {{}})",
    }.get(binding.access, f"{texels}_texels[{{}}]").format
    value = f"{kind}({fetch('at')})"
    if binding.access is Access.UPLOADS:
        value = _from_words(f"{texels}_words", dtype)
    elif binding.access is Access.ARENA and dtype.kind == "f":
        value = f"intBitsToFloat({fetch('at')})"
    elif is_wide(dtype):
        value = f"{kind}_from_texels({fetch('at')}, {fetch(_next_texel(storage))})"
    return f"""#define {name}_place {place_type}
{place_type} {name}_row(int row) {{ return {place}; }}
{kind} {name}_at({place_type} place, int slice) {{
    {_position_type(storage)} at = {position};
    return {value};
}}
{kind} load_{name}(int row, int slice) {{ return {name}_at({name}_row(row), slice); }}
"""


def writer(name: str, dtype: DType, binding: Binding, parameters: Parameters) -> str:
    storage = binding.storage
    place_type, place, position = _placing(name, storage, parameters)
    if is_wide(dtype):
        texels = {"at": "front_texel(value)", _next_texel(storage): "back_texel(value)"}
    elif storage.dtype != dtype:
        texels = {"at": "as_stored_half(value)"}
    else:
        texels = {"at": f"{storage.format.glsl_prefix}vec4(value)"}
    stores = "".join(f"    imageStore({name}_texels, {at}, {v});\n" for at, v in texels.items())
    if binding.access is Access.DOWNLOADS:
        stores = _to_words(f"{name}_words", dtype)
    elif binding.access is Access.WRITTEN_ARENA:
        bits = "floatBitsToInt(value)" if dtype.kind == "f" else "ivec4(value)"
        stores = f"    {name}_texels[at] = {bits};\n"
    return f"""{declaration(name, binding)}
void store_{name}(int row, int slice, {glsl_type(dtype)} value) {{
    {place_type} place = {place};
    {_position_type(storage)} at = {position};
{stores}}}
"""
