"""Checks our GL constants and prototypes against PyOpenGL's, which come from Khronos's registry."""

import ctypes

import pytest
from OpenGL import GLES3
from OpenGL.raw.GLES2.VERSION import GLES2_2_0
from OpenGL.raw.GLES3.VERSION import GLES3_3_0, GLES3_3_1

from tflite_gl.gl import api, enums
from tflite_gl.kernels import formats

VERSIONS = (GLES2_2_0, GLES3_3_0, GLES3_3_1)


def test_constants():
    from OpenGL import GL

    ours = {name: value for name, value in vars(enums).items() if name.isupper()}
    for kind in (formats.PixelFormat, formats.InternalFormat, formats.PixelType):
        ours |= {member.name: member.value for member in kind}
    from OpenGL.raw.GLES2.EXT import disjoint_timer_query as timers

    known = vars(timers) | vars(GL) | vars(GLES3)
    assert ours == {name: known[f"GL_{name}"] for name in ours}


def kind(declared):
    """Returns the properties of a ctypes type that decide how an argument is passed."""
    if declared is None:
        return None
    code = getattr(declared, "_type_", "P")
    if not isinstance(code, str) or code in "Pz" or not hasattr(declared, "value"):
        return "pointer"
    return ctypes.sizeof(declared), code in "fd"


@pytest.mark.parametrize("name", [name for name in api._SIGNATURES if not name[-3:].isupper()])
def test_prototypes(name):
    from OpenGL.raw.GL.VERSION import GL_3_3, GL_4_5

    found = (vars(version).get(f"gl{name}") for version in (*VERSIONS, GL_3_3, GL_4_5))
    theirs = next(each for each in found if each is not None)
    result, *arguments = api._SIGNATURES[name]
    assert kind(result) == kind(theirs.restype)
    if arguments:
        assert list(map(kind, arguments)) == list(map(kind, theirs.argtypes))
    else:
        # With no declared types, ctypes passes an int as 32 bits, and bytes as a pointer.
        assert {kind(each) for each in theirs.argtypes} <= {(4, False), (1, False), "pointer"}
