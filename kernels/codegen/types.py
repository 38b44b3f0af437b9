"""The GLSL types in which tensors' slices compute."""

from tflite_gl.kernels.logical.tensor import INT64, UINT32, DType


def glsl_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "vec4"
    return "long4" if dtype == INT64 else "uvec4" if dtype == UINT32 else "ivec4"


def glsl_zero(dtype: DType) -> str:
    return "long4(uvec4(0), ivec4(0))" if dtype == INT64 else f"{glsl_type(dtype)}(0)"
