"""Maps a tensor's data type to the GLSL type of its slices."""

from tflite_gl.kernels.logical.tensor import COMPLEX64, INT64, UINT32, DType

_TYPES = {INT64: "long4", UINT32: "uvec4", COMPLEX64: "complex4"}
_ZEROS = {INT64: "long4(uvec4(0), ivec4(0))", COMPLEX64: "complex4(vec4(0), vec4(0))"}


def glsl_type(dtype: DType) -> str:
    return _TYPES.get(dtype, "vec4" if dtype.kind == "f" else "ivec4")


def glsl_zero(dtype: DType) -> str:
    return _ZEROS.get(dtype, f"{glsl_type(dtype)}(0)")
