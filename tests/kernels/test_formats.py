import ctypes

import numpy as np
import pytest
from OpenGL import GL

from kit.data import values
from support.gl import compiled, device
from tflite_gl.gl import enums
from tflite_gl.gl.objects import Framebuffer, Texture, replay
from tflite_gl.kernels.formats import texture_format
from tflite_gl.kernels.layout import Extent

TABLE = [
    ("uint8", False, "RGBA_INTEGER", "RGBA8UI", "UNSIGNED_BYTE"),
    ("uint8", True, "RGBA", "RGBA8", "UNSIGNED_BYTE"),
    ("int8", False, "RGBA_INTEGER", "RGBA8I", "BYTE"),
    ("int8", True, "RGBA", "RGBA8_SNORM", "BYTE"),
    ("bool", False, "RGBA_INTEGER", "RGBA8UI", "UNSIGNED_BYTE"),
    ("uint16", False, "RGBA_INTEGER", "RGBA16UI", "UNSIGNED_SHORT"),
    ("int16", False, "RGBA_INTEGER", "RGBA16I", "SHORT"),
    ("uint32", False, "RGBA_INTEGER", "RGBA32UI", "UNSIGNED_INT"),
    ("int32", False, "RGBA_INTEGER", "RGBA32I", "INT"),
    ("float16", False, "RGBA", "RGBA16F", "HALF_FLOAT"),
    ("float32", False, "RGBA", "RGBA32F", "FLOAT"),
]
MIRROR = """
layout(local_size_x = 8) in;
layout(binding = 0, {1}) writeonly uniform highp {0}image2D mirrored;
layout(binding = 1, {1}) readonly uniform highp {0}image2D source;
void main() {{
    int x = int(gl_LocalInvocationID.x);
    imageStore(mirrored, ivec2(x, 0), imageLoad(source, ivec2(7 - x, 0)));
}}"""
AS_BITS = """
layout(local_size_x = 8) in;
layout(binding = 0, rgba32ui) writeonly uniform highp uimage2D bits;
layout(binding = 0) uniform highp {0}sampler2D source;
void main() {{
    ivec2 at = ivec2(gl_LocalInvocationID.xy);
    imageStore(bits, at, {1}(texelFetch(source, at, 0)));
}}"""


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row[3] + row[0])
def test_row_has_the_enums_of_opengl(row):
    stored = texture_format(row[0], normalized=row[1])
    wanted = [getattr(GL, f"GL_{name}") for name in row[2:]]
    assert [stored.format, stored.internal_format, stored.pixel_type] == wanted
    assert stored.image_qualifier == row[3].lower()


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row[3] + row[0])
def test_row_survives_an_upload_a_shader_and_a_read_back(row):
    dtype, normalized = row[:2]
    stored, words = texture_format(dtype, normalized=normalized), texture_format("uint32")
    data = values((8, 4), dtype, -127 if dtype == "int8" else None)
    context, box, read = device().context, Extent(8, 1), np.zeros((8, 4), np.uint32)
    gl, prefix = context.gl, stored.glsl_prefix

    def shade(body, output):
        program = compiled(body)
        gl.UseProgram(program.name)
        gl.BindImageTexture(
            0, output.name, 0, 0, 0, enums.WRITE_ONLY, output.format.internal_format
        )
        gl.DispatchCompute(1, 1, 1)
        gl.MemoryBarrier(int(GL.GL_ALL_BARRIER_BITS))

    def job():
        source, mirrored, bits = (Texture(context, f, box) for f in (stored, stored, words))
        source.write(box, data)
        gl.BindImageTexture(1, source.name, 0, 0, 0, enums.READ_ONLY, stored.internal_format)
        shade(MIRROR.format(prefix, stored.image_qualifier), mirrored)
        gl.BindTexture(enums.TEXTURE_2D, mirrored.name)
        shade(AS_BITS.format(prefix, "uvec4" if prefix else "floatBitsToUint"), bits)
        framebuffer = Framebuffer(context, bits)
        replay([framebuffer.bind_command(), (gl.BindBuffer, (enums.PIXEL_PACK_BUFFER, 0))])
        gl.ReadPixels(0, 0, 8, 1, words.format, words.pixel_type, ctypes.c_void_p(read.ctypes.data))
        gl.check("testing")

    context.run(job)
    seen = read[::-1].view({"": np.float32, "i": np.int32, "u": np.uint32}[prefix])
    if normalized:
        np.testing.assert_allclose(seen, data / np.iinfo(dtype).max, atol=1e-6)
    else:
        np.testing.assert_array_equal(seen, data)


@pytest.mark.parametrize(
    ("dtype", "normalized"), [("int64", False), ("float64", False), ("int16", True)]
)
def test_other_types_have_no_format(dtype, normalized):
    with pytest.raises(ValueError, match=dtype):
        texture_format(dtype, normalized=normalized)
